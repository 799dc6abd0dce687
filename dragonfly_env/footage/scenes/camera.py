"""Puts a scene's frames together: the scenery, the dragonfly and the sensor's noise."""

from collections.abc import Callable, Generator
from functools import lru_cache

import cv2
import numpy as np

from dragonfly_env.footage.scenes.dragonfly import headings, paint_dragonfly
from dragonfly_env.footage.scenes.riverbank import Riverbank
from dragonfly_env.frames import Footage

# The noise is uniform, within this many gray levels either way.
_NOISE = 3.0

# Rendering streams a task anew in each episode. A riverbank takes about 20 MB.
_riverbank = lru_cache(maxsize=2)(Riverbank)


def film(
    flight: np.ndarray, scenery: int, backdrop: Footage | None, *, color: bool, start: int
) -> Generator[np.ndarray, None, None]:
    """Yield the frames from `start` on. None depends on those before it."""
    picture_at = _riverbank(scenery).at if backdrop is None else _looped(backdrop)
    facing = headings(flight)
    for stage in range(len(flight))[start:]:
        frame = picture_at(stage)
        paint_dragonfly(frame, flight[stage], facing[stage], stage=stage, seed=scenery)
        frame = _add_noise(frame, np.random.PCG64([stage, scenery]))
        yield frame if color else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _looped(backdrop: Footage) -> Callable[[int], np.ndarray]:
    # Through the frame cache, so that all the tasks over one background decode it once.
    pictures = backdrop.load(color=True)
    return lambda stage: pictures[stage % len(pictures)].copy()


def _add_noise(frame: np.ndarray, bits: np.random.BitGenerator) -> np.ndarray:
    height, width = frame.shape[:2]
    noise = bits.random_raw(height * width // 8).view(np.uint8).reshape(height, width)
    noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(frame, 1, noise, 2 * _NOISE / 255, -_NOISE, dst=frame)
