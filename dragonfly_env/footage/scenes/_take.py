"""What one built-in task adds to its scenery: the camera's sway, and everything that flies."""

from random import Random

import cv2
import numpy as np

from dragonfly_env.footage.scenes._distractors import draw_distractors
from dragonfly_env.footage.scenes.dragonfly import headings, paint_dragonfly
from dragonfly_env.footage.scenes.flights import REGION_SIZE
from dragonfly_env.hashing import integer_key

# A hand-held camera: a slow drift, a sway and a tremor. Each has a period in frames, and a size.
_SWAYS = ((19.0, 1.0), (9.0, 0.6), (4.0, 0.25))


class Take:
    """A flight with its distractors and its shake, which the flight itself seeds."""

    def __init__(
        self, flight: np.ndarray, scenery: int, distractors: int = 0, shake: float = 0.0
    ) -> None:
        seed = integer_key(flight.tolist())
        self._flight, self._headings, self._scenery = flight, headings(flight), scenery
        self._distractors = draw_distractors(distractors, seed)
        self._shifts = _sway(len(flight), shake * REGION_SIZE, Random(seed + 1))

    def frame(self, picture: np.ndarray, stage: int, *, sharp: bool = True) -> np.ndarray:
        """A new frame from the scenery's RGB or gray `picture` at this stage."""
        frame = _shifted(picture, *self._shifts[stage].tolist())
        for distractor in self._distractors:
            distractor.paint(frame, stage)
        target, heading = self._flight[stage], self._headings[stage]
        paint_dragonfly(frame, target, heading, stage=stage, seed=self._scenery, sharp=sharp)
        return frame


def _sway(stages: int, size: float, random: Random) -> np.ndarray:
    """Shifts `(stages, 2)` in whole pixels, with mean zero and a root mean square of `size`."""
    shifts = np.zeros((stages, 2))
    for axis in shifts.T:
        for period, share in _SWAYS:
            turns = np.arange(stages) / (period * (0.8 + 0.4 * random.random())) + random.random()
            axis += share * np.sin(2 * np.pi * turns)
    shifts -= shifts.mean(axis=0)
    return np.rint(shifts * size / np.sqrt((shifts**2).sum(axis=1).mean())).astype(np.int64)


def _shifted(picture: np.ndarray, right: int, down: int) -> np.ndarray:
    """A moved copy of the picture. Its mirror image fills the strip that the move uncovers."""
    height, width = picture.shape[:2]
    top, bottom, left, far = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)
    kept = picture[bottom : height - top, far : width - left]
    return cv2.copyMakeBorder(
        kept, top, bottom, left, far, cv2.BORDER_REFLECT | cv2.BORDER_ISOLATED
    )
