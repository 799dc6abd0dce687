"""Feature sources that look at the tracker's region of the frame."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from dragonfly_env.features.encoding import CachedEncoding, Encoder, frame_key, to_unit_range
from dragonfly_env.features.source import FeatureSource, Place
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.cache import ArrayCache
from dragonfly_env.utils.errors import InputError, flag, whole_number

__all__ = [
    "MAX_VIEW",
    "EncodedSource",
    "Encoder",
    "PixelSource",
    "WhitenedSource",
    "check_view",
    "crop",
    "to_unit_range",
]

MAX_VIEW = 15


def crop(frame: np.ndarray, center: Sequence[int], region_size: int, view: int = 1) -> np.ndarray:
    """A copy of the `view × view` regions around `center`, zero beyond the frame."""
    side, reach = view * region_size, region_size // 2 + view // 2 * region_size
    left, top = center[0] - reach, center[1] - reach
    inside = frame[max(top, 0) : top + side, max(left, 0) : left + side]
    height, width = inside.shape[:2]
    if height == width == side:
        return inside.copy()
    padded = np.zeros((side, side, *frame.shape[2:]), frame.dtype)
    row, column = max(-top, 0), max(-left, 0)
    padded[row : row + height, column : column + width] = inside
    return padded


def check_view(view: int) -> int:
    """Return the number of regions across a view, or refuse it."""
    if whole_number("view", view, 1, MAX_VIEW) % 2 == 0:
        raise InputError(f"view must be odd, to keep the tracker in the middle, not {view}")
    return int(view)


class _RegionSource(FeatureSource):
    def __init__(self, region_size: int, view: int, color: bool = False) -> None:
        self._region_size, self._view = region_size, check_view(view)
        self._color = flag("color", color)
        self._side, self.span = view * region_size, view
        self._framing = f"region_size={region_size} view={view} color={self._color}"

    def _crop(self, frame: np.ndarray, scenario: Scenario, state: int) -> np.ndarray:
        return crop(frame, scenario.centers[state].tolist(), self._region_size, self._view)

    def _pixels(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return self._crop(scenario.frame(stage, self._color), scenario, state)


class PixelSource(_RegionSource):
    """Gives the region's pixels. They aren't cached, since cropping is as fast as a lookup."""

    def __init__(self, region_size: int, *, view: int, color: bool, flatten: bool) -> None:
        super().__init__(region_size, view, color)
        self._flatten = flag("flatten", flatten)
        shape = (self._side, self._side, 3 if color else 1)
        self.space = (
            gym.spaces.Box(0, 1, (int(np.prod(shape)),), np.float32)
            if flatten
            else gym.spaces.Box(0, 255, shape, np.uint8)
        )
        self.fingerprint = f"pixels {self._framing}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        pixels = self._pixels(scenario, stage, state).reshape(self.space.shape)
        return to_unit_range(pixels) if self._flatten else pixels


class WhitenedSource(_RegionSource):
    """Gives the region of the whitened frame. Whole whitened frames are cached."""

    def __init__(self, region_size: int, *, view: int, cache_bytes: int) -> None:
        super().__init__(region_size, view)
        self.cache = ArrayCache(whole_number("cache_bytes", cache_bytes), keep_newest=True)
        self.space = gym.spaces.Box(-1, 1, (self._side**2,), np.float32)
        self.fingerprint = f"whitened {self._framing}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        key = frame_key(scenario, stage)
        frame = self.cache.get(key)
        if frame is None:
            from dragonfly_env.codes import whiten

            frame = self.cache.put(key, whiten(to_unit_range(scenario.frame(stage))).copy())
        return self._crop(frame, scenario, state).ravel()


class EncodedSource(_RegionSource, CachedEncoding):
    """Gives an encoder's features of the region. They are computed in batches, and cached."""

    _input_name = "region"

    def __init__(
        self,
        region_size: int,
        encoder: Encoder,
        *,
        view: int,
        color: bool = False,
        bounds: tuple[float, float] | None,
        batch_size: int,
        cache_bytes: int,
    ) -> None:
        _RegionSource.__init__(self, region_size, view, color)
        CachedEncoding.__init__(
            self,
            encoder,
            (self._side, self._side, *((3,) if color else ())),
            self._framing,
            bounds=bounds,
            batch_size=batch_size,
            cache_bytes=cache_bytes,
        )

    def _inputs(self, places: Sequence[Place]) -> np.ndarray:
        return np.stack([self._pixels(*place) for place in places])
