"""The interface of a feature source, and the sources of the state, the region and an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.codes import whiten
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.cache import GIB, LRUCache, digest, integer_key
from dragonfly_env.utils.errors import InputError, flag, one_of, whole_number

Place = tuple[Scenario, int, int]
"""A scenario, a stage and a state."""

Encoder = Callable[[np.ndarray], Any]
"""Maps a float32 batch of pictures in [0, 1] to features `(n, p)`."""

BATCH_SIZE = 256
_LARGEST = float(np.finfo(np.float32).max)
_GRAY_LEVELS = 32
_MAX_VIEW = 15


class FeatureSource(ABC):
    """Computes the features of any state, without affecting an episode.

    Each result is a new array.

    Attributes:
        space: the Gymnasium space of one state's features.
        fingerprint: a text that identifies the features to saved agents and results. It is equal
            for two sources that give the same features, on any machine.
        shows_future: whether the features show the env's `preview` stages ahead.
        span: the side, in regions, of the square around the tracker that the features show. It is
            None if they come from no picture.
    """

    space: gym.spaces.Box
    fingerprint: str
    shows_future: bool = False
    span: float | None = None

    @property
    def legacy_fingerprint(self) -> str:
        """The fingerprint that files in version 1 of the stored formats have for this source."""
        return self.fingerprint

    @abstractmethod
    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        """Return the features of one state."""

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        """Return the stacked features of any number of `(scenario, stage, state)` triples."""
        features = np.empty((len(places), *self.space.shape), self.space.dtype)
        for row, place in enumerate(places):
            features[row] = self.one(*place)
        return features

    def gather_columns(self, scenarios: Sequence[Scenario], stages: Any, states: Any) -> np.ndarray:
        """`gather` for the vector env, which holds its stages and its states in arrays."""
        return self.gather(list(zip(scenarios, stages.tolist(), states.tolist(), strict=True)))

    def batch(self, scenario: Scenario, stage: int, states: Any) -> np.ndarray:
        """Return the stacked features of `states` at one stage."""
        return self.gather([(scenario, stage, state) for state in np.asarray(states).tolist()])

    def is_stationary(self, scenario: Scenario) -> bool:
        """Whether a state's features are the same at every stage."""
        return scenario.is_still


class StateSource(FeatureSource):
    """Gives the state observation, as the env without wrappers does."""

    shows_future = True

    def __init__(self, space: gym.spaces.Box) -> None:
        self.space = space
        self.fingerprint = f"state size={space.shape[0]}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return scenario.observe(stage, state)

    def batch(self, scenario: Scenario, stage: int, states: Any) -> np.ndarray:
        return scenario.observe(stage, np.asarray(states))

    def is_stationary(self, scenario: Scenario) -> bool:
        return scenario.model.horizon is None


