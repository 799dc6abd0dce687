"""One step of policy improvement, made online: the paper's section 4.1."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from agents.forecast import Forecast, constant_velocity, foresee
from agents.greedy import Greedy
from agents.planner import Agent, Planner
from agents.policy import Adapter, adapt
from agents.simulation import Policy, Simulator
from dragonfly_env import InputError
from dragonfly_env.envs.track_scenario import TrackScenario
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import whole_number


class Rollout(Planner):
    """Tries each action, simulates the policy `base` from there to the end, and takes the cheapest.

    If the base policy depends only on the state, as a planner's does, it is evaluated exactly, and
    rollout is then never worse than it in expectation.

    Args:
        base: any agent; greedy by default. If this task was derived by `with_targets()` from one
            that a planner has learned, the planner acts for the old targets and is scored on the
            new ones. In simulated states it gets the env's own `info`, without what wrappers add.
        foresight: the number of future targets that it knows. `forecast` supplies the rest. By
            default it knows them all.
        forecast: maps the targets known so far, `(k, 2)`, and a count `n` to the next targets,
            `(n, 2)`.
        simulations: the number of Monte Carlo runs for each action. They are needed only in a
            stochastic env, for a base that can't be evaluated exactly.
        seed: seeds those runs.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        base: Agent | None = None,
        foresight: int | None = None,
        forecast: Forecast = constant_velocity,
        simulations: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(env)
        self.base = Greedy(env) if base is None else base
        self.foresight = None if foresight is None else whole_number("foresight", foresight, 1)
        self.forecast = forecast
        self.simulations = whole_number("simulations", simulations, 1)
        self.seed = whole_number("seed", seed)
        self.depends_on_state_only = self._base.depends_on_state_only
        if not callable(forecast):
            raise InputError(f"forecast must be a function of (known, count), not {forecast!r}")
        if self._core.model.horizon is None:
            raise InputError("Rollout simulates to the end, so the env needs a horizon")
        if foresight is not None and not isinstance(self._core.scenario, TrackScenario):
            raise InputError("foresight hides a task's future targets, so it needs DragonflyTrack")
        self._kept: tuple[Any, Simulator] | None = None

    @property
    def lessons(self) -> int:
        return self.policy_version or 0

    @property
    def policy_version(self) -> int | None:
        return self._base.policy_version

    def learn(self, task_indices: Sequence[int] | None = None) -> "Rollout":
        """If the base is a planner, have it learn those of these tasks that it can't play yet.

        By default neuro-DP fits all of the env's tasks jointly, so that none is forgotten.
        """
        self._base.learn_missing(self._scenarios(task_indices), jointly=task_indices is None)
        return self

    @property
    def base_policy(self) -> Agent:
        """The base policy without rollout's improvement, as an agent that `evaluate` takes."""
        base = self._base
        return self.base if base.reads_observations else _Unimproved(self.env, base.agent)

    def knows(self, scenario: Scenario) -> bool:
        return self._base.known_form(scenario) is not None

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        simulator, rng = self._simulator(scenario, stage), np.random.default_rng([self.seed, stage])
        return scenario.model.look_ahead(
            states, lambda following: simulator.costs(stage + 1, following, self.simulations, rng)
        )

    @property
    def _base(self) -> Adapter:
        return adapt(self.base, "base")

    def _simulator(self, scenario: Any, stage: int) -> Simulator:
        """Earlier simulations are kept for as long as the base's policy is known to be the same.

        A base that gives no version may be trained at any time, so it is simulated anew.
        """
        base, kept = self._base, self._kept
        identity = scenario.key, scenario.rules, self.base, base.policy_version
        if kept is None or kept[0] != identity or base.policy_version is None:
            policy = Policy(self.base, self.env, _as_base_knows(base, scenario))
            self._kept = kept = identity, Simulator(scenario, policy)
        simulator = kept[1]
        if self.foresight is None:
            return simulator

        policy = simulator.policy
        sees_the_flight = policy.scenario.key == scenario.key
        known_stages = stage + 1 + self.foresight
        if known_stages >= scenario.model.horizon:
            return simulator
        imagined = scenario.posing(foresee(scenario.task, known_stages, self.forecast))
        if sees_the_flight:
            if not base.knows(imagined):
                raise InputError(
                    "base has learned this very flight, so foresight can't hide it. Give a base "
                    "that learned only the task from which with_targets() derived this one."
                )
            policy = Policy(self.base, self.env, imagined)
        return Simulator(imagined, policy)


class _Unimproved(Planner):
    def __init__(self, env: gym.Env, base: Planner) -> None:
        super().__init__(env)
        self._base = base
        self.tie_tolerance = base.tie_tolerance
        self.depends_on_state_only = base.depends_on_state_only

    @property
    def lessons(self) -> int:
        return self._base.lessons

    @property
    def policy_version(self) -> int | None:
        return self._base.policy_version

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        known = _as_base_knows(adapt(self._base), scenario)
        return self._base.action_costs(known, stage, states)


def _as_base_knows(base: Adapter, scenario: Scenario) -> Scenario:
    if (known := base.known_form(scenario)) is None:
        raise InputError(
            f"the base, {type(base.agent).__name__}, hasn't learned the task with key "
            f"{scenario.key}, nor any task that it was made from by with_targets(): call learn() "
            "first"
        )
    return known
