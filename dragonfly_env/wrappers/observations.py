"""One wrapper for each representation of the tracker's region."""

import os
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from dragonfly_env.cache import GIB
from dragonfly_env.codes import GaborCode, SparseCode, centered_tiles
from dragonfly_env.envs import ModelEnv, TrackEnv, core_of
from dragonfly_env.errors import InputError
from dragonfly_env.features import (
    EncodedSource,
    FeatureSource,
    NoiseSource,
    Observer,
    PixelSource,
    WhitenedSource,
)
from dragonfly_env.features.regions import Encoder, check_view
from dragonfly_env.frames import FrameCacheWarning, frame_cache

_BATCH_SIZE = 256


class RegionObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """The base of the wrappers: it shows what a feature source gives for the current state.

    The options that they share:
        append: `"stage"` or `"state"` makes the observation a Dict of `region` and that key.
        view: show `view × view` regions around the tracker, black beyond the frame. Odd.
        cache_bytes: the bound on the cache, where features are costly enough to keep.
    """

    def __init__(self, env: gym.Env, source: FeatureSource, /, **options: Any) -> None:
        # An encoder may be a large network, which the wrapper shouldn't hold twice.
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **options)
        gym.ObservationWrapper.__init__(self, env)
        self._core = core_of(env)
        self.source = source
        self.observer = Observer(source, self._core.observation_space, options.get("append"))
        self.observation_space = self.observer.space
        if isinstance(source, PixelSource | WhitenedSource | EncodedSource):
            _check_frames_fit(self._core, source._color)

    def observation(self, observation: Any) -> Any:
        core = self._core
        return self.observer.one(core.scenario, core.stage, core.state)

    def action_masks(self) -> np.ndarray:
        """Which actions are not blocked."""
        return self._core.action_masks()


class PixelObservation(RegionObservation):
    """The region, uint8 `(a, a, 1)`. With `color`, RGB. With `flatten`, float32 in [0, 1]."""

    def __init__(
        self,
        env: gym.Env,
        *,
        flatten: bool = False,
        color: bool = False,
        view: int = 1,
        append: str | None = None,
    ) -> None:
        source = PixelSource(_region_size(env), view=view, color=color, flatten=flatten)
        super().__init__(env, source, flatten=flatten, color=color, view=view, append=append)


class CenteredObservation(RegionObservation):
    """The pixels of each 10×10 tile, its mean removed, tiles in row order: flat float32.

    A region that isn't a multiple of the tile is padded by reflection, right and below.
    """

    def __init__(
        self, env: gym.Env, *, view: int = 1, append: str | None = None, cache_bytes: int = GIB
    ) -> None:
        source = EncodedSource(
            _region_size(env),
            _Centered(),
            view=view,
            bounds=(-1, 1),
            batch_size=_BATCH_SIZE,
            cache_bytes=cache_bytes,
        )
        super().__init__(env, source, view=view, append=append, cache_bytes=cache_bytes)


class WhitenedObservation(RegionObservation):
    """The region of the frame filtered by `f·exp(−(f/0.4)⁴)`, as Olshausen and Field do."""

    def __init__(
        self, env: gym.Env, *, view: int = 1, append: str | None = None, cache_bytes: int = GIB
    ) -> None:
        source = WhitenedSource(_region_size(env), view=view, cache_bytes=cache_bytes)
        super().__init__(env, source, view=view, append=append, cache_bytes=cache_bytes)


class SparseCodeObservation(RegionObservation):
    """The sparse code of the region's centered tiles: flat float32.

    Args:
        overcompleteness: Gabor atoms for each pixel. The paper's over-complete code has 2.25.
        code: any other `SparseCode`, or the path of a saved one, in place of that.
    """

    def __init__(
        self,
        env: gym.Env,
        overcompleteness: float = 1.0,
        *,
        code: SparseCode | str | os.PathLike[str] | None = None,
        view: int = 1,
        append: str | None = None,
        cache_bytes: int = GIB,
    ) -> None:
        if code is None:
            self.code: SparseCode = GaborCode(overcompleteness)
        elif overcompleteness != 1:
            raise InputError("give either overcompleteness= or code=, which has its own")
        elif isinstance(code, SparseCode):
            self.code = code
        elif isinstance(code, str | os.PathLike):
            self.code = SparseCode.load(code)
        else:
            raise InputError(
                f"code must be a SparseCode or a saved one's path, not {code!r}. "
                "FeatureObservation takes any other encoder."
            )
        source = EncodedSource(
            _region_size(env),
            self.code,
            view=view,
            bounds=(-self.code.bound, self.code.bound),
            batch_size=_BATCH_SIZE,
            cache_bytes=cache_bytes,
        )
        shared = {"view": view, "append": append, "cache_bytes": cache_bytes}
        super().__init__(env, source, overcompleteness=overcompleteness, code=code, **shared)


