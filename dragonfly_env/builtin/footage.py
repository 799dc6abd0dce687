"""A built-in task: a flight, and the footage that shows it over some scenery."""

import os
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dragonfly_env.builtin.flights import (
    DIFFICULTIES,
    FRAME_SHAPE,
    REGION_SIZE,
    draw_flight,
)
from dragonfly_env.builtin.looks import checked_looks
from dragonfly_env.frames import Footage
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import one_of, whole_number
from dragonfly_env.utils.hashing import digest

# Part of every key. Raise it with any change to the pixels, so that stored features go stale.
_DRAWING_VERSION = 1


def builtin_task(
    index: int,
    *,
    difficulty: str = "medium",
    scenery: int | None = None,
    background: str | os.PathLike[str] | None = None,
    **looks: float,
) -> Task:
    """The task that `Task.builtin` describes. No pixel is drawn until one is needed."""
    index = whole_number("index", index)
    difficulty = one_of("difficulty", difficulty, DIFFICULTIES)
    scenery = index if scenery is None else whole_number("scenery", scenery)
    backdrop = None
    if background is not None:
        from dragonfly_env.builtin.backdrop import Backdrop

        backdrop = Backdrop(background, scenery)
    flight = draw_flight(index, difficulty)
    return Task(SceneFootage(flight, scenery, backdrop, **looks), flight, region_size=REGION_SIZE)


Task._make_builtin = staticmethod(builtin_task)


class SceneFootage(Footage):
    """A dragonfly on its `flight`, over `backdrop` or else the riverbank that `scenery` seeds."""

    shape = FRAME_SHAPE
    frame_numbers = np.arange(FRAME_SHAPE[0])

    def __init__(
        self, flight: np.ndarray, scenery: int, backdrop: Footage | None, **looks: float
    ) -> None:
        self._flight = flight
        self._scenery = scenery
        self._backdrop = backdrop
        self._looks = checked_looks(looks)

    @cached_property
    def key(self) -> str:
        # Looks at their defaults add nothing, so that a plain task keeps its released key.
        looks = sorted(self._looks.items())
        return digest("scene", _DRAWING_VERSION, self._flight.tolist(), *self.batch_key, *looks)

    @property
    def renderer(self) -> str:
        import cv2

        return f"OpenCV {cv2.__version__}"

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        from dragonfly_env.builtin.camera import film

        scenery, backdrop = self._scenery, self._backdrop
        return film(self._flight, scenery, backdrop, color=color, start=start, **self._looks)

    @property
    def batch_key(self) -> tuple[int, str | None]:
        return self._scenery, None if self._backdrop is None else self._backdrop.key

    def stream_batch(
        self, batch: Sequence[Any], *, color: bool, shrink: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        from dragonfly_env.builtin.camera import _film, _Take

        takes = [_Take(each._flight, each._looks) for each in batch]
        return _film(takes, self._scenery, self._backdrop, color=color, shrink=shrink)
