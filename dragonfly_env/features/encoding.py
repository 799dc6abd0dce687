"""A user's encoder as a feature source: batched, cached, checked and identified."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.features.fingerprints import behavior_of, sketch
from dragonfly_env.features.source import FeatureSource, Place
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.cache import ArrayCache
from dragonfly_env.utils.errors import InputError, whole_number

Encoder = Callable[[np.ndarray], Any]
"""Maps a float32 batch of pictures in [0, 1] to features `(n, p)`."""

_LARGEST = float(np.finfo(np.float32).max)


class CachedEncoding(FeatureSource):
    """The features that `encoder` gives for pictures of `shape`, which a subclass supplies."""

    _input_name: str

    def __init__(
        self,
        encoder: Encoder,
        shape: tuple[int, ...],
        framing: str,
        *,
        bounds: tuple[float, float] | None,
        batch_size: int,
        cache_bytes: int,
    ) -> None:
        if not callable(encoder) or isinstance(encoder, type):
            raise InputError(
                f"encoder must be a function of {self._input_name}s, or an instance to call, "
                f"not {encoder!r}"
            )
        self.encoder = encoder
        self.cache = ArrayCache(whole_number("cache_bytes", cache_bytes))
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._bounds = _check_bounds(bounds)
        self._shape = shape

        noise = np.random.default_rng(0).random((min(2, batch_size), *shape), np.float32)
        response = self._encode(noise)[0]
        self.space = gym.spaces.Box(*self._bounds, response.shape, np.float32)
        self._stated = getattr(encoder, "fingerprint", None)
        self._rest = f"size={len(response)} {framing}"
        self._legacy_fingerprint = f"encoder={self._stated or sketch(response)} {self._rest}"

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        identity = self._stated or behavior_of(self.encoder, self._shape, self._batch_size)
        return f"encoder={identity} {self._rest}"

    @property
    def legacy_fingerprint(self) -> str:
        return self._legacy_fingerprint

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        features = self.cache.get((frame_key(scenario, stage), state))
        return self.gather([(scenario, stage, state)])[0] if features is None else features.copy()

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        features = np.empty((len(places), *self.space.shape), np.float32)
        missing: dict[tuple[Hashable, int], list[int]] = {}
        for row, (scenario, stage, state) in enumerate(places):
            key = (frame_key(scenario, stage), state)
            if (cached := self.cache.get(key)) is None:
                missing.setdefault(key, []).append(row)
            else:
                features[row] = cached

        keys = list(missing)
        for first in range(0, len(keys), self._batch_size):
            batch = keys[first : first + self._batch_size]
            pictures = self._inputs([places[missing[key][0]] for key in batch])
            encoded = self._encode(to_unit_range(pictures), self.space.shape[0])
            for key, code in zip(batch, encoded, strict=True):
                features[missing[key]] = self.cache.put(key, code.copy())
        return features

    @abstractmethod
    def _inputs(self, places: Sequence[Place]) -> np.ndarray:
        """The uint8 pictures of these states, stacked."""

    def _encode(self, pictures: np.ndarray, size: int | None = None) -> np.ndarray:
        features, name = np.asarray(self.encoder(pictures), np.float32), self._input_name
        if features.ndim != 2 or len(features) != len(pictures) or not features.size:
            raise InputError(
                f"encoder must map {name}s of shape {pictures.shape} to features of shape "
                f"({len(pictures)}, p), not {features.shape}"
            )
        if size is not None and features.shape[1] != size:
            raise InputError(
                f"encoder gave {size} features for each {name}, and later {features.shape[1]}. "
                "The number must not change."
            )
        least, most = features.min(), features.max()
        if not self._bounds[0] <= least <= most <= self._bounds[1]:
            fault = f"outside bounds={self._bounds}" if np.isfinite(least + most) else "not finite"
            raise InputError(f"encoder gave features from {least:g} to {most:g}: {fault}")
        return features


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """uint8 pixels as float32 in [0, 1]."""
    return np.divide(pixels, 255, dtype=np.float32)


def frame_key(scenario: Scenario, stage: int) -> Hashable:
    """Equal for two stages whose states look the same."""
    return scenario.regions_key, 0 if scenario.is_still else stage


def _check_bounds(bounds: Any) -> tuple[float, float]:
    # Gymnasium's checker warns of infinite bounds, so "none" is float32's whole range.
    if bounds is None:
        return -_LARGEST, _LARGEST
    pair = np.asarray(bounds)
    if pair.shape != (2,) or pair.dtype.kind not in "iuf" or not pair[0] < pair[1]:
        raise InputError(f"bounds must be two numbers (low, high) with low < high, not {bounds!r}")
    return max(float(bounds[0]), -_LARGEST), min(float(bounds[1]), _LARGEST)
