"""A value learner's errors against the true values of its own policy, and of the optimal one."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from agents.planner import scenarios_at
from agents.policy import Answers, as_policy
from agents.values import solve, survey
from dragonfly_env import InputError, q_values
from dragonfly_env.utils.errors import one_of
from dragonfly_env.utils.progress import progress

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
