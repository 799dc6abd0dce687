"""What the wrappers around a Dragonfly env do to its observations, actions and episodes."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import gymnasium as gym

from dragonfly_env.envs.base import ModelEnv, core_of, wrappers_of
from dragonfly_env.features import Observer

_CHECKERS = gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker

# The methods of these modules pass actions on unchanged, and take one step for each.
_PLAIN_MODULES = ("dragonfly_env.", "gymnasium.core", "gymnasium.wrappers.common")


@dataclass(frozen=True)
class Stack:
    """A Dragonfly env and its wrappers. Each tuple lists wrappers from the outermost in.

    Attributes:
        core: the env beneath the wrappers.
        observer: that of the outermost Dragonfly observation wrapper, or of the bare env.
        observation_changers: the wrappers that make the observation differ from the observer's,
            such as `FrameStackObservation`, or a subclass with an `observation()` of its own.
        action_changers: the wrappers with a `step` that may change, repeat or drop an action.
        others: every wrapper that does more than check calls, limit an episode's steps, or show
            what its observer gives.
        max_episode_steps: the tightest `TimeLimit`, if there is one.
    """

    core: ModelEnv
    observer: Observer
    observation_changers: tuple[gym.Wrapper, ...]
    action_changers: tuple[gym.Wrapper, ...]
    others: tuple[gym.Wrapper, ...]
    max_episode_steps: int | None


def stack_of(env: gym.Env) -> Stack:
    """Describe `env`, which is a Dragonfly env in any wrappers."""
    core = core_of(env)
    # The benchmark's meters declare this: they count steps, and change nothing.
    wrappers = [w for w in wrappers_of(env) if not getattr(w, "_only_watches", False)]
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
        others=tuple(w for w in wrappers if not _is_transparent(w)),
        max_episode_steps=min(limits, default=None),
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
        or wrapper.observation_space != wrapper.env.observation_space
    )


def _passes_actions_on(wrapper: gym.Wrapper) -> bool:
    return _is_plain(wrapper, "step") and not isinstance(wrapper, gym.ActionWrapper)


def _is_transparent(wrapper: gym.Wrapper) -> bool:
    if type(wrapper) in (*_CHECKERS, gym.wrappers.TimeLimit):
        return True
    return (
        _has_observer(wrapper)
        and _shows_its_observer(wrapper)
        and _is_plain(wrapper, "step")
        and _is_plain(wrapper, "reset")
    )
