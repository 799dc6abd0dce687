"""The env ids. Stored Minari data sets name their entry points, which must keep these names."""

import inspect
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from dragonfly_env.builtin.looks import LOOKS
from dragonfly_env.envs import TrackEnv
from dragonfly_env.suite import Suite, load_suite
from dragonfly_env.utils.errors import InputError
from dragonfly_env.vector import VectorTrackEnv
from dragonfly_env.wrappers import PixelObservation, SceneObservation, SparseCodeObservation

_SET_BY_A_SPLIT = ("difficulty", "scenery", "background", *LOOKS)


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


@cache
def _drawn_suite(name: str) -> Suite:
    """One for all envs, since RL libraries make many and a split takes a second to build."""
    return load_suite(name)


def _game(
    *,
    split: str | None = None,
    data: str | os.PathLike[str] | None = None,
    clock: bool = True,
    lose_at: float | None = 3,
    **options: Any,
) -> gym.Env:
    """The scene with a clock and the rule of losing, on a split of the suite or on given tasks."""
    if any(options.get(name) is not None for name in ("task", "video", "track")):
        if split is not None or data is not None:
            raise InputError("task= and video= take the place of split= and data=: give only one")
    elif fixed := [name for name in _SET_BY_A_SPLIT if options.get(name) is not None]:
        raise InputError(
            f"a split sets its tasks' {fixed[0]}. Choose another split=, or give the flights "
            f"yourself, as in task=range(1000), {fixed[0]}={options[fixed[0]]!r}."
        )
    else:
        name = "live-v1" if options.get("live") else "visual-v2"
        suite = _drawn_suite(name) if data is None else load_suite(name, data)
        try:
            options["task"] = suite["blank-train" if split is None else str(split)]
        except KeyError as error:
            raise InputError(error.args[0]) from None
    return _scene(clock=clock, lose_at=lose_at, **options)


def live(*, past: int = 3, preview: int = 0, **options: Any) -> gym.Env:
    """The game on live tasks, with past frames in place of future ones."""
    return _game(past=past, preview=preview, **{**options, "live": True})


_scene.metadata = _game.metadata = live.metadata = TrackEnv.metadata  # type: ignore[attr-defined]

_scene_vector = partial(_vector, _scene)
_game_vector = partial(_vector, _game)
live_vector = partial(_vector, live)
state_vector = partial(_vector, TrackEnv)
pixels_vector = partial(_vector, pixels)
sparse_vector = partial(_vector, sparse)
overcomplete_vector = partial(_vector, overcomplete)


def register_envs() -> None:
    """Make the ids known to `gym.make` and `gym.make_vec`."""
    # The envs check their own calls. Gymnasium's checking wrappers would hide `action_masks`.
    register = partial(gym.register, order_enforce=False, disable_env_checker=True)
    for name, single, vector in (
        ("", "envs:TrackEnv", "state_vector"),
        ("Scene", "presets:_scene", "_scene_vector"),
        ("Game", "presets:_game", "_game_vector"),
        ("Live", "presets:live", "live_vector"),
        ("Pixels", "presets:pixels", "pixels_vector"),
        ("Sparse", "presets:sparse", "sparse_vector"),
        ("Overcomplete", "presets:overcomplete", "overcomplete_vector"),
    ):
        points = f"dragonfly_env.{single}", f"dragonfly_env.presets:{vector}"
        register(f"DragonflyTrack{name}-v0", points[0], vector_entry_point=points[1])
    register("DragonflyChase-v0", "dragonfly_env.envs:ChaseEnv")
