"""Exact policy evaluation: the true values of a policy with no memory, and a learner's errors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from itertools import count, islice
from typing import Any

import gymnasium as gym
import numpy as np

from agents.planner import scenarios_at
from agents.policy import Answers, Policy, as_policy, memory_error, rounding_of
from dragonfly_env import Scenario, q_values
from dragonfly_env.envs.base import check_values
from dragonfly_env.models import Model
from dragonfly_env.utils.errors import InputError, flag, one_of
from dragonfly_env.utils.progress import progress

_MAX_ENTRIES = 100_000_000
_FEW_REPEATS, _MANY_REPEATS = 32, 512

Rule = Callable[[int, np.ndarray], np.ndarray]
"""From a stage and `n` of its states to actions `(n,)`, or to probabilities `(n, actions)`."""


class Evaluator:
    """The exact costs of following a rule on a model.

    It remembers each state's cost, so any number of calls takes no longer than one pass.

    Args:
        looks_wide: evaluate the states that any action leads to, and not only the rule's. That
            suits a rule that answers for many states as quickly as for one.
    """

    def __init__(
        self, model: Model, rule: Rule, discount: float = 1.0, *, looks_wide: bool = False
    ) -> None:
        self.model, self.rule, self._discount, self._looks_wide = model, rule, discount, looks_wide
        self._costs: dict[int, np.ndarray] = {}  # By stage, with NaN for what isn't known yet.

    def cost_to_go(self, stage: int, states: Any) -> np.ndarray:
        """The expected cost from each of `states` to the end, this stage's included."""
        model, layers = self.model, []
        if model.horizon is None:
            costs = np.array(model.cost(0, np.arange(model.n_states)), float)
            return self.system.solve(costs)[states]
        now, reached = stage, states
        while len(new := self._unknown(now, reached)):
            if (is_over := model.is_lost(now, new) | model.is_last(now)).any():
                self._settle(now, new[is_over], 0.0)
                if not len(new := new[~is_over]):
                    break
            successors, chances = self._outcomes(now, new)
            layers.append((now, new, successors, chances))
            now, reached = now + 1, model.successors[new] if self._looks_wide else successors
        for now, new, successors, chances in reversed(layers):
            self._settle(now, new, (chances * self._costs[now + 1][successors]).sum(axis=1))
        return self._costs[stage][states]

    def action_costs(self, stage: int, states: np.ndarray) -> np.ndarray:
        """The expected cost-to-go after each action, if the rule takes over."""
        return self.model.expect(states, self.cost_to_go(stage + 1, self.model.successors[states]))

    def spread(self, first: int, state: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each stage from `first` on, the states that it may be in, and their chances."""
        states: np.ndarray = np.array([state])
        chances: np.ndarray = np.ones(1)
        for stage in count(first):
            yield stage, states, chances
            goes_on = ~self.model.is_lost(stage, states)
            successors, flow = self._outcomes(stage, states[goes_on])
            totals = np.bincount(successors.ravel(), (chances[goes_on, None] * flow).ravel())
            states, chances = np.flatnonzero(totals), totals[totals > 0]

    @cached_property
    def system(self) -> Any:
        """With no horizon, the factors of `I − discount · P`, where P holds the transitions."""
        from scipy.sparse import csc_array, eye_array
        from scipy.sparse.linalg import splu

        successors, flow = self._outcomes(0, np.arange(size := self.model.n_states))
        pairs = np.repeat(np.arange(size), successors.shape[1]), successors.ravel()
        transitions = csc_array((flow.ravel(), pairs), shape=(size, size))
        return splu(eye_array(size, format="csc") - self._discount * transitions)

    def _outcomes(self, stage: int, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of `states`, a row of the next states and a row of their chances."""
        model, choice = self.model, self.rule(stage, states)
        if choice.ndim == 1:
            return model.successors[states, choice], model.probabilities[states, choice]
        chances = choice[..., np.newaxis] * model.probabilities[states]
        shape = len(states), model.successors[0].size
        return model.successors[states].reshape(shape), chances.reshape(shape)

    def _unknown(self, stage: int, states: Any) -> np.ndarray:
        is_asked = np.zeros(self.model.n_states, bool)
        is_asked[states] = True
        if stage not in self._costs:  # Threads may share a rollout, so the first table must stay.
            self._costs.setdefault(stage, np.full(len(is_asked), np.nan))
        asked = is_asked.nonzero()[0]
        return asked[np.isnan(self._costs[stage][asked])]

    def _settle(self, stage: int, states: np.ndarray, after: Any) -> None:
        costs = self.model.cost(stage, states)
        self._costs[stage][states] = self.model.accumulate(stage, costs, after, self._discount)


def remembered(rule: Rule, model: Model) -> Rule:
    """A rule that gives actions, asked about each state only once."""
    chosen: dict[int, np.ndarray] = defaultdict(lambda: np.full(model.n_states, -1, np.int16))

    def recall(stage: int, states: np.ndarray) -> np.ndarray:
        actions = chosen[stage if model.horizon else 0]
        if len(new := states[actions[states] < 0]):
            actions[new] = rule(stage, new)
        return actions[states]

    return recall


@dataclass(frozen=True)
class PolicyValues:
    """A policy's true values on one task, in reward units, indexed by `info`'s stage and state.

    Values are 0 where an episode has ended, and NaN in the states that no episode can reach. With
    no horizon, each table has a single row.

    Attributes:
        value: the expected return from the task's start.
        q: `(stages, states, actions)`, the expected return of an action, if the policy takes over.
        v: `(stages, states)`, the policy's expected return.
        occupancy: `(stages, states)`, the chance that an episode from the start is in this state
            at this stage, undiscounted. With no horizon, it is the discounted share of all steps.
    """

    value: float
    q: np.ndarray = field(repr=False)
    v: np.ndarray = field(repr=False)
    occupancy: np.ndarray = field(repr=False)


def policy_values(
    env: gym.Env,
    policy: Any,
    *,
    discount: float = 1.0,
    task_index: int = 0,
    deterministic: bool = True,
) -> PolicyValues:
    """The exact Q-values, values and occupancy of a policy on one of the env's tasks.

    The policy is asked about every reachable state, in batches. No episode is played.

    Args:
        env: any Dragonfly env. It is refused under a wrapper from another library that may change
            its rewards, actions or observations.
        policy: a function from a batch of the env's observations to actions `(n,)` or to
            probabilities `(n, actions)`, or a Stable-Baselines3 model, or an agent that has
            `depends_on_state_only = True`, such as a planner. It must have no memory.
        discount: the discount factor of the returns.
        task_index: the task's place in the env's list.
        deterministic: False evaluates a Stable-Baselines3 model as it acts in training, and not by
            its likeliest action.
    """
    asked = as_policy(policy, env, role="policy")
    scenario = asked.stack.core.scenario_at(task_index)
    discount = scenario.model.check_discount(discount)
    about = "actions" if flag("deterministic", deterministic) else "training"
    decisions, said = survey(asked, scenario, about)
    return solve(scenario.model, decisions, said.probabilities, discount)


def survey(
    policy: Policy, scenario: Scenario, about: str = "actions", *, check: bool = True
) -> tuple[Any, Answers]:
    """Ask a policy about all of a task's decisions.

    The `check` refuses a policy that has a memory or samples its actions. Either shows when it is
    asked again in reverse: at once in its numbers, but perhaps only rarely in its actions.
    """
    check_values(policy.env)
    stages, states = decisions = decisions_of(scenario.model)
    said = policy.ask(scenario, stages, states, about)
    if check and not policy.model and not policy.is_planner:
        gives_actions = about != "values" and (said.probabilities.max(axis=1) == 1).mean() > 0.5
        repeats = max(len(states), _MANY_REPEATS) if gives_actions else _FEW_REPEATS
        rows = np.linspace(len(states) - 1, 0, repeats).round().astype(int)
        again = policy.ask(scenario, stages[rows], states[rows], about)
        first, second = np.hstack(said), np.hstack(again)
        if not np.allclose(first[rows], second, rounding := rounding_of(second), rounding):
            raise memory_error("it gave two different answers for the same observation")
    return decisions, said


def decisions_of(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The stages and the states in which an action can be taken, in the order of their stages."""
    if (entries := (model.horizon or 1) * model.n_states * model.n_actions) > _MAX_ENTRIES:
        raise InputError(
            f"this task's {entries:,} Q-values exceed the limit of {_MAX_ENTRIES:,}. Keep fewer "
            "stages (frame_stride, first_frame, stop_frame) or fewer states (a larger region_size)."
        )
    layers = [model.reachable(stage) for stage in model.decision_stages]
    stages = np.repeat(np.arange(len(layers)), [len(layer) for layer in layers])
    return stages, np.concatenate(layers)


def solve(model: Model, decisions: Any, probabilities: np.ndarray, discount: float) -> PolicyValues:
    """Evaluate the policy that has these `probabilities`, a row for each of the `decisions`."""
    table = np.zeros((model.horizon or 1, model.n_states, model.n_actions))
    table[decisions] = probabilities
    evaluator = Evaluator(model, lambda stage, states: table[stage, states], discount)
    q, occupancy, every = np.zeros_like(table), np.zeros(table.shape[:2]), np.arange(model.n_states)
    for stage in model.decision_stages:
        states = model.reachable(stage)
        q[stage, ~model.is_lost(stage, every)] = np.nan
        costs = evaluator.action_costs(stage, states)
        q[stage, states] = model.returns(stage, states, costs, discount)
    if model.horizon is None:
        shares = evaluator.system.solve((1 - discount) * (every == model.start), trans="T")
        occupancy[0] = shares.clip(0)
    for stage, states, chances in islice(evaluator.spread(0, model.start), model.horizon or 0):
        occupancy[stage, states] = chances
    v = np.einsum("tsa,tsa->ts", table, q)
    return PolicyValues(float(v[0, model.start]), q, v, occupancy)


# True Q-values that are this close differ only by rounding.
_are_tied = partial(np.isclose, rtol=1e-9, atol=1e-9)


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Values and errors are in reward units, and print as a table.

    The learner's *estimate* of a state's value is its highest Q-value, or its critic's output.

    Attributes:
        bias: the mean of the estimate minus the true value of the learner's own policy. A positive
            bias is overestimation.
        rms_error: the root mean square of that difference.
        advantage_error: the RMS error, over all actions, of Q-value minus value. An error that is
            common to a state's actions doesn't count. None for a learner with no Q-values.
        bias_to_optimum, rms_error_to_optimum, advantage_error_to_optimum: the same three, against
            the values of the optimal policy.
        optimal_actions: the share of its actions that are optimal, ties included.
        policy_value: its policy's true expected return from the start, as a mean over the tasks.
        optimal_value: the same, for the optimal policy.
        churn: the share of states whose action has changed since the `earlier` diagnosis. For a
            policy that acts at random, it is the mean total variation distance.
        value_churn: the part of `churn` between actions whose optimal Q-values differ.
    """

    bias: float
    rms_error: float
    advantage_error: float | None
    bias_to_optimum: float
    rms_error_to_optimum: float
    advantage_error_to_optimum: float | None
    optimal_actions: float
    policy_value: float
    optimal_value: float
    churn: float | None
    value_churn: float | None
    _conditions: str = field(repr=False)
    _policies: dict[tuple[int, str], np.ndarray] = field(repr=False, compare=False)

    def as_dict(self) -> dict[str, float]:
        """The figures that aren't None, by name, for a logger or a table."""
        figures = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {name: figure for name, figure in figures.items() if figure is not None}

    def __str__(self) -> str:
        rows = [
            ("bias", "+.3f", self.bias, self.bias_to_optimum),
            ("RMS error", ".3f", self.rms_error, self.rms_error_to_optimum),
            ("advantage error", ".3f", self.advantage_error, self.advantage_error_to_optimum),
            ("true value", ".3f", self.policy_value, self.optimal_value),
            ("optimal actions", ".1%", self.optimal_actions),
            ("churn", ".1%", self.churn),
            ("value churn", ".1%", self.value_churn),
        ]
        lines = [self._conditions, f"{'':16}{'own policy':>12}{'optimum':>12}"]
        for name, style, *figures in rows:
            if cells := [f"{each:{style}}".rjust(12) for each in figures if each is not None]:
                lines.append(f"{name:16}{''.join(cells)}")
        return "\n".join(lines)


def diagnose(
    env: gym.Env,
    learner: Any,
    *,
    discount: float | None = None,
    weights: str = "occupancy",
    earlier: Diagnosis | None = None,
    task_indices: Iterable[int] | None = None,
) -> Diagnosis:
    """Compare a learner's values with the true values of its own policy and of the optimal one.

    The learner is asked about every reachable state of each task, in batches. A Q-learner's policy
    is greedy, and an actor-critic's is the distribution that it samples from.

    Args:
        env: any Dragonfly env. It is refused under a wrapper from another library that may change
            its rewards, actions or observations.
        learner: a function from a batch of the env's observations to Q-values `(n, actions)`, or a
            Stable-Baselines3 model, or an `SB3Agent`. `VecNormalize`'s scaling is undone.
        discount: the discount factor that the learner was trained with. By default it is a
            Stable-Baselines3 model's own, and 1 for a function.
        weights: `"occupancy"` counts each state by the chance that the learner's policy gets there.
            `"uniform"` counts all reachable states alike.
        earlier: an earlier result on the same tasks, from which to measure the churn.
        task_indices: the tasks to cover. By default, all of the env's.
    """
    policy = as_policy(learner, env, role="learner")
    if not policy.model and not callable(learner):
        raise InputError(
            "learner must be a function from a batch of observations to Q-values, or a "
            f"Stable-Baselines3 model, not {learner!r}. For any other policy, use policy_values."
        )
    core, usual = policy.stack.core, policy.model.discount if policy.model else 1.0
    if policy.model and discount not in (None, usual):
        raise InputError(f"this model learns values at a discount of {usual}, not {discount}")
    discount = core.model.check_discount(usual if discount is None else discount)
    one_of("weights", weights, ("occupancy", "uniform"))
    if earlier is not None and not isinstance(earlier, Diagnosis):
        raise InputError(f"earlier must be a result of diagnose(), not {earlier!r}")

    sums: dict[str, float] = {}
    policies: dict[tuple[int, str], np.ndarray] = {}
    starts, total = [], 0.0
    for scenario in progress(scenarios_at(core, task_indices), "Diagnosing"):
        model, identity = scenario.model, (scenario.key, scenario.rules)
        if earlier and identity not in earlier._policies:
            raise InputError(f"earlier doesn't cover task {scenario.index} under this env's rules")
        (stages, states), said = survey(policy, scenario, "values", check=not policies)
        own = solve(model, (stages, states), said.probabilities, discount)
        batch = {"task_index": [scenario.index] * len(states), "stage": stages, "state": states}
        best = q_values(core, batch, discount=discount)
        measures = _measure(said, own.q[stages, states], best)
        if earlier:
            measures |= _churn(said.probabilities - earlier._policies[identity], best)

        counts = own.occupancy[stages, states] if weights == "occupancy" else np.ones(len(best))
        total += counts.sum()
        sums = {name: sums.get(name, 0.0) + counts @ each for name, each in measures.items()}
        policies[identity] = said.probabilities
        starts.append((own.value, best[np.argmax(states == model.start)].max()))

    figures: dict[str, Any] = dict.fromkeys(each.name for each in fields(Diagnosis))
    for name, weighted in sums.items():
        figures[name] = float(weighted / total) ** (0.5 if "error" in name else 1)
    figures["policy_value"], figures["optimal_value"] = np.mean(starts, axis=0).tolist()
    figures["_conditions"] = f"tasks: {len(starts)}, discount: {discount:g}, weights: {weights}"
    figures["_policies"] = policies
    return Diagnosis(**figures)


def _measure(said: Answers, own: np.ndarray, best: np.ndarray) -> dict[str, np.ndarray]:
    """Each state's part in the figures, given both policies' true Q-values. Errors are squared."""
    is_optimal = _are_tied(best, best.max(axis=1, keepdims=True))
    measures = {"optimal_actions": (said.probabilities * is_optimal).sum(axis=1)}
    for suffix, true_q, true_values in (
        ("", own, (said.probabilities * own).sum(axis=1)),
        ("_to_optimum", best, best.max(axis=1)),
    ):
        measures[f"bias{suffix}"] = errors = said.estimates.max(axis=1) - true_values
        measures[f"rms_error{suffix}"] = errors**2
        if said.estimates.shape == true_q.shape:
            advantage_errors = said.estimates - true_q - errors[:, np.newaxis]
            measures[f"advantage_error{suffix}"] = (advantage_errors**2).mean(axis=1)
    return measures


def _churn(change: np.ndarray, best: np.ndarray) -> dict[str, np.ndarray]:
    """The probability that has moved between actions, and between groups of equally good ones."""
    is_tied = _are_tied(best[:, :, np.newaxis], best[:, np.newaxis])
    shared_out = (is_tied * change[:, np.newaxis]).sum(axis=2) / is_tied.sum(axis=2)
    return {"churn": abs(change).sum(axis=1) / 2, "value_churn": abs(shared_out).sum(axis=1) / 2}
