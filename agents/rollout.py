"""One step of policy improvement, made online: the paper's section 4.1."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from agents.baselines import Lookahead, constant_velocity
from agents.greedy import Greedy
from agents.planner import Planner, scenarios_at
from agents.policy import Agent, Policy, as_policy
from agents.values import Evaluator, remembered
from dragonfly_env import InputError, Scenario, Task
from dragonfly_env.envs.track import TrackScenario
from dragonfly_env.models import LiveModel, Model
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
        forecast: Callable[[np.ndarray, int], Any] = constant_velocity,
        simulations: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(env)
        self.base = Greedy(env) if base is None else base
        self.foresight = None if foresight is None else whole_number("foresight", foresight, 1)
        self.forecast = forecast
        self.simulations = whole_number("simulations", simulations, 1)
        self.seed = whole_number("seed", seed)
        self.depends_on_state_only = as_policy(self.base, env, role="base").depends_on_state_only
        if not callable(forecast):
            raise InputError(f"forecast must be a function of (known, count), not {forecast!r}")
        if self._core.model.horizon is None:
            raise InputError("Rollout simulates to the end, so the env needs a horizon")
        if foresight is not None and not isinstance(self._core.scenario, TrackScenario):
            raise InputError("foresight hides a task's future targets, so it needs DragonflyTrack")
        self._kept: tuple[Any, ...] = (None,)

    @property
    def policy_version(self) -> int | None:
        return getattr(self.base, "policy_version", None)

    @property
    def base_policy(self) -> Agent:
        """The base policy without rollout's improvement, as an agent that `evaluate` takes."""
        return _Unimproved(self.env, self.base) if isinstance(self.base, Planner) else self.base

    def learn(self, task_indices: Sequence[int] | None = None) -> "Rollout":
        """If the base is a planner, have it learn those of these tasks that it can't play yet.

        By default it then learns all of its own env's tasks, so that neuro-DP forgets none.
        """
        base, scenarios = self.base, scenarios_at(self._core, task_indices)
        if isinstance(base, Planner):
            unknown = (base.counterpart(each) for each in scenarios if not self.knows(each))
            if missing := [own.index for own in unknown if own]:
                base.learn(None if task_indices is None else missing)
        return self

    def knows(self, scenario: Scenario) -> bool:
        return _known_to(self.base, scenario) is not None

    def action_costs(self, scenario: Any, stage: int, states: np.ndarray) -> np.ndarray:
        if isinstance(scenario.model, LiveModel):
            return scenario.model.rollout_costs(stage, states, self._depth_on_chain(scenario))
        # What was worked out is kept for as long as the base's policy is known to be the same. One
        # that gives no version may be trained at any time.
        identity, kept = (scenario.key, scenario.rules, self.base, self.policy_version), self._kept
        if kept[0] != identity or self.policy_version is None:
            base, known = as_policy(self.base, self.env), _must_know(self.base, scenario)
            self._kept = kept = identity, base, known, self._evaluator(base, known, scenario.model)
        _, base, known, evaluator = kept

        model = scenario.model
        if self.foresight and (known_stages := stage + 1 + self.foresight) < model.horizon:
            imagined = scenario.posing(foresee(scenario.task, known_stages, self.forecast))
            model = imagined.model
            if known.key != scenario.key:
                evaluator = Evaluator(model, evaluator.rule)
            elif base.is_planner and not base.agent.knows(imagined):
                raise InputError(
                    "base has learned this very flight, so foresight can't hide it. Give a base "
                    "that learned only the task from which with_targets() derived this one."
                )
            else:
                known, evaluator = imagined, self._evaluator(base, imagined, model)
        if base.depends_on_state_only:
            return evaluator.action_costs(stage, states)
        simulate = partial(self._simulate, partial(base.actions, known), model, stage)
        return scenario.model.look_ahead(states, simulate)

    def _depth_on_chain(self, scenario: Scenario) -> int:
        """The base's depth. Only such a base can be asked about flights that were never drawn."""
        is_on_chain = type(self.base) in (Greedy, Lookahead) and not self.foresight
        if not is_on_chain or _must_know(self.base, scenario).rules != scenario.rules:
            raise InputError(
                "on a live task, rollout plans on the chain: give a Greedy or a Lookahead of the "
                "same env as its base, and no foresight"
            )
        return getattr(self.base, "depth", 1)

    def _evaluator(self, base: Policy, known: Scenario, model: Model) -> Evaluator:
        """Random moves spread over many states, which one wide pass serves for a whole episode."""
        rule: Any = partial(base.actions, known)
        if self.foresight and known.model is not model:  # Each forecast meets the same actions.
            rule = remembered(rule, model)
        return Evaluator(model, rule, looks_wide=base.is_planner and model.successors.shape[2] > 1)

    def _simulate(self, act: Any, model: Any, present: int, starts: np.ndarray) -> np.ndarray:
        """A Monte Carlo estimate of the base's cost-to-go from each of the next stage's `starts`.

        All of them meet the same draws, and pay expected costs: both only lower the variance.
        """
        rng = np.random.default_rng([self.seed, present])
        runs = 1 if model.is_deterministic else self.simulations
        states = np.repeat(starts, runs)
        totals, goes_on = np.zeros(len(states)), np.ones(len(states), bool)
        for stage in range(present + 1, model.horizon):
            totals += goes_on * model.accumulate(stage, model.cost(stage, states))
            goes_on &= ~model.is_lost(stage, states)
            if not model.is_last(stage):
                targets, moves = np.tile(rng.random((2, runs)), len(starts))
                states = model.sample_successors(states, act(stage, states, targets), moves)
        return totals.reshape(len(starts), runs).mean(axis=1)


class _Unimproved(Planner):
    policy_version = None

    def __init__(self, env: gym.Env, base: Planner) -> None:
        super().__init__(env)
        self._base = base
        self.tie_tolerance = base.tie_tolerance
        self.depends_on_state_only = base.depends_on_state_only

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return self._base.action_costs(_must_know(self._base, scenario), stage, states)


def foresee(task: Task, known_stages: int, forecast: Callable[..., Any]) -> Task:
    """Return the task with its targets after `known_stages` forecast, and kept inside the frame."""
    stages, height, width = task.footage.shape
    known, count = task.targets[:known_stages].copy(), stages - known_stages
    guessed = np.asarray(forecast(known.copy(), count), float)
    if guessed.shape != (count, 2):
        raise InputError(f"forecast must return shape ({count}, 2), not {guessed.shape}")
    outcomes, chances = task.target_outcomes.astype(float), task.target_probabilities.copy()
    outcomes[known_stages:] = guessed.clip(0, (width - 1, height - 1))[:, np.newaxis]
    chances[known_stages:] = 1 / chances.shape[1]
    return task.with_targets(outcomes, probabilities=chances)


def _known_to(base: Any, scenario: Scenario) -> Scenario | None:
    """The task that the base plays for: this one, or one that `with_targets` made it from."""
    if not isinstance(base, Planner):
        return scenario
    found = (base.counterpart(scenario, key) for key in (scenario.key, *scenario.ancestors))
    return next((own for own in found if own is not None and base.knows(own)), None)


def _must_know(base: Any, scenario: Scenario) -> Scenario:
    if (known := _known_to(base, scenario)) is None:
        raise InputError(
            f"the base, {type(base).__name__}, hasn't learned the task with key {scenario.key}, "
            "nor any task that it was made from by with_targets(): call learn() first"
        )
    return known
