"""A built-in task: a flight, and the footage that shows it over some scenery."""

import os
from collections.abc import Generator
from functools import cached_property

import numpy as np

from dragonfly_env.errors import one_of, whole_number
from dragonfly_env.footage.scenes.flights import (
    DIFFICULTIES,
    FRAME_SHAPE,
    REGION_SIZE,
    draw_flight,
)
from dragonfly_env.frames import Footage
from dragonfly_env.hashing import digest
from dragonfly_env.task import Task

# Part of every key. Raise it with any change to the pixels, so that stored features go stale.
_DRAWING_VERSION = 1


def builtin_task(
    index: int,
    *,
    difficulty: str = "medium",
    scenery: int | None = None,
    background: str | os.PathLike[str] | None = None,
) -> Task:
    """The task that `Task.builtin` describes. No pixel is drawn until one is needed."""
    index = whole_number("index", index)
    difficulty = one_of("difficulty", difficulty, DIFFICULTIES)
    scenery = index if scenery is None else whole_number("scenery", scenery)
    flight = draw_flight(index, difficulty)
    return Task(SceneFootage(flight, scenery), flight, region_size=REGION_SIZE)


class SceneFootage(Footage):
    """A dragonfly on its `flight`, over the riverbank that `scenery` seeds."""

    shape = FRAME_SHAPE
    frame_numbers = np.arange(FRAME_SHAPE[0])

    def __init__(self, flight: np.ndarray, scenery: int) -> None:
        self._flight = flight
        self._scenery = scenery

    @cached_property
    def key(self) -> str:
        return digest("scene", _DRAWING_VERSION, self._flight.tolist(), self._scenery)

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        import cv2

        from dragonfly_env.footage.scenes.leaves import natural_image

        still = natural_image(1280, self._scenery)[:720]
        for stage in range(start, len(self._flight)):
            noise = np.random.default_rng(stage).integers(0, 4, still.shape, np.uint8)
            frame = cv2.add(still, noise)
            cv2.circle(frame, self._flight[stage].tolist(), 20, (230, 40, 30), -1)
            yield frame if color else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
