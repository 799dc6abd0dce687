"""What a Dragonfly env's wrappers do to its observations, actions, rewards and episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import gymnasium as gym

from dragonfly_env.envs.base import ModelEnv, core_of, wrappers_of
from dragonfly_env.features import ChannelsLast, Observer
from dragonfly_env.utils.errors import InputError

_CHECKERS = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker

# These only change the library that arrays belong to.
_CONVERTERS = tuple(
    f"gymnasium.wrappers.{kind}{name}"
    for kind in ("", "vector.")
    for name in ("array_conversion", "numpy_to_torch")
)
# The `step` methods of these modules take one step for each action, and leave its reward alone.
# The classes that follow are the exceptions.
_PLAIN_MODULES = (
    "dragonfly_env.",
    "gymnasium.core",
    "gymnasium.vector.vector_env",
    *(f"gymnasium.wrappers.{name}" for name in ("common", "rendering", "stateful_observation")),
    *_CONVERTERS,
    *(f"gymnasium.wrappers.vector.{name}" for name in ("common", "rendering", "dict_info_to_list")),
    "minari.data_collector",
    "stable_baselines3.common.monitor",
)
_ON_ACTIONS = gym.ActionWrapper, gym.vector.VectorActionWrapper, gym.wrappers.MaxAndSkipObservation
_ON_REWARDS = gym.RewardWrapper, gym.vector.VectorRewardWrapper


@dataclass(frozen=True)
class Stack:
    """A Dragonfly env and its wrappers. Each tuple lists wrappers from the outermost in.

    Attributes:
        core: the env beneath the wrappers.
        observer: that of the outermost Dragonfly observation wrapper, or of the bare env.
        observation_changers: the wrappers that make the observation differ from the observer's,
            such as `FrameStackObservation`, or a subclass with an `observation()` of its own.
        action_changers: the wrappers with a `step` that may change, repeat or drop an action.
        value_changers: the wrappers that may change what an action is worth. They are the
            `action_changers`, and those that change rewards, such as `ClipReward`.
        others: every wrapper that does more than check calls, limit an episode's steps, or show
            what its observer gives.
        max_episode_steps: the tightest `TimeLimit`, if there is one.
        mixes_channels: whether a wrapper that expects the channels last resizes the scene.
    """

    core: ModelEnv
    observer: Observer
    observation_changers: tuple[gym.Wrapper, ...]
    action_changers: tuple[gym.Wrapper, ...]
    value_changers: tuple[gym.Wrapper, ...]
    others: tuple[gym.Wrapper, ...]
    max_episode_steps: int | None
    mixes_channels: bool


def stack_of(env: gym.Env) -> Stack:
    """Describe `env`, which is a Dragonfly env in any wrappers."""
    core = core_of(env)
    # The benchmark's meters declare this: they count steps, and change nothing.
    wrappers = [w for w in wrappers_of(env) if not getattr(w, "only_watches", False)]
    outer = list(takewhile(lambda wrapper: not _has_observer(wrapper), wrappers))
    shown: Any = wrappers[len(outer)] if len(outer) < len(wrappers) else core
    changers = [wrapper for wrapper in outer if _changes_observations(wrapper)]
    if shown is not core and not _shows_its_observer(shown):
        changers.append(shown)
    limits = [w._max_episode_steps for w in wrappers if type(w) is gym.wrappers.TimeLimit]
    return Stack(
        core=core,
        observer=shown.observer,
        observation_changers=tuple(changers),
        action_changers=tuple(w for w in wrappers if not _passes_actions_on(w)),
        value_changers=tuple(filter(_changes_values, wrappers)),
        others=tuple(w for w in wrappers if not _is_transparent(w)),
        max_episode_steps=min(limits, default=None),
        mixes_channels=shown.observer.source.shows_future
        and not isinstance(shown.observer.source, ChannelsLast)
        and any(
            isinstance(w, gym.wrappers.ResizeObservation)
            and w.env.observation_space.shape == shown.observation_space.shape
            for w in outer
        ),
    )


def value_changers_of(env: Any) -> tuple[Any, ...]:
    """`Stack.value_changers`, of a single env or a vector env."""
    if isinstance(env, gym.vector.VectorWrapper):
        return (env,) * _changes_values(env) + value_changers_of(env.env)
    if isinstance(env, gym.vector.SyncVectorEnv):
        return value_changers_of(env.envs[0])
    return () if isinstance(env, gym.vector.VectorEnv) else stack_of(env).value_changers


def names_of(wrappers: Sequence[Any]) -> str:
    """The wrappers' classes, for a message."""
    return " and ".join(type(wrapper).__name__ for wrapper in wrappers)


def check_values(env: Any) -> None:
    """Refuse an env whose wrappers may make its values differ from the answer key's."""
    if changers := value_changers_of(env):
        raise InputError(
            f"{names_of(changers)} may change the env's rewards or actions, and the answer key "
            "can't follow that. For the values without it, give the env beneath it, such as "
            "env.unwrapped. The games' rewards need no clipping."
        )


def _has_observer(wrapper: Any) -> bool:
    return isinstance(getattr(wrapper, "observer", None), Observer)


def _is_plain(wrapper: Any, method: str) -> bool:
    return str(getattr(getattr(wrapper, method, None), "__module__", "")).startswith(_PLAIN_MODULES)


def _shows_its_observer(wrapper: Any) -> bool:
    return _is_plain(wrapper, "observation") and wrapper.observation_space == wrapper.observer.space


def _changes_observations(wrapper: gym.Wrapper) -> bool:
    return (
        isinstance(wrapper, gym.ObservationWrapper | gym.wrappers.MaxAndSkipObservation)
        or getattr(wrapper.step, "__module__", "") in _CONVERTERS
        or wrapper.observation_space != wrapper.env.observation_space
    )


def _passes_actions_on(wrapper: gym.Wrapper) -> bool:
    return _is_plain(wrapper, "step") and not isinstance(wrapper, _ON_ACTIONS)


def _changes_values(wrapper: Any) -> bool:
    return isinstance(wrapper, _ON_REWARDS) or not _passes_actions_on(wrapper)


def _is_transparent(wrapper: gym.Wrapper) -> bool:
    if type(wrapper) in (*_CHECKERS, gym.wrappers.TimeLimit):
        return True
    return (
        _has_observer(wrapper)
        and _shows_its_observer(wrapper)
        and _is_plain(wrapper, "step")
        and _is_plain(wrapper, "reset")
    )
