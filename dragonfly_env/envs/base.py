"""The Gymnasium env that plays episodes on any list of scenarios."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.envs.render import Window
from dragonfly_env.features import Observer, StateSource
from dragonfly_env.models import Model
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import InputError, flag, one_of, whole_number

_OTHER_WORDS = {
    "task_index": ("task", "taskid", "taskidx", "index"),
    "stage": ("startstage",),
    "position": ("pos", "startpos", "startposition"),
    "random_start": ("random",),
}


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
