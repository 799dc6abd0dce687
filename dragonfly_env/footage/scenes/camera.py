"""Puts a built-in task's frames together: the scenery, what flies, and the sensor's noise."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache

import cv2
import numpy as np

from dragonfly_env.footage.scenes._take import Take
from dragonfly_env.footage.scenes.flights import FRAME_SHAPE
from dragonfly_env.footage.scenes.riverbank import Riverbank
from dragonfly_env.frames import Footage

# The noise is uniform, within this many gray levels either way.
_NOISE = 3.0
_STAGES = FRAME_SHAPE[0]

# Rendering streams a task anew in each episode. A riverbank takes about 20 MB.
_riverbank = lru_cache(maxsize=2)(Riverbank)


def film(
    flight: np.ndarray,
    scenery: int,
    backdrop: Footage | None,
    *,
    color: bool,
    start: int,
    distractors: int = 0,
    shake: float = 0.0,
) -> Generator[np.ndarray, None, None]:
    """Yield the frames from `start` on. None depends on those before it."""
    take = Take(flight, scenery, distractors, shake)
    # Through the frame cache, so that all the tasks over one background decode it once.
    pictures = None if backdrop is None else backdrop.load(color=True)
    for stage in range(len(flight))[start:]:
        if pictures is None:
            picture = _riverbank(scenery).at(stage)
        else:
            picture = pictures[stage % len(pictures)]
        frame = _add_noise(take.frame(picture, stage), stage, scenery)
        yield frame if color else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _film_together(
    takes: Sequence[Take], scenery: int, backdrop: Footage | None, *, color: bool, sharp: bool
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each take's number and its next frame, drawing their common scenery only once.

    The noise goes on the scenery, so it lies beneath what flies, where `film` puts it on top.
    """
    pictures = map(_riverbank(scenery).at, range(_STAGES)) if backdrop is None else _loop(backdrop)
    for stage, rgb in zip(range(_STAGES), pictures, strict=False):
        picture = rgb.copy() if color else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        _add_noise(picture, stage, scenery)
        for number, take in enumerate(takes):
            yield number, take.frame(picture, stage, sharp=sharp)


def _loop(backdrop: Footage) -> Iterator[np.ndarray]:
    """The backdrop's frames over and over, holding one at a time."""
    if backdrop.shape[0] == 1:
        return itertools.repeat(*backdrop.stream(color=True))
    return (picture for _ in range(_STAGES) for picture in backdrop.stream(color=True))


def _add_noise(frame: np.ndarray, stage: int, scenery: int) -> np.ndarray:
    height, width = frame.shape[:2]
    bits = np.random.PCG64([stage, scenery])
    noise = bits.random_raw(height * width // 8).view(np.uint8).reshape(height, width)
    if frame.ndim == 3:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(frame, 1, noise, 2 * _NOISE / 255, -_NOISE, dst=frame)