class FeatureObservation(RegionObservation):
    """Your own features of the region.

    Args:
        encoder: maps float32 regions `(n, a, a)` in [0, 1] to `(n, p)`, always in the same way,
            since its results are cached. It is called once here, on noise, to learn `p`. Its
            attribute `fingerprint`, if it has one, identifies it to saved agents and results.
            Otherwise its features for 128 test pictures of every brightness and contrast do.
        batch_size: the most regions that it is given at once.
        bounds: `(low, high)` of the observation space. A feature outside them is an error.
        color: give it RGB regions, `(n, a, a, 3)`.
    """

    def __init__(
        self,
        env: gym.Env,
        encoder: Encoder,
        *,
        batch_size: int = _BATCH_SIZE,
        bounds: tuple[float, float] | None = None,
        color: bool = False,
        view: int = 1,
        append: str | None = None,
        cache_bytes: int = GIB,
    ) -> None:
        options: dict[str, Any] = {
            "encoder": encoder,
            "batch_size": batch_size,
            "bounds": bounds,
            "color": color,
            "view": view,
            "cache_bytes": cache_bytes,
        }
        super().__init__(env, EncodedSource(_region_size(env), **options), append=append, **options)


class NoiseObservation(RegionObservation):
    """A fixed random vector for each stage and state: the control for every other wrapper.

    What an agent achieves on it is memory, since states that look alike share nothing here.

    Args:
        size: the number of features. By default, as many as the view has pixels.
        seed: picks the vectors.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        size: int | None = None,
        seed: int = 0,
        view: int = 1,
        append: str | None = None,
    ) -> None:
        pixels = (check_view(view) * _region_size(env)) ** 2
        source = NoiseSource(pixels if size is None else size, seed)
        super().__init__(env, source, size=size, seed=seed, view=view, append=append)


class _Centered:
    fingerprint = "centered"

    def __call__(self, regions: np.ndarray) -> np.ndarray:
        return centered_tiles(regions)


def _region_size(env: gym.Env) -> int:
    core = core_of(env)
    if isinstance(core, TrackEnv) and len(sizes := core.scenarios.region_sizes) > 1:
        raise InputError(
            f"to be shown as regions, the tasks of one env must share a region_size, not have "
            f"{list(sizes)}. SceneObservation takes tasks of any region sizes."
        )
    return core.scenario.region_size


def _check_frames_fit(core: ModelEnv, color: bool) -> None:
    """Regions are cut from whole frames, which are slow to make again."""
    if not isinstance(core, TrackEnv) or len(core.scenarios) == 1:
        return
    samples = core.scenarios.sample_tasks
    sizes = {task.footage.key: task.footage._cached_bytes(color) for task in samples}
    # The last sample stands for all the tasks that were given by their index.
    needed = sum(sizes.values())
    needed += (len(core.scenarios) - len(samples)) * samples[-1].footage._cached_bytes(color)
    if needed > frame_cache.max_bytes and (len(sizes) > 1 or len(samples) < len(core.scenarios)):
        warnings.warn(
            f"The frames of these {len(core.scenarios):,} tasks take {needed / GIB:.3g} GiB, and "
            f"the frame cache holds {frame_cache.max_bytes / GIB:.3g} GiB, so they will be made "
            "again and again, which is very slow. Use SceneObservation, which keeps no whole "
            "frames, or use fewer tasks, or raise dragonfly_env.frame_cache.max_bytes.",
            FrameCacheWarning,
            stacklevel=4,
        )
