"""Feature sources that look at the tracker's region of the frame."""

from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.codes import whiten
from dragonfly_env.features.source import FeatureSource, frame_key, to_unit_range
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.cache import LRUCache
from dragonfly_env.utils.errors import InputError, flag, whole_number

_MAX_VIEW = 15


class PixelSource(FeatureSource):
    """Gives the region's pixels. They aren't cached, since cropping is as fast as a lookup."""

    def __init__(
        self, region_size: int, *, view: int = 1, color: bool = False, flatten: bool = False
    ) -> None:
        self.span, self.color = check_view(view), flag("color", color)
        self._flatten = flag("flatten", flatten)
        self._side, self._reach = view * region_size, region_size // 2 + view // 2 * region_size
        shape = (self._side, self._side, 3 if color else 1)
        self.space = gym.spaces.Box(0, 255, shape, np.uint8)
        if flatten:
            self.space = gym.spaces.Box(0, 1, (int(np.prod(shape)),), np.float32)
        self.fingerprint = f"pixels region_size={region_size} view={view} color={self.color}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        pixels = self.crop(scenario.frame(stage, self.color), scenario, state)
        return to_unit_range(pixels.ravel()) if self._flatten else pixels.reshape(self.space.shape)

    def crop(self, frame: np.ndarray, scenario: Scenario, state: int) -> np.ndarray:
        """Return a copy of the `view × view` regions around a state, zero beyond the frame."""
        (x, y), side = scenario.centers[state].tolist(), self._side
        left, top = x - self._reach, y - self._reach
        inside = frame[max(top, 0) : top + side, max(left, 0) : left + side]
        height, width = inside.shape[:2]
        if height == width == side:
            return inside.copy()
        padded = np.zeros((side, side, *frame.shape[2:]), frame.dtype)
        row, column = max(-top, 0), max(-left, 0)
        padded[row : row + height, column : column + width] = inside
        return padded


class WhitenedSource(FeatureSource):
    """Gives the region that `pixels` shows, of the whitened frame. Whitened frames are cached."""

    def __init__(self, pixels: PixelSource, *, cache_bytes: int) -> None:
        self._pixels, self.span = pixels, pixels.span
        self.cache = LRUCache[Any](whole_number("cache_bytes", cache_bytes), keep_newest=True)
        self.space = gym.spaces.Box(-1, 1, (gym.spaces.flatdim(pixels.space),), np.float32)
        self.fingerprint = pixels.fingerprint.replace("pixels", "whitened")

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        frame = self.cache.fetch(
            frame_key(scenario, stage), lambda: whiten(to_unit_range(scenario.frame(stage))).copy()
        )
        return self._pixels.crop(frame, scenario, state).ravel()


def check_view(view: int) -> int:
    """Return the number of regions across a view, or refuse it."""
    if whole_number("view", view, 1, _MAX_VIEW) % 2 == 0:
        raise InputError(f"view must be odd, to keep the tracker in the middle, not {view}")
    return int(view)
