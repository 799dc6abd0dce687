"""One wrapper for each representation of the tracker's region."""

import os
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from dragonfly_env.codes import GaborCode, SparseCode, centered_tiles
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.features import EncodedSource, Encoder, FeatureSource, Observer, PixelSource
from dragonfly_env.features.source import BATCH_SIZE, NoiseSource, WhitenedSource, check_view
from dragonfly_env.frames import FrameCacheWarning, frame_cache
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import InputError


class RegionObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """The base class of the observation wrappers. It shows the features that `source` computes.

    The *region* is the square of the frame that the tracker covers, with a side of `a` pixels. The
    subclasses share the options below.

    Keyword Args:
        append: `"stage"` or `"state"` makes the observation a Dict with that key and `region`.
        view: show `view × view` regions around the tracker, black beyond the frame. It must be odd.
        cache_bytes: the size limit of the cache of features, for the wrappers that have one.
    """

    def __init__(self, env: gym.Env, source: FeatureSource, /, **options: Any) -> None:
        # An encoder may be a large network, which the wrapper shouldn't hold twice.
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **options)
        gym.ObservationWrapper.__init__(self, env)
        self._core = core_of(env)
        self.source = source
        self.observer = Observer(source, self._core.observation_space, options.get("append"))
        self.observation_space = self.observer.space

    @property
    def fingerprint(self) -> str:
        """Identifies what is shown, also to a process that reaches this env only by attributes."""
        return self.source.fingerprint

    def observation(self, observation: Any) -> Any:
        core = self._core
        return self.observer.one(core.scenario, core.stage, core.state)

    def action_masks(self) -> np.ndarray:
        """Return the mask of the actions that aren't blocked."""
        return self._core.action_masks()


class PixelObservation(RegionObservation):
    """Shows the pixels of the tracker's region, as uint8 `(a, a, 1)`.

    Args:
        flatten: give a flat float32 vector in [0, 1] instead.
        color: give three channels, in RGB.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        flatten: bool = False,
        color: bool = False,
        view: int = 1,
        append: str | None = None,
    ) -> None:
        source = _pixels(env, view, color, flatten)
        super().__init__(env, source, flatten=flatten, color=color, view=view, append=append)


class CenteredObservation(RegionObservation):
    """Shows the region's pixels, with the mean of each 10×10 tile subtracted.

    The observation is a flat float32 vector, with the tiles in row order. A region that isn't a
    multiple of the tile is padded by reflection, right and below.
    """

    def __init__(
        self, env: gym.Env, *, view: int = 1, append: str | None = None, cache_bytes: int = GIB
    ) -> None:
        pixels = _pixels(env, view)
        source = EncodedSource(pixels, _Centered(), bounds=(-1, 1), cache_bytes=cache_bytes)
        super().__init__(env, source, view=view, append=append, cache_bytes=cache_bytes)


class WhitenedObservation(RegionObservation):
    """Shows the region after the frame has passed through Olshausen and Field's whitening filter.

    The filter's gain at the spatial frequency f is `f·exp(−(f/0.4)⁴)`.
    """

    def __init__(
        self, env: gym.Env, *, view: int = 1, append: str | None = None, cache_bytes: int = GIB
    ) -> None:
        source = WhitenedSource(_pixels(env, view), cache_bytes=cache_bytes)
        super().__init__(env, source, view=view, append=append, cache_bytes=cache_bytes)


class SparseCodeObservation(RegionObservation):
    """Shows the sparse code of the region's centered tiles, as a flat float32 vector.

    Args:
        overcompleteness: the number of Gabor atoms for each pixel of a tile. The paper's
            over-complete code has 2.25.
        code: a `SparseCode`, or the path of a saved one, to use in place of the Gabor code.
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
            raise InputError(
                "give either overcompleteness= or code=: a code's dictionary sets its size"
            )
        elif isinstance(code, SparseCode):
            self.code = code
        elif isinstance(code, str | os.PathLike):
            self.code = SparseCode.load(code)
        else:
            raise InputError(
                f"code must be a SparseCode or a saved one's path, not {code!r}. "
                "FeatureObservation takes any other encoder."
            )
        pixels, bounds = _pixels(env, view), (-self.code.bound, self.code.bound)
        source = EncodedSource(pixels, self.code, bounds=bounds, cache_bytes=cache_bytes)
        shared = {"view": view, "append": append, "cache_bytes": cache_bytes}
        super().__init__(env, source, overcompleteness=overcompleteness, code=code, **shared)


