"""The looks of a built-in task. A look changes the frames, and never the flight or the Q-values.

A new look is a subclass of `Look` and a line in `LOOKS`. `Task.builtin` and every env then take
its name as a keyword. OpenCV is imported at use, so that a task can be made without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any, ClassVar

import numpy as np

from dragonfly_env.builtin.flights import FRAME_SHAPE, REGION_SIZE
from dragonfly_env.utils.errors import UnknownKeywordError, real_number, whole_number


class Look(ABC):
    """A change to each frame of one task, made before the dragonfly is painted on it.

    Args:
        amount: the keyword's value, from 0 to `most`. It is a whole number if `default` is.
        seed: for whatever the look draws at random. It comes from the task's flight or, so that
            it tells nothing of a live flight's future, from a live task's scenery.
        pasts: in a live task, a seed for each stage that comes from the flight up to there.

    Attributes:
        default: the amount that changes nothing.
        suits_gray: whether `apply` may be given a gray frame in place of an RGB one, which makes
            gray scenes quicker to draw.
        brightness: the share of the background's light that the look leaves. The sensor's noise
            is scaled by it, and at 0 no background is drawn.
    """

    default: ClassVar[float]
    most: ClassVar[float]
    suits_gray: ClassVar[bool] = False
    brightness = 1.0

    def __init__(self, amount: Any, seed: int, pasts: Sequence[int] = ()) -> None:
        self.amount, self.seed, self.pasts = amount, seed, pasts

    @abstractmethod
    def apply(self, frame: np.ndarray, stage: int) -> np.ndarray:
        """Return the uint8 frame of this stage with the look. It may be changed in place."""


class Clutter(Look):
    """Dims the background to this share of its brightness."""

    default, most, suits_gray = 1.0, 1.0, True

    @property
    def brightness(self) -> float:  # type: ignore[override]
        return self.amount

    def apply(self, frame: np.ndarray, stage: int) -> np.ndarray:
        import cv2

        if self.amount:
            return cv2.convertScaleAbs(frame, dst=frame, alpha=self.amount)
        frame.fill(0)  # The same, several times sooner.
        return frame


class Shake(Look):
    """Sways the background by this many regions, as a root mean square."""

    default, most, suits_gray = 0.0, 2.0, True

    # A hand-held camera: a slow drift, a sway and a tremor. Each has a period in frames and a size.
    _SWAYS = ((19.0, 1.0), (9.0, 0.6), (4.0, 0.25))

    @cached_property
    def _shifts(self) -> list[list[int]]:
        """For each stage, whole pixels to the right and down. Their mean is zero."""
        random, stages = Random(self.seed + 1).random, np.arange(FRAME_SHAPE[0])
        shifts = np.zeros((len(stages), 2))
        for axis in shifts.T:
            for period, share in self._SWAYS:
                turns = stages / (period * (0.8 + 0.4 * random())) + random()
                axis += share * np.sin(2 * np.pi * turns)
        shifts -= shifts.mean(axis=0)
        scaled = shifts * (self.amount * REGION_SIZE) / np.sqrt((shifts**2).sum(axis=1).mean())
        return np.rint(scaled).astype(np.int64).tolist()

    def apply(self, frame: np.ndarray, stage: int) -> np.ndarray:
        import cv2

        (right, down), (height, width) = self._shifts[stage], frame.shape[:2]
        top, bottom, left, far = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)
        kept = frame[bottom : height - top, far : width - left]
        # The picture's mirror image fills the strip that the move uncovers.
        border = cv2.BORDER_REFLECT | cv2.BORDER_ISOLATED
        return cv2.copyMakeBorder(kept, top, bottom, left, far, border)


class Distractors(Look):
    """Adds this many other flying things."""

    default, most, suits_gray = 0, 100, True

    @cached_property
    def _things(self) -> list[Any]:
        from dragonfly_env.builtin.insects import draw_distractors

        return draw_distractors(self.amount, self.seed, self.pasts)

    def apply(self, frame: np.ndarray, stage: int) -> np.ndarray:
        for thing in self._things:
            thing.paint(frame, stage)
        return frame


LOOKS: dict[str, type[Look]] = {
    "clutter": Clutter,
    "shake": Shake,
    "distractors": Distractors,
}
"""Each look by its keyword, in the order in which they are applied."""


def checked_looks(amounts: Mapping[str, Any]) -> dict[str, float]:
    """The amounts that differ from their defaults, in the order of `LOOKS`."""
    if unknown := sorted(amounts.keys() - LOOKS.keys()):
        raise UnknownKeywordError(
            f"a built-in task got an unexpected keyword argument {unknown[0]!r}. Its looks are "
            f"{', '.join(LOOKS)}."
        )
    checked = {}
    for name, look in LOOKS.items():
        check: Any = whole_number if isinstance(look.default, int) else real_number
        if (amount := check(name, amounts.get(name, look.default), 0, look.most)) != look.default:
            checked[name] = amount
    return checked