class NoiseSource(FeatureSource):
    """Gives a fixed random vector, uniform on [−1, 1], for each region of each frame.

    The vector doesn't depend on what the region shows.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.space = gym.spaces.Box(-1, 1, (whole_number("size", size, 1),), np.float32)
        self._seed = whole_number("seed", seed)
        self.fingerprint = f"noise size={size} seed={seed}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        key = *frame_key(scenario, int(stage)), int(state)
        rng = np.random.default_rng(integer_key(self._seed, *key))
        return 2 * rng.random(self.space.shape, np.float32) - 1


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


class EncodedSource(FeatureSource):
    """Gives an encoder's features of the uint8 pictures of another source, a region's or the scene.

    They are computed in batches, and cached under the encoder's `version` if it has one, as an
    `ImageEncoder` does. `FeatureObservation` explains the options.
    """

    def __init__(
        self,
        pictures: FeatureSource,
        encoder: Encoder,
        *,
        bounds: tuple[float, float] | None = None,
        batch_size: int = BATCH_SIZE,
        cache_bytes: int = GIB,
    ) -> None:
        self.pictures, self.span, self.shows_future = pictures, pictures.span, pictures.shows_future
        if not callable(encoder) or isinstance(encoder, type):
            raise InputError(f"encoder must be a function, or an instance to call, not {encoder!r}")
        self.encoder = encoder
        self.cache = LRUCache[np.ndarray](whole_number("cache_bytes", cache_bytes))
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._bounds = _check_bounds(bounds)
        shape = pictures.space.shape
        self._shape = shape[:2] if not self.shows_future and shape[2] == 1 else shape
        noise = np.random.default_rng(0).random((min(2, batch_size), *self._shape), np.float32)
        self._response = self._encode(noise)[0].copy()
        self.space = gym.spaces.Box(*self._bounds, self._response.shape, np.float32)
        self._stated = getattr(encoder, "fingerprint", None)
        self._behaviors: dict[Hashable, str] = {}
        self._framing = f"size={len(self._response)} {pictures.fingerprint.removeprefix('pixels ')}"

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        if (version := getattr(self.encoder, "version", None)) not in self._behaviors:
            self._behaviors = {version: self._stated or self._behavior()}
        return f"encoder={self._behaviors[version]} {self._framing}"

    @property
    def legacy_fingerprint(self) -> str:
        return f"encoder={self._stated or _sketch(self._response)} {self._framing}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        version = getattr(self.encoder, "version", None)
        if (features := self.cache.get((frame_key(scenario, stage), state, version))) is None:
            return self.gather([(scenario, stage, state)])[0]
        return features.copy()

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        version = getattr(self.encoder, "version", None)
        features = np.empty((len(places), *self.space.shape), np.float32)
        missing: dict[Any, list[int]] = {}
        for row, (scenario, stage, state) in enumerate(places):
            key = frame_key(scenario, stage), state, version
            if (cached := self.cache.get(key)) is None:
                missing.setdefault(key, []).append(row)
            else:
                features[row] = cached

        keys = list(missing)
        for first in range(0, len(keys), self._batch_size):
            batch = keys[first : first + self._batch_size]
            pictures = self.pictures.gather([places[missing[key][0]] for key in batch])
            pictures = to_unit_range(pictures).reshape(-1, *self._shape)
            for key, code in zip(batch, self._encode(pictures, len(self._response)), strict=True):
                features[missing[key]] = self.cache.put(key, code.copy())
        return features

    def _encode(self, pictures: np.ndarray, size: int | None = None) -> np.ndarray:
        features = np.asarray(self.encoder(pictures), np.float32)
        if features.ndim != 2 or len(features) != len(pictures) or not features.size:
            raise InputError(
                f"encoder must map pictures of shape {pictures.shape} to features of shape "
                f"({len(pictures)}, p), not {features.shape}"
            )
        if size is not None and features.shape[1] != size:
            raise InputError(
                f"encoder gave {size} features for each picture, and later {features.shape[1]}. "
                "The number must not change."
            )
        least, most = features.min(), features.max()
        if not self._bounds[0] <= least <= most <= self._bounds[1]:
            fault = f"outside bounds={self._bounds}" if np.isfinite(least + most) else "not finite"
            raise InputError(f"encoder gave features from {least:g} to {most:g}: {fault}")
        return features

    def _behavior(self) -> str:
        """A digest of the encoder's features for test pictures.

        Noise alone won't do: its local means are all near a half, so encoders that differ only on
        dark, bright or smooth pictures would answer it alike.
        """
        rng, sketches = np.random.default_rng(0), []
        for contrast in (0.01, 0.1, 0.4, 1.0):
            levels = (np.arange(_GRAY_LEVELS) + rng.random(_GRAY_LEVELS)) / _GRAY_LEVELS
            pictures = np.array([level + contrast * _texture(rng, self._shape) for level in levels])
            pictures = pictures.clip(0, 1).astype(np.float32)
            batches = np.split(pictures, range(self._batch_size, _GRAY_LEVELS, self._batch_size))
            features = np.concatenate([np.asarray(self.encoder(each)).ravel() for each in batches])
            sketches.append(_sketch(np.nan_to_num(features.astype(np.float32))))
        return digest(*sketches)[:12]


class Observer:
    """Computes the observation that an env would give in any state, whether visited or not.

    It takes a source's features, and adds the stage or the state observation if `append` asks.
    """

    def __init__(
        self, source: FeatureSource, state_space: gym.spaces.Box, append: str | None = None
    ) -> None:
        self.source = source
        self._states = StateSource(state_space)
        self._append = one_of("append", append, [None, "stage", "state"])
        self.space: gym.Space[Any] = source.space
        if append is not None:
            appended = state_space if append == "state" else gym.spaces.Box(0, 1, (1,), np.float32)
            self.space = gym.spaces.Dict({"region": source.space, append: appended})

    def one(self, scenario: Scenario, stage: int, state: int) -> Any:
        """Return the observation of one state."""
        features = self.source.one(scenario, stage, state)
        return self._join(features, scenario.observe(stage, state)) if self._append else features

    def batch(self, scenario: Scenario, stage: int, states: np.ndarray) -> Any:
        """Return the stacked observations of `states` at one stage."""
        features = self.source.batch(scenario, stage, states)
        return self._join(features, scenario.observe(stage, states)) if self._append else features

    def gather(self, places: Sequence[Place]) -> Any:
        """Return the stacked observations of any number of `(scenario, stage, state)` triples."""
        features = self.source.gather(places)
        return self._join(features, self._states.gather(places)) if self._append else features

    def gather_columns(self, *places: Any) -> Any:
        """`gather` for the vector env, as in `FeatureSource.gather_columns`."""
        seen = self.source.gather_columns(*places)
        return self._join(seen, self._states.gather_columns(*places)) if self._append else seen

    def _join(self, features: np.ndarray, state_observation: np.ndarray) -> dict[str, np.ndarray]:
        if self._append == "stage":
            return {"region": features, "stage": state_observation[..., :1].copy()}
        return {"region": features, "state": state_observation}


def observer_of(env: gym.Env) -> Observer:
    """Return the observer of the outermost Dragonfly wrapper, or of the env if it has none."""
    return env.get_wrapper_attr("observer")


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """uint8 pixels as float32 in [0, 1]."""
    return np.divide(pixels, 255, dtype=np.float32)


def frame_key(scenario: Scenario, stage: int) -> tuple[Hashable, int]:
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


def _sketch(response: np.ndarray) -> str:
    """A digest of a vector's length and direction, coarse enough for any CPU's rounding."""
    norm = np.linalg.norm(response.astype(float))
    rng = np.random.default_rng(0)
    products = np.array([(rng.random(len(response)) - 0.5) @ response for _ in range(6)])
    return digest(f"{norm:.3g}", np.round(products / (norm or 1), 3) + 0.0)[:12]


def _texture(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Blocks of every size, with edges between them, mostly within ±1."""
    total = np.zeros(shape)
    for block in (1, 2, 4, 8, 16, 32):
        coarse = rng.random([-(-length // block) for length in shape]) - 0.5
        total += coarse[np.ix_(*(np.arange(length) // block for length in shape))]
    return 0.7 * total


def check_view(view: int) -> int:
    """Return the number of regions across a view, or refuse it."""
    if whole_number("view", view, 1, _MAX_VIEW) % 2 == 0:
        raise InputError(f"view must be odd, to keep the tracker in the middle, not {view}")
    return int(view)
