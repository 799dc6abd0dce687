"""Episodes of any agent, scored against the exact optimum and against greedy."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from agents.exact_dp import ExactDP
from agents.greedy import Greedy
from agents.policy import Policy, as_policy
from agents.values import Evaluator, Rule, remembered
from dragonfly_env import InputError
from dragonfly_env.envs import core_of
from dragonfly_env.models import TrackingModel
from dragonfly_env.suite import ratio

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *("task_index", "cost", "optimal_cost", "greedy_cost", "regret", "normalized_regret"),
    *("ratio_to_greedy", "ratio_to_optimum", "seconds", "cpu_seconds", "actions", "positions"),
    *("regret_by_stage", "regret_out_of_view", "is_exact", "lost", "told_state"),
)
"""The columns of the table that `play` returns."""

# With no horizon, an episode is cut where the discount has fallen to this.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Result:
    """An episode's scores. Costs are in px², and count every stage, the first included.

    If the target is lost (see `lose_at`), the arrays end there, and the cost includes the charge
    for the stages that remain.

    Attributes:
        optimal_cost: the cost of the optimal policy from the same start, with the same random
            draws.
        greedy_cost: the cost of the greedy policy, under the same conditions.
        regret: `cost − optimal_cost`. In a stochastic env, luck can make it negative.
        normalized_regret: the regret divided by `stages · region_size²`.
        ratio_to_greedy: `cost / greedy_cost`, the paper's "cost ratio". It is 1 when both costs are
            0.
        expected_cost: the exact expectation of `cost`. It is None unless the agent has
            `depends_on_state_only = True`, as the planners do. It is also None if a wrapper might
            change the agent's actions or, for an agent that isn't a planner, its observations.
        expected_optimal_cost: the exact expectation of `optimal_cost`.
        actions: `(stages − 1,)`, the actions taken.
        positions: `(stages, 2)`, the tracker's path.
        regret_by_stage: `(stages − 1,)`, what each action added to the optimal cost-to-go. It is
            never negative. It sums to `regret` or, in a stochastic env, to an unbiased estimate of
            the expected regret.
        regret_out_of_view: the part of that sum from actions that were taken while the target was
            outside the env's picture. None if the env shows no picture of the target.
        lost: whether the agent lost the target.
    """

    cost: float
    optimal_cost: float
    greedy_cost: float
    regret: float
    normalized_regret: float
    ratio_to_greedy: float
    expected_cost: float | None
    expected_optimal_cost: float
    task_index: int
    actions: np.ndarray = field(repr=False)
    positions: np.ndarray = field(repr=False)
    regret_by_stage: np.ndarray = field(repr=False)
    regret_out_of_view: float | None
    lost: bool


def evaluate(
    agent: Any,
    env: gym.Env,
    seed: int | None = 0,
    task_index: int | None = None,
    *,
    options: dict[str, Any] | None = None,
    discount: float | None = None,
) -> Result:
    """Play one episode through `reset` and `step`, and compare it with the optimum.

    Args:
        agent: an object with `act`, a model with Stable-Baselines3's `predict`, or a function from
            an observation to an action. docs/agents.md has the contract.
        task_index: the task to play. By default `reset` draws one.
        options: further options for `reset`, such as a `stage` and a `position` to start from.
        discount: the discount factor of the costs. By default they are undiscounted, except with an
            infinite horizon, where the agent's own discount is used.
    """
    if task_index is not None:
        options = {**(options or {}), "task_index": task_index}
    return _Episode(as_policy(agent, env), env, seed, options, discount).result()


def play(
    agent: Any,
    env: gym.Env,
    task_indices: Iterable[int] | None = None,
    *,
    seed: int = 0,
    discount: float | None = None,
    blind: bool = False,
) -> "pd.DataFrame":
    """Play each of the env's tasks once from its start, and return a row for each episode.

    The columns are the fields of `Result`, with lists for its arrays, and a few more that
    docs/agents.md describes. In a stochastic env the costs and regrets are expectations, so that
    `cost` is always `optimal_cost + regret`. They are exact where `expected_cost` is, and are
    otherwise estimated without bias from what this episode's actions added to the cost-to-go.

    Args:
        agent: anything that `evaluate` takes.
        task_indices: the tasks to play. By default, all of the env's.
        seed: each episode is reset with it.
        discount: as for `evaluate`.
        blind: unless the agent is a planner, its `info` holds only `stage` and `action_mask`.
    """
    import pandas as pd

    policy = as_policy(agent, env, blind=blind)
    indices = range(len(core_of(env).scenarios)) if task_indices is None else task_indices
    if not isinstance(indices, Iterable):
        raise InputError(f"task_indices must be a list such as [0], not {task_indices!r}")
    starts = ({"task_index": index, "random_start": False} for index in indices)
    rows = [_Episode(policy, env, seed, start, discount).row() for start in starts]
    return pd.DataFrame(rows, columns=COLUMNS)


def clocks() -> np.ndarray:
    """The readings of the wall clock and of this process's CPU clock, in seconds."""
    return np.array([time.perf_counter(), time.process_time()])


