"""The env ids. Stored Minari data sets name their entry points, which must keep these names.

A benchmark run's key depends on the module and the keyword defaults of its env's entry point.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium as gym

from dragonfly_env.builtin.footage import LOOKS
from dragonfly_env.envs import TrackEnv
from dragonfly_env.suite import load_suite
from dragonfly_env.utils.errors import InputError
from dragonfly_env.vector import VectorTrackEnv
from dragonfly_env.wrappers import PixelObservation, SceneObservation, SparseCodeObservation

_SET_BY_A_SPLIT = ("difficulty", "scenery", "background", *LOOKS)
# One for all envs, since RL libraries make many and a split takes a second to build.
_drawn_suite = cache(load_suite)


def _wrapped(outer: Callable[..., Any], inner: Callable[..., gym.Env], /, **options: Any) -> Any:
    """Make an env in a wrapper, and hand each of the two its own options."""
    own = {name: options.pop(name) for name in options.keys() & inspect.signature(outer).parameters}
    return outer(inner(**options), **own)


def pixels(**options: Any) -> gym.Env:
    """The env that shows the region's pixels."""
    return _wrapped(PixelObservation, TrackEnv, **options)


def sparse(**options: Any) -> gym.Env:
    """The env that shows the region's sparse code."""
    return _wrapped(SparseCodeObservation, TrackEnv, **options)


def overcomplete(**options: Any) -> gym.Env:
    """The sparse env, with the paper's over-complete code unless it is given another."""
    usual = {"overcompleteness": 2.25} if options.get("code") is None else {}
    return sparse(**usual | options)


def _scene(*, preview: int = 5, **options: Any) -> gym.Env:
    return _wrapped(SceneObservation, TrackEnv, preview=preview, **options)


def _game(
    *, split: Any = None, data: Any = None, clock: bool = True, lose_at: Any = 3, **options: Any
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


for _entry_point in (pixels, sparse, overcomplete, _scene, _game, live):
    vars(_entry_point)["metadata"] = TrackEnv.metadata  # `gym.make` reads the render modes here.

state_vector = partial(_wrapped, VectorTrackEnv, TrackEnv)
pixels_vector = partial(_wrapped, VectorTrackEnv, pixels)
sparse_vector = partial(_wrapped, VectorTrackEnv, sparse)
overcomplete_vector = partial(_wrapped, VectorTrackEnv, overcomplete)
_scene_vector = partial(_wrapped, VectorTrackEnv, _scene)
_game_vector = partial(_wrapped, VectorTrackEnv, _game)
live_vector = partial(_wrapped, VectorTrackEnv, live)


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
