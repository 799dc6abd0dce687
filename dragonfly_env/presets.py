"""Entry points of the ids that come wrapped, and of the native vector envs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from dragonfly_env.envs import TrackEnv
from dragonfly_env.vector import VectorTrackEnv
from dragonfly_env.wrappers import PixelObservation, SceneObservation, SparseCodeObservation


class _Wrapped:
    """Makes a `TrackEnv` in a wrapper, and hands each of the two its own options."""

    metadata = TrackEnv.metadata

    def __init__(self, wrapper: Callable[..., gym.Env], **defaults: Any) -> None:
        self._wrapper = wrapper
        self._defaults = defaults

    def __call__(self, **options: Any) -> gym.Env:
        names = inspect.signature(self._wrapper).parameters
        own = {name: options.pop(name) for name in names if name in options}
        defaults = self._defaults if own.get("code") is None else {}
        return self._wrapper(TrackEnv(**options), **{**defaults, **own})


def _vector(
    make_env: Callable[..., gym.Env],
    *,
    num_envs: int,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    max_episode_steps: int | None = None,
    **options: Any,
) -> VectorTrackEnv:
    env = make_env(**options)
    if max_episode_steps is not None:
        env = gym.wrappers.TimeLimit(env, max_episode_steps)
    return VectorTrackEnv(env, num_envs=num_envs, autoreset_mode=autoreset_mode)


pixels = _Wrapped(PixelObservation)
sparse = _Wrapped(SparseCodeObservation)
overcomplete = _Wrapped(SparseCodeObservation, overcompleteness=2.25)


def _scene(*, preview: int = 5, **options: Any) -> gym.Env:
    return _Wrapped(SceneObservation)(preview=preview, **options)


_scene.metadata = TrackEnv.metadata  # type: ignore[attr-defined]

_scene_vector = partial(_vector, _scene)
state_vector = partial(_vector, TrackEnv)
pixels_vector = partial(_vector, pixels)
sparse_vector = partial(_vector, sparse)
overcomplete_vector = partial(_vector, overcomplete)