class _Path(NamedTuple):
    """What was played. `spent` has the seconds and CPU seconds up to the last action."""

    cost: float
    states: list[int]
    actions: list[int]
    positions: list[list[int]]
    lost: bool
    spent: np.ndarray


class _Episode:
    """Plays one episode, and has the optimal and the greedy policy play it on the same draws."""

    def __init__(
        self, policy: Policy, env: gym.Env, seed: int | None, options: Any, discount: float | None
    ) -> None:
        self._policy, stack = policy, policy.stack
        if discount is None:
            has_horizon = stack.core.model.horizon is not None
            discount = 1.0 if has_horizon else getattr(policy.agent, "discount", 1.0)
        self._discount = discount = stack.core.model.check_discount(discount)
        observation, info = env.reset(seed=seed, options=options)
        self._start = start = stack.core.fork()
        self._model = model = start.model
        if model.horizon is None:
            stages = 1 + math.ceil(math.log(_NEGLIGIBLE, max(discount, _NEGLIGIBLE)))
        else:
            stages = model.horizon - start.stage
        self._weights = discount ** np.arange(stages)
        self._least = float(model.optimal_values(start.stage, discount)[start.state])
        self._optimal, self._greedy = (
            self._walk(planner.act, start.fork(), None, start.info).cost
            for planner in (ExactDP(start, discount=discount), Greedy(start))
        )

        self._expected: float | None = None
        sees_changes = stack.observation_changers and not policy.is_planner
        # A planner may have been given the task under other rules, such as no slip.
        own = (policy.is_planner and policy.agent.counterpart(start.scenario)) or start.scenario
        self._rule = remembered(partial(policy.actions, own), model)
        with policy.episode():
            self._path = self._walk(policy.act, env, observation, info)
            if policy.depends_on_state_only and not stack.action_changers and not sees_changes:
                is_sure = model.is_deterministic
                self._expected = self._path.cost if is_sure else self._expect(self._rule)

    def result(self) -> Result:
        """The scores of what was played."""
        path, (by_stage, out_of_view) = self._path, self._break_down(expected=False)
        return Result(
            **self._compare(path.cost, self._optimal, self._greedy),
            expected_cost=self._expected,
            expected_optimal_cost=self._least,
            actions=np.array(path.actions, np.int64),
            positions=np.array(path.positions),
            regret_by_stage=np.array(by_stage),
            regret_out_of_view=out_of_view,
            lost=path.lost,
        )

    def row(self) -> dict[str, Any]:
        """The scores with luck taken out, under `COLUMNS`."""
        path, start, is_sure = self._path, self._start, self._model.is_deterministic
        by_stage, out_of_view = self._break_down(not is_sure and self._expected is not None)
        cost, optimum, greedy = path.cost, self._optimal, self._greedy
        if not is_sure:
            optimum = self._least
            greedy = self._expect(partial(Greedy(start).actions, start.scenario))
            cost = optimum + sum(by_stage) if self._expected is None else self._expected
            # Sums of the same costs in another order differ in their last digits.
            cost = optimum if math.isclose(cost, optimum, rel_tol=1e-9) else cost
        return {
            **self._compare(cost, optimum, greedy),
            "ratio_to_optimum": ratio(cost, optimum),
            "seconds": path.spent[0],
            "cpu_seconds": path.spent[1],
            "actions": path.actions,
            "positions": path.positions,
            "regret_by_stage": by_stage,
            "regret_out_of_view": out_of_view,
            "is_exact": is_sure or self._expected is not None,
            "lost": None if self._model.cost_limit is None else path.lost,
            "told_state": self._policy.is_told_state,
        }

    def _compare(self, cost: float, optimum: float, greedy: float) -> dict[str, Any]:
        unit = float(self._weights.sum() * self._model.cost_unit)
        return {
            "task_index": self._start.scenario.index,
            "cost": cost,
            "optimal_cost": optimum,
            "greedy_cost": greedy,
            "regret": cost - optimum,
            "normalized_regret": (cost - optimum) / unit,
            "ratio_to_greedy": ratio(cost, greedy),
        }

    def _expect(self, rule: Rule) -> float:
        evaluator = Evaluator(self._model, rule, self._discount)
        return float(evaluator.cost_to_go(self._start.stage, self._start.state))

    def _walk(self, act: Callable[..., Any], env: gym.Env, observation: Any, info: Any) -> _Path:
        """Play to the end. What happened is read from the core, whatever its wrappers pass on."""
        core: Any = core_of(env)
        costs, positions = [core.info["cost"]], [core.info["position"].tolist()]
        states, actions, is_lost = [], [], False
        began = ended = clocks()
        for remaining in reversed(range(len(self._weights) - 1)):
            stage, state = core.stage, core.state
            action, ended = act(observation, info), clocks()
            observation, _, terminated, truncated, info = env.step(action)
            if core.stage != stage + 1:
                raise InputError(
                    f"one action took the env from stage {stage} to {core.stage}. An agent is "
                    "scored on one action for each stage: give the env without the wrapper that "
                    "skips frames or resets it, and repeat actions inside the agent."
                )
            states.append(state)
            actions.append(core.last_action)
            positions.append(core.info["position"].tolist())
            if is_lost := core.info.get("lost", False):
                # Stage by stage, so that the charge is discounted as other costs are.
                costs += [core.model.cost_limit] * (1 + remaining)
                break
            costs.append(core.info["cost"])
            if (terminated or truncated) and remaining:
                raise InputError(
                    f"a wrapper ended the episode {remaining} steps early, so it can't be compared "
                    "with the optimum: evaluate on the env without a time limit"
                )
        cost = float(self._weights @ costs)
        return _Path(cost, states, actions, positions, is_lost, ended - began)

    def _break_down(self, expected: bool) -> tuple[list[float], float | None]:
        """What each action added to the optimal cost-to-go, and the part with the target unseen."""
        model, first, path = self._model, self._start.stage, self._path
        span = self._policy.stack.observer.source.span
        has_view = span is not None and isinstance(model, TrackingModel)
        layers: Iterable[Any] = (
            (first + step, np.array([state]), np.ones(1)) for step, state in enumerate(path.states)
        )
        if expected:
            spread = Evaluator(model, self._rule).spread(first, self._start.state)
            layers = islice(spread, len(self._weights) - 1)
        by_stage, out_of_view = [], 0.0
        for step, (stage, states, chances) in enumerate(layers):
            if expected:
                goes_on = ~model.is_lost(stage, states)
                states, chances = states[goes_on], chances[goes_on]
            actions = self._rule(stage, states) if expected else path.actions[step]
            costs = model.optimal_action_costs(stage, states, self._discount)
            added = costs[np.arange(len(states)), actions] - costs.min(axis=1)
            regrets = self._weights[step + 1] * chances * added
            by_stage.append(float(regrets.sum()))
            if has_view:
                out_of_view += float(regrets @ _chance_unseen(model, stage, states, span))
        return by_stage, out_of_view if has_view else None


def _chance_unseen(model: Any, stage: int, states: np.ndarray, span: Any) -> np.ndarray:
    """For each state, the chance that the target is outside the square of `span` regions."""
    offsets = model.target_outcomes[stage] - model.positions[states][:, np.newaxis]
    side = span * model.lattice.spacing
    is_outside = ((offsets < -side / 2) | (offsets >= side / 2)).any(axis=-1)
    return is_outside @ model.target_probabilities[stage]
