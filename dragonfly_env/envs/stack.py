"""What a Dragonfly env's wrappers do to its observations, actions, rewards and episodes."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import gymnasium as gym

from dragonfly_env.envs.base import core_of
from dragonfly_env.features import ChannelsLast, Observer
from dragonfly_env.utils.errors import InputError

_CHECKERS = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.TimeLimit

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

    def __init__(self, env: gym.Env) -> None:
        self.core = core_of(env)
        wrappers = []
        while isinstance(env, gym.Wrapper):
            # The benchmark's meters declare this: they count steps, and change nothing.
            if not getattr(env, "only_watches", False):
                wrappers.append(env)
            env = env.env
        outer = list(takewhile(lambda wrapper: not _has_observer(wrapper), wrappers))
        shown: Any = [*wrappers, self.core][len(outer)]
        self.observer: Observer = shown.observer
        self.observation_changers = tuple(filter(_changes_observations, outer))
        if shown is not self.core and not _shows_its_observer(shown):
            self.observation_changers += (shown,)
        self.action_changers = tuple(filter(_changes_actions, wrappers))
        self.value_changers = tuple(filter(_changes_values, wrappers))
        self.others = tuple(w for w in wrappers if not _is_transparent(w))
        limits = [w._max_episode_steps for w in wrappers if type(w) is gym.wrappers.TimeLimit]
        self.max_episode_steps = min(limits, default=None)
        source, shape = self.observer.source, shown.observation_space.shape
        resized = [w.env for w in outer if isinstance(w, gym.wrappers.ResizeObservation)]
        is_resized = any(each.observation_space.shape == shape for each in resized)
        has_channels_first = source.shows_future and not isinstance(source, ChannelsLast)
        self.mixes_channels = is_resized and has_channels_first


def names_of(wrappers: Sequence[Any]) -> str:
    """The wrappers' classes, for a message."""
    return " and ".join(type(wrapper).__name__ for wrapper in wrappers)


def check_values(env: Any) -> None:
    """Refuse an env whose wrappers may make its values differ from the answer key's."""
    changers: list[Any] = []
    while isinstance(env, gym.vector.VectorWrapper):
        changers += [env] * _changes_values(env)
        env = env.env
    single = env.envs[0] if isinstance(env, gym.vector.SyncVectorEnv) else env
    if not isinstance(single, gym.vector.VectorEnv):
        changers += Stack(single).value_changers
    if changers:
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


def _changes_actions(wrapper: Any) -> bool:
    return isinstance(wrapper, _ON_ACTIONS) or not _is_plain(wrapper, "step")


def _changes_values(wrapper: Any) -> bool:
    return isinstance(wrapper, _ON_REWARDS) or _changes_actions(wrapper)


def _is_transparent(wrapper: gym.Wrapper) -> bool:
    only_shows = _has_observer(wrapper) and _shows_its_observer(wrapper)
    is_plain = _is_plain(wrapper, "step") and _is_plain(wrapper, "reset")
    return type(wrapper) in _CHECKERS or (only_shows and is_plain)
