"""Feature sources that look at the tracker's region of the frame."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.cache import ArrayCache
from dragonfly_env.errors import InputError, flag, whole_number
from dragonfly_env.features.source import FeatureSource, Place
from dragonfly_env.hashing import digest
from dragonfly_env.scenario import Scenario

Encoder = Callable[[np.ndarray], Any]
"""Maps float32 regions `(n, a, a)` in [0, 1] to features `(n, p)`."""

MAX_VIEW = 15
_LARGEST = float(np.finfo(np.float32).max)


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
        self._side = view * region_size
        self._framing = f"region_size={region_size} view={view} color={self._color}"

    def _crop(self, frame: np.ndarray, scenario: Scenario, state: int) -> np.ndarray:
        return crop(frame, scenario.centers[state].tolist(), self._region_size, self._view)

    def _pixels(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return self._crop(scenario.frame(stage, self._color), scenario, state)


class PixelSource(_RegionSource):
    """The region itself. Cutting it out is as quick as a cache would be."""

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
    """The region of the whitened frame. The cache holds whole frames."""

    def __init__(self, region_size: int, *, view: int, cache_bytes: int) -> None:
        super().__init__(region_size, view)
        self.cache = ArrayCache(whole_number("cache_bytes", cache_bytes), keep_newest=True)
        self.space = gym.spaces.Box(-1, 1, (self._side**2,), np.float32)
        self.fingerprint = f"whitened {self._framing}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        key = _frame_key(scenario, stage)
        frame = self.cache.get(key)
        if frame is None:
            from dragonfly_env.codes import whiten

            frame = self.cache.put(key, whiten(to_unit_range(scenario.frame(stage))).copy())
        return self._crop(frame, scenario, state).ravel()


class EncodedSource(_RegionSource):
    """An encoder's features of the region, computed in batches when first asked for."""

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
        super().__init__(region_size, view, color)
        if not callable(encoder) or isinstance(encoder, type):
            raise InputError(
                f"encoder must be a function of regions, or an instance to call, not {encoder!r}"
            )
        self.encoder = encoder
        self.cache = ArrayCache(whole_number("cache_bytes", cache_bytes))
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._bounds = _check_bounds(bounds)

        shape = (min(2, batch_size), self._side, self._side, *((3,) if color else ()))
        response = self._encode(np.random.default_rng(0).random(shape, np.float32))[0]
        self.space = gym.spaces.Box(*self._bounds, response.shape, np.float32)
        identity = getattr(encoder, "fingerprint", None) or _sketch(response)
        self.fingerprint = f"encoder={identity} size={len(response)} {self._framing}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        features = self.cache.get((_frame_key(scenario, stage), state))
        return self.gather([(scenario, stage, state)])[0] if features is None else features.copy()

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        features = np.empty((len(places), *self.space.shape), np.float32)
        missing: dict[tuple[Hashable, int], list[int]] = {}
        for row, (scenario, stage, state) in enumerate(places):
            key = (_frame_key(scenario, stage), state)
            if (cached := self.cache.get(key)) is None:
                missing.setdefault(key, []).append(row)
            else:
                features[row] = cached

        keys = list(missing)
        for first in range(0, len(keys), self._batch_size):
            batch = keys[first : first + self._batch_size]
            regions = np.stack([self._pixels(*places[missing[key][0]]) for key in batch])
            encoded = self._encode(to_unit_range(regions), self.space.shape[0])
            for key, code in zip(batch, encoded, strict=True):
                features[missing[key]] = self.cache.put(key, code.copy())
        return features

    def _encode(self, regions: np.ndarray, size: int | None = None) -> np.ndarray:
        features = np.asarray(self.encoder(regions), np.float32)
        if features.ndim != 2 or len(features) != len(regions) or not features.size:
            raise InputError(
                f"encoder must map regions of shape {regions.shape} to features of shape "
                f"({len(regions)}, p), not {features.shape}"
            )
        if size is not None and features.shape[1] != size:
            raise InputError(f"encoder gave {size} features a region, then {features.shape[1]}")
        least, most = features.min(), features.max()
        if not self._bounds[0] <= least <= most <= self._bounds[1]:
            fault = f"outside bounds={self._bounds}" if np.isfinite(least + most) else "not finite"
            raise InputError(f"encoder gave features from {least:g} to {most:g}: {fault}")
        return features


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """uint8 pixels as float32 in [0, 1]."""
    return np.divide(pixels, 255, dtype=np.float32)


def _frame_key(scenario: Scenario, stage: int) -> Hashable:
    return scenario.scenery, 0 if scenario.is_still else stage


def _check_bounds(bounds: Any) -> tuple[float, float]:
    # Gymnasium's checker warns of infinite bounds, so "none" is float32's whole range.
    if bounds is None:
        return -_LARGEST, _LARGEST
    pair = np.asarray(bounds)
    if pair.shape != (2,) or pair.dtype.kind not in "iuf" or not pair[0] < pair[1]:
        raise InputError(f"bounds must be two numbers (low, high) with low < high, not {bounds!r}")
    return max(float(bounds[0]), -_LARGEST), min(float(bounds[1]), _LARGEST)


def _sketch(response: np.ndarray) -> str:
    """Identifies an encoder by what it does, coarsely enough to survive another CPU's rounding."""
    norm = np.linalg.norm(response.astype(float))
    directions = np.random.default_rng(0).random((6, len(response))) - 0.5
    projections = np.round(directions @ response / (norm or 1), 3) + 0.0
    return digest(f"{norm:.3g}", projections)[:12]
