"""The Gymnasium env that plays episodes on any list of scenarios, and what its wrappers change."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.envs.render import Window
from dragonfly_env.features.scene import ChannelsLast
from dragonfly_env.features.source import Observer, StateSource
from dragonfly_env.models import Model
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import InputError, flag, one_of, whole_number

_OTHER_WORDS = {
    "task_index": ("task", "taskid", "taskidx", "index"),
    "stage": ("startstage",),
    "position": ("pos", "startpos", "startposition"),
    "random_start": ("random",),
}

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


class ModelEnv(gym.Env[np.ndarray, Any]):
    """The base of Dragonfly's envs. It keeps an episode's current scenario, stage and state.

    The scenario supplies the dynamics, the observations and `info`.
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 8}  # noqa: RUF012
    observation_space: gym.spaces.Box

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        observation_space: gym.spaces.Box,
        *,
        random_start: bool,
        render_mode: str | None,
    ) -> None:
        self.scenarios = scenarios
        self.scenario = scenarios[0]
        self.stage = 0
        self.state = self.model.start
        self.last_action = 0
        self.random_start = flag("random_start", random_start)
        self.render_mode = one_of("render_mode", render_mode, [None, "human", "rgb_array"])
        self.observation_space = observation_space
        self.action_space = gym.spaces.Discrete(self.model.n_actions)
        self.observer = Observer(StateSource(observation_space), observation_space)
        self.info: dict[str, Any] | None = None
        self._trail: list[tuple[int, int, int, int]] = []
        self._window = Window()

    @property
    def model(self) -> Model:
        """The current task's model."""
        return self.scenario.model

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=None if seed is None else whole_number("seed", seed))
        self.scenario, stage, state = self.choose_start(options or {}, self.np_random)
        self._trail = []
        info = self.scenario.arrival(stage, state, self.np_random)
        return self._enter(info), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        scenario = self.scenario
        model = scenario.model
        if self.info is None or self.info.get("lost") or model.is_last(self.stage):
            raise gym.error.ResetNeeded("no episode is under way: call reset()")
        self.last_action = action = model.check_action(action)
        info = scenario.transition(self.stage, self.state, action, self.np_random)
        observation = self._enter(info)
        terminated = info.get("lost", False) or model.is_last(self.stage)
        return observation, model.reward(info["cost"]), terminated, False, info

    def action_masks(self) -> np.ndarray:
        """Return the mask of the actions that aren't blocked, as sb3-contrib expects."""
        return self.model.action_masks[self.state].astype(bool)

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() draws nothing unless the env is made with a render_mode")
            return None
        if self.info is None:
            raise gym.error.ResetNeeded("there is nothing to draw yet: call reset()")
        trail = np.array(self._trail or [(*self.info["position"], *self.info["target"])])
        picture = self._draw(trail[:, :2], trail[:, 2:])
        if self.render_mode == "rgb_array":
            return picture
        self._window.show(picture, self.metadata["render_fps"])
        return None

    def close(self) -> None:
        self._window.close()

    def scenario_at(self, task_index: int) -> Scenario:
        """Return the scenario of the task with this index in the env's list."""
        return self.scenarios[whole_number("task_index", task_index, 0, len(self.scenarios) - 1)]

    def choose_start(
        self, options: Mapping[str, Any], rng: np.random.Generator
    ) -> tuple[Scenario, int, int]:
        """Return the scenario, stage and state that `reset` would start from, without resetting."""
        count = len(self.scenarios)
        if options:
            self._check_options(options)
        if options.get("task_index") is not None:
            scenario = self.scenario_at(options["task_index"])
        else:
            scenario = self.scenarios[int(rng.random() * count) if count > 1 else 0]
        if not options and not self.random_start:
            return scenario, 0, scenario.model.start
        return scenario, *scenario.start(options, rng, self.random_start)

    def fork(self) -> "ModelEnv":
        """Return a copy that continues from here with the same random numbers, and can't render."""
        twin = copy.copy(self)
        twin.render_mode = None
        twin.np_random = copy.deepcopy(self.np_random)
        return twin

    @abstractmethod
    def _draw(self, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """An RGB picture of this stage, given the episode's positions and targets so far."""

    def _enter(self, info: dict[str, Any]) -> np.ndarray:
        self.info, self.stage, self.state = info, info["stage"], info["state"]
        if self.render_mode is not None:
            self._trail.append((*info["position"].tolist(), *info["target"].tolist()))
            if self.render_mode == "human":
                self.render()
        return self.scenario.observe(self.stage, self.state)

    def _check_options(self, options: Mapping[str, Any]) -> None:
        # Other libraries pass options of their own, so only what looks like a typo is refused.
        known = ["task_index", "stage", "random_start", *self.scenario.start_options]
        for name in options.keys() - known:
            is_other_envs = name in ("position", "offset", "last_move")
            if is_other_envs or any(_is_typo(str(name), option) for option in known):
                raise InputError(f"reset has no option {name!r}. It takes {', '.join(known)}.")


def _is_typo(name: str, option: str) -> bool:
    """Whether `name` is a usual other word for `option`, or one keystroke away from it."""
    typed, meant = ("".join(filter(str.isalnum, word.lower())) for word in (name, option))
    if typed in _OTHER_WORDS.get(option, ()):
        return True
    while typed and typed[:1] == meant[:1]:
        typed, meant = typed[1:], meant[1:]
    while typed and typed[-1:] == meant[-1:]:
        typed, meant = typed[:-1], meant[:-1]
    return max(len(typed), len(meant)) <= 1 or (len(typed) == 2 and typed == meant[::-1])


def core_of(env: Any) -> ModelEnv:
    """The Dragonfly env beneath any wrappers."""
    core = getattr(env, "unwrapped", None)
    if not isinstance(core, ModelEnv):
        raise InputError(
            f"env must be one Dragonfly env, such as gym.make('DragonflyTrack-v0'), not {env!r}"
        )
    return core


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
    # `in` tries identity first, and comparing two Boxes takes long.
    is_same_space = wrapper.observation_space in [wrapper.observer.space]
    return _is_plain(wrapper, "observation") and is_same_space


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