class FeatureObservation(RegionObservation):
    """Shows the features that your own encoder computes from the tracker's region.

    Args:
        encoder: maps float32 regions `(n, a, a)` in [0, 1] to features `(n, p)`. It must be
            deterministic, since its results are cached. It is called once here, on noise, to find
            `p`. Saved agents and results identify it by its attribute `fingerprint` or, if it has
            none, by its features for 128 test pictures of every brightness and contrast.
        batch_size: the most regions that the encoder is given at once.
        bounds: `(low, high)` of the observation space. A feature outside them is an error.
        color: give the encoder RGB regions, `(n, a, a, 3)`.
    """

    def __init__(
        self,
        env: gym.Env,
        encoder: Encoder,
        *,
        batch_size: int = BATCH_SIZE,
        bounds: tuple[float, float] | None = None,
        color: bool = False,
        view: int = 1,
        append: str | None = None,
        cache_bytes: int = GIB,
    ) -> None:
        caching: Any = {"batch_size": batch_size, "bounds": bounds, "cache_bytes": cache_bytes}
        source = EncodedSource(_pixels(env, view, color), encoder, **caching)
        shown = {"color": color, "view": view, "append": append}
        super().__init__(env, source, encoder=encoder, **shown, **caching)


class NoiseObservation(RegionObservation):
    """Shows a fixed random vector for each stage and state, as an experimental control.

    States that look alike get unrelated vectors, so whatever an agent achieves on this observation,
    it has memorized.

    Args:
        size: the number of features. By default, as many as the view has pixels.
        seed: seeds the vectors.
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
        across = check_view(view)
        source = NoiseSource((across * _region_size(env)) ** 2 if size is None else size, seed)
        super().__init__(env, source, size=size, seed=seed, view=view, append=append)


class _Centered:
    fingerprint = "centered"

    def __call__(self, regions: np.ndarray) -> np.ndarray:
        return centered_tiles(regions)


def _region_size(env: gym.Env) -> int:
    core = core_of(env)
    if isinstance(core, TrackEnv) and len(sizes := core.scenarios.region_sizes) > 1:
        raise InputError(
            "this wrapper needs the env's tasks to share a region_size, and they have "
            f"{list(sizes)}. SceneObservation takes tasks of any region sizes."
        )
    return core.scenario.region_size


def _pixels(env: gym.Env, view: int, color: bool = False, flatten: bool = False) -> PixelSource:
    """The region's source. It cuts from whole frames, so this warns if their cache is too small."""
    source = PixelSource(_region_size(env), view=view, color=color, flatten=flatten)
    core = core_of(env)
    if not isinstance(core, TrackEnv):
        return source
    samples = core.scenarios.sample_tasks
    sizes = {task.footage.key: task.footage.cached_bytes(color) for task in samples}
    # The last sample stands for all the tasks that were given by their index.
    needed = sum(sizes.values())
    needed += (len(core.scenarios) - len(samples)) * samples[-1].footage.cached_bytes(color)
    if needed > frame_cache.max_bytes and (len(sizes) > 1 or len(samples) < len(core.scenarios)):
        warnings.warn(
            f"The frames of these {len(core.scenarios):,} tasks take {needed / GIB:.3g} GiB, and "
            f"the frame cache holds {frame_cache.max_bytes / GIB:.3g} GiB, so they will be made "
            "again and again, which is very slow. Use SceneObservation, which keeps no whole "
            "frames, or use fewer tasks, or raise dragonfly_env.frame_cache.max_bytes.",
            FrameCacheWarning,
            stacklevel=3,
        )
    return source
