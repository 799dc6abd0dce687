"""What the planners share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from dragonfly_env import InputError, Scenario
from dragonfly_env.envs import ModelEnv, core_of

PlannerT = TypeVar("PlannerT", bound="Planner")


class Planner(ABC):
    """The base class of agents that use the env's model. A subclass implements `action_costs`."""

    depends_on_state_only = True

    tie_tolerance = 0.0
    """Actions whose values differ by less than this, in reward units, are tied."""

    policy_version: Any = 0
    """A number that changes whenever the policy may. A subclass that learns raises it."""

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self._core = core_of(env)

    @abstractmethod
    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """Return the expected cost-to-go after each action, `(states, actions)`.

        It is never called for the last stage.
        """

    def learn(self: PlannerT, task_indices: Sequence[int] | None = None) -> PlannerT:
        """Do the work that can be done before acting, if there is any, and return the agent."""
        scenarios_at(self._core, task_indices)
        return self

    def act(self, observation: Any, info: Mapping[str, Any]) -> int:
        """Return the action for the state in `info`. The observation is not used."""
        return int(self.actions(*self._locate(info))[0])

    def actions(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """Return the action for each of `states`."""
        model = scenario.model
        costs = self._costs_to_come(scenario, stage, states)
        return model.best_actions(costs, self.tie_tolerance * model.cost_unit)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        """Return actions as a Stable-Baselines3 model does, from one task's state observations."""
        observations, space = np.asarray(observation), self._core.observation_space
        if len(self._core.scenarios) > 1 or observations.shape[-1:] != space.shape:
            raise InputError(
                "predict needs the state observation, and can't tell tasks apart by it: use an env "
                "with one task and no observation wrapper, or act(observation, info)"
            )
        scenario = self._core.scenarios[0]
        places = [scenario.locate(row) for row in observations.reshape(-1, observations.shape[-1])]
        actions = [self.actions(scenario, stage, np.array([at]))[0] for stage, at in places]
        return np.reshape(actions, observations.shape[:-1]), None

    def counterpart(self, scenario: Scenario, key: int | None = None) -> Scenario | None:
        """Return the scenario in this planner's env for the same task as `scenario`, or None.

        The two may differ in slip or in cost, but not in what the actions mean. With `key`, it
        looks for the task with that key instead.
        """
        own: Any = self._find(scenario.key if key is None else key, scenario.index)
        if own not in (None, scenario) and not np.array_equal(
            own.model.successors[..., 0], scenario.model.successors[..., 0]
        ):
            raise InputError(
                f"{type(self).__name__} was given an env with other controls ({own.rules}) than "
                f"this one has ({scenario.rules})"
            )
        return own

    def knows(self, scenario: Scenario) -> bool:
        """Whether the planner can act on this task without learning first."""
        return True

    def check_known(self, scenario: Scenario | None) -> Scenario:
        """Return the scenario, unless it is yet to be learned, or is None: not one of the env's."""
        if scenario is None or not self.knows(scenario):
            task = f"task {scenario.index}" if scenario else "this task"
            fix = "call learn() first" if scenario else "it isn't in the env that it was given"
            raise InputError(f"{type(self).__name__} hasn't learned {task}: {fix}")
        return scenario

    @cached_property
    def _indices(self) -> dict[int, int]:
        return {scenario.key: scenario.index for scenario in self._core.scenarios}

    def _find(self, key: int, hint: int) -> Scenario | None:
        """The scenario of the env's task with this key, if any. It tries the index `hint` first."""
        scenarios = self._core.scenarios
        if hint < len(scenarios) and scenarios[hint].key == key:
            return scenarios[hint]
        return scenarios[self._indices[key]] if key in self._indices else None

    def _costs_to_come(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        if scenario.model.is_last(stage):
            return np.zeros((len(states), scenario.model.n_actions))
        return self.action_costs(scenario, stage, states)

    def _locate(self, info: Mapping[str, Any]) -> tuple[Scenario, int, np.ndarray]:
        if not isinstance(info, Mapping) or np.shape(info.get("task_key", [])) != ():
            raise InputError("a planner needs the info of one env, as reset() or step() gave it")
        scenario = self._find(int(info["task_key"]), int(info["task_index"]))
        return self.check_known(scenario), int(info["stage"]), np.array([info["state"]])


class ValuePlanner(Planner):
    """A planner that acts greedily on a value function. A subclass implements `values`."""

    def __init__(self, env: gym.Env, *, discount: float = 1.0) -> None:
        super().__init__(env)
        self.discount = self._core.model.check_discount(discount)

    @abstractmethod
    def values(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """Return the cost-to-go of `states`, including this stage's cost."""

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return scenario.model.look_ahead(states, partial(self.values, scenario, stage + 1))

    def cost_to_go(self, info: Mapping[str, Any]) -> float:
        """Return the cost in px² from the state in `info` to the end, including this stage's."""
        return float(self.values(*self._locate(info))[0])

    def q_values(self, info: Mapping[str, Any]) -> np.ndarray:
        """Return each action's Q-value in the env's reward units. After the end all are 0."""
        scenario, stage, states = self._locate(info)
        costs = self._costs_to_come(scenario, stage, states)
        return scenario.model.returns(stage, states, costs, self.discount)[0]


def scenarios_at(core: ModelEnv, task_indices: Iterable[int] | None) -> Sequence[Scenario]:
    """The scenarios of these of the env's tasks, or by default of all."""
    if task_indices is None:
        return core.scenarios
    if not isinstance(task_indices, Iterable) or not (indices := list(task_indices)):
        raise InputError(f"task_indices must be a list such as [0], not {task_indices!r}")
    return [core.scenario_at(index) for index in indices]
