"""The baselines for learners: the optimum, shorter plans, rollout, and chance."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from agents.planner import Planner, ValuePlanner, scenarios_at
from agents.policy import Agent, Policy, as_policy
from agents.values import Evaluator, remembered
from dragonfly_env import Task
from dragonfly_env.envs import core_of
from dragonfly_env.envs.track import TrackScenario
from dragonfly_env.models import LiveModel, Model
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import InputError, whole_number


class ExactDP(ValuePlanner):
    """The optimal policy, by exact dynamic programming (the paper's equation 4).

    It uses backward induction, or value iteration if the horizon is infinite.

    Each of the env's tasks is solved when it is first asked about, so `learn()` is optional.
    """

    def learn(self, task_indices: Sequence[int] | None = None) -> "ExactDP":
        """Solve these tasks (by default, all) now, and return the agent."""
        for scenario in scenarios_at(self._core, task_indices):
            scenario.model.optimal_values(0, self.discount)
        return self

    def values(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return scenario.model.optimal_values(stage, self.discount)[states]

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return scenario.model.optimal_action_costs(stage, states, self.discount)


class Greedy(Planner):
    """Takes the action that makes the next stage cheapest in expectation, and looks no further."""

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        model = scenario.model
        if isinstance(model, LiveModel):
            return model.lookahead_costs(stage, states, 1)
        costs = model.cost(stage + 1, model.successors[states])
        return model.expect(states, model.accumulate(stage + 1, costs))


class Lookahead(Planner):
    """Minimizes the cost of the next `depth` stages, and plans again at each step.

    It knows what an observation with `preview=depth` shows, so it is the baseline for a learner
    on a task that it has never seen. Depth 1 is greedy. On a live task it knows no future target,
    and plans on the chain.
    """

    def __init__(self, env: gym.Env, *, depth: int) -> None:
        super().__init__(env)
        self.depth = whole_number("depth", depth, 1)

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        if isinstance(model := scenario.model, LiveModel):
            return model.lookahead_costs(stage, states, self.depth)
        return self._search(model, stage, states, model.cost)

    def _search(self, model: Model, stage: int, states: Any, cost: Callable[..., Any]) -> Any:
        """The action costs, if `cost(stage, states)` is what it expects later states to cost."""
        depth = self.depth if model.horizon is None else min(self.depth, model.horizon - 1 - stage)
        layers = [states]
        for _ in range(depth):
            layers.append(np.unique(model.successors[layers[-1]]))

        action_costs = np.zeros((len(layers[-1]), 1))
        for ahead in range(depth, 0, -1):
            later, earlier = layers[ahead], layers[ahead - 1]
            costs = cost(stage + ahead, later)
            values = model.accumulate(stage + ahead, costs, action_costs.min(axis=1))
            successors = np.searchsorted(later, model.successors[earlier])
            action_costs = model.expect(earlier, values[successors])
        return action_costs


class ConstantVelocity(Lookahead):
    """Plans `depth` stages ahead on the guess that the target repeats its last step.

    It knows the model and the target's true positions up to the present stage, but none after.
    That makes it the baseline for an agent that sees only the present frame. It isn't a bound: an
    agent may learn a better forecast.
    """

    def __init__(self, env: gym.Env, *, depth: int = 2) -> None:
        super().__init__(env, depth=depth)
        if not isinstance(self._core.scenario, TrackScenario):
            raise InputError("ConstantVelocity forecasts a flight, so it needs DragonflyTrack")

    def action_costs(self, scenario: Any, stage: int, states: np.ndarray) -> np.ndarray:
        task, model = scenario.task, scenario.model
        _, height, width = task.footage.shape

        def cost(later: int, states: np.ndarray) -> np.ndarray:
            guess = constant_velocity(task.targets[: stage + 1], later - stage)[-1]
            offsets = model.positions[states] - guess.clip(0, (width - 1, height - 1))
            return model.distance(*offsets.T)

        return self._search(model, stage, states, cost)


def constant_velocity(known: np.ndarray, count: int) -> np.ndarray:
    """Forecast that the target keeps repeating its last step."""
    velocity = known[-1] - known[max(len(known) - 2, 0)]
    return known[-1] + np.arange(1, count + 1)[:, np.newaxis] * velocity


class AimAhead(Planner):
    """A simple rule: make the move that ends nearest to a point ahead of the target.

    That point is the mean of the targets that the env's `preview` shows, weighted by 1, 0.3, 0.09
    and so on. With no preview, it is where the target's last step leads: three steps on if that was
    shorter than half a region, as in a wind-up, and otherwise one.
    """

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        if not isinstance(scenario, TrackScenario):
            raise InputError("AimAhead aims at a flight, so it needs DragonflyTrack")
        targets, model = scenario.task.targets, scenario.model
        if len(coming := targets[stage + 1 : stage + 1 + scenario.preview]):
            aim = np.average(coming, axis=0, weights=0.3 ** np.arange(len(coming)))
        else:
            step = targets[stage] - targets[max(stage - 1, 0)]
            aim = targets[stage] + step * (3 if abs(step).max() < scenario.region_size / 2 else 1)
        offsets = model.positions[model.successors[states]] - aim
        return model.expect(states, model.distance(offsets[..., 0], offsets[..., 1]))


class RandomAgent:
    """Picks actions uniformly at random, with a generator of its own."""

    def __init__(self, env: gym.Env, *, seed: int = 0) -> None:
        self._n_actions = core_of(env).model.n_actions
        self._rng = np.random.default_rng(whole_number("seed", seed))

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """Return a random action, which may be a blocked one."""
        return int(self._rng.integers(self._n_actions))


class Rollout(Planner):
    """Tries each action, simulates the policy `base` from there to the end, and takes the cheapest.

    If the base policy depends only on the state, as a planner's does, it is evaluated exactly, and
    rollout is then never worse than it in expectation. This is the paper's section 4.1.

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
