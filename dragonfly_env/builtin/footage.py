"""The footage of a built-in task. OpenCV isn't loaded until a pixel is needed."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.frames import Footage
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.errors import UnknownKeywordError, real_number, whole_number

# Part of every key. Raise it with any change to the pixels, so that stored features go stale.
_DRAWING_VERSION = 1

LOOKS = {"clutter": (1.0, 1.0), "shake": (0.0, 2.0), "distractors": (0, 100)}
"""Each look's default and its largest amount. `camera.Take` draws them."""


class DrawnFootage(Footage):
    """A dragonfly on its `flight`, over `background` or else the riverbank that `scenery` seeds."""

    shape = FRAME_SHAPE
    frame_numbers = np.arange(FRAME_SHAPE[0])

    def __init__(
        self, flight: np.ndarray, scenery: int, background: Any, looks: dict, is_live: bool = False
    ) -> None:
        if unknown := sorted(looks.keys() - LOOKS.keys()):
            raise UnknownKeywordError(
                f"a built-in task got an unexpected keyword argument {unknown[0]!r}. Its looks are "
                f"{', '.join(LOOKS)}."
            )
        self._flight, self._is_live = flight, is_live
        self._scenery = whole_number("scenery", scenery)
        self._looks = {}
        for name, (default, most) in LOOKS.items():
            check: Any = whole_number if isinstance(default, int) else real_number
            if (amount := check(name, looks.get(name, default), 0, most)) != default:
                self._looks[name] = amount
        self._backdrop = None
        if background is not None:
            from dragonfly_env.builtin.camera import Backdrop

            self._backdrop = Backdrop(background, scenery)

    @cached_property
    def key(self) -> str:
        # Looks at their defaults add nothing, so that a plain task keeps its released key.
        looks = [*sorted(self._looks.items()), *["live"] * self._is_live]
        return digest("scene", _DRAWING_VERSION, self._flight.tolist(), *self.batch_key, *looks)

    @property
    def renderer(self) -> str:  # type: ignore[override]
        import cv2

        return f"OpenCV {cv2.__version__}"

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        return (frame for _, frame in self.stream_batch([self], color=color, start=start))

    @property
    def batch_key(self) -> tuple[int, str | None]:
        return self._scenery, None if self._backdrop is None else self._backdrop.key

    def stream_batch(self, batch: Sequence[Any], **options: Any) -> Iterator[tuple[int, Any]]:
        from dragonfly_env.builtin.camera import Take, film

        takes = [Take(each._flight, self._scenery, each._is_live, **each._looks) for each in batch]
        return film(takes, self._scenery, self._backdrop, **options)
