"""One step of policy improvement, made online: the paper's section 4.1."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from agents.forecast import Forecast, constant_velocity, foresee
from agents.greedy import Greedy
from agents.neuro_dp import NeuroDP
from agents.planner import Agent, Planner
from agents.simulation import Policy, Simulator
from dragonfly_env import InputError
from dragonfly_env.envs.track_scenario import TrackScenario
from dragonfly_env.errors import whole_number
from dragonfly_env.scenario import Scenario


class Rollout(Planner):
    """Tries each action, simulates `base` from there to the end, and takes the cheapest.

    Where the simulation is exact, it is never worse than `base`.

    Args:
        base: any agent; greedy by default. A planner that learned a task of which this one is a
            `with_targets` goes on playing for the old targets, and is scored on the new ones.
            In imagined states it gets the env's own `info`, without what wrappers add.
        foresight: know only this many targets ahead, and take `forecast`'s word for the rest.
        forecast: maps the targets known so far, `(k, 2)`, and a count `n` to `(n, 2)`.
        simulations: Monte Carlo runs for each action, on a model with chance in it.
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
        if isinstance(base, type) or not callable(getattr(self.base, "act", None)):
            raise InputError(f"base must be an object with act(observation, info), not {base!r}")
        if not callable(forecast):
            raise InputError(f"forecast must be a function of (known, count), not {forecast!r}")
        if self._core.model.horizon is None:
            raise InputError("Rollout simulates to the end, so the env needs a horizon")
        if foresight is not None and not isinstance(self._core.scenario, TrackScenario):
            raise InputError("foresight limits a known flight, so it needs DragonflyTrack")
        self.depends_on_state_only = getattr(self.base, "depends_on_state_only", False)
        self._kept: tuple[Any, Simulator] | None = None

    @property
    def lessons(self) -> int:
        return getattr(self.base, "lessons", 0)

    def learn(self, task_indices: Sequence[int] | None = None) -> "Rollout":
        """Have a base planner learn those of these tasks that it can't play yet.

        By default neuro-DP fits all of the env's tasks jointly, so that none is forgotten.
        """
        if not isinstance(base := self.base, Planner):
            return self
        forms = (_known_form(base, s) or base.own_form(s) for s in self._scenarios(task_indices))
        is_known = {form.index: base.knows(form) for form in forms if form is not None}
        if missing := [index for index, known in is_known.items() if not known]:
            if task_indices is None and isinstance(base, NeuroDP):
                base.learn([*is_known], jointly=True)
            else:
                base.learn(missing)
        return self

    @property
    def base_policy(self) -> Agent:
        """The base as it plays this env's tasks unimproved, so that `evaluate` can take it."""
        return _Unimproved(self.env, self.base) if isinstance(self.base, Planner) else self.base

    def knows(self, scenario: Scenario) -> bool:
        return not isinstance(self.base, Planner) or _known_form(self.base, scenario) is not None

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        simulator, rng = self._simulator(scenario, stage), np.random.default_rng([self.seed, stage])
        return scenario.model.look_ahead(
            states, lambda following: simulator.costs(stage + 1, following, self.simulations, rng)
        )

    def _simulator(self, scenario: Any, stage: int) -> Simulator:
        """What was simulated is kept while the base is sure to be the same: only a planner says."""
        identity = scenario.key, self.base, self.lessons
        if self._kept is None or self._kept[0] != identity or not isinstance(self.base, Planner):
            policy = Policy(self.base, self.env, _as_base_knows(self.base, scenario))
            self._kept = identity, Simulator(scenario, policy)
        simulator = self._kept[1]
        if self.foresight is None:
            return simulator

        policy = simulator.policy
        sees_the_flight = policy.scenario.key == scenario.key
        known_stages = stage + 1 + self.foresight
        if known_stages >= scenario.model.horizon:
            return simulator
        imagined = scenario.posing(foresee(scenario.task, known_stages, self.forecast))
        if sees_the_flight:
            if isinstance(self.base, Planner) and not self.base.knows(imagined):
                raise InputError(
                    "base has learned this very flight, so foresight can't hide it: "
                    "give a base that learned the task before its with_targets"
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

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return self._base.action_costs(_as_base_knows(self._base, scenario), stage, states)


def _known_form(base: Planner, scenario: Scenario) -> Scenario | None:
    found = (base.own_form(scenario, key) for key in (scenario.key, *scenario.ancestors))
    return next((own for own in found if own is not None and base.knows(own)), None)


def _as_base_knows(base: Agent, scenario: Scenario) -> Scenario:
    """The task itself or, for a planner that knows only that, the one it was made from."""
    own = _known_form(base, scenario) if isinstance(base, Planner) else scenario
    if own is None:
        raise InputError(
            f"the base, {type(base).__name__}, hasn't learned the task with key {scenario.key}, "
            "nor one of which it is a with_targets: call learn() first"
        )
    return own
