"""One episode of any agent, scored against the exact optimum and against greedy."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from agents.breakdown import Breakdown, Decisions, break_down
from agents.exact_dp import ExactDP
from agents.greedy import Greedy
from agents.policy import adapt
from agents.simulation import Policy, _distributions, expected_cost
from dragonfly_env import InputError
from dragonfly_env.envs import core_of
from dragonfly_env.envs.stack import stack_of
from dragonfly_env.suite import ratio

# With no horizon, an episode is cut where the discount has fallen to this.
_NEGLIGIBLE = 1e-12
_CERTAIN = np.ones(1)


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
    regret_by_stage: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)
    regret_out_of_view: float | None = None
    lost: bool = False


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
    return _Episode(agent, env, seed, task_index, options, discount).result


class _Played(NamedTuple):
    cost: float
    actions: np.ndarray
    positions: np.ndarray
    decisions: list[Decisions]
    lost: bool
    spent: np.ndarray


class _Episode:
    """Plays the episode that `evaluate` describes, and keeps what exact expectations need.

    Attributes:
        spent: the seconds and the CPU seconds from the agent's first action to its last.
    """

    def __init__(
        self,
        agent: Any,
        env: gym.Env,
        seed: int | None,
        task_index: int | None,
        options: dict[str, Any] | None,
        discount: float | None,
    ) -> None:
        adapter, stack = adapt(agent), stack_of(env)
        core = stack.core
        if discount is None:
            discount = adapter.discount if core.model.horizon is None else 1.0
        self._discount = discount = core.model.check_discount(discount)
        if task_index is not None:
            options = {**(options or {}), "task_index": task_index}
        observation, info = env.reset(seed=seed, options=options)

        self._start = start = core.fork()
        self._span = stack.observer.source.span
        scenario, model = start.scenario, start.model
        if model.horizon is None:
            stages = 1 + math.ceil(math.log(_NEGLIGIBLE, max(discount, _NEGLIGIBLE)))
        else:
            stages = model.horizon - start.stage
        self._weights = weights = discount ** np.arange(stages)
        self.regret_unit = float(weights.sum() * model.cost_unit)
        self.is_deterministic = model.is_deterministic

        optimal, greedy = (
            _play(planner.act, start.fork(), None, info, weights).cost
            for planner in (ExactDP(start, discount=discount), Greedy(start))
        )
        # A planner may have been given the task under other rules, such as no slip.
        own = adapter.own_form(scenario) or scenario
        self._policy, expected = None, None
        sees_changes = adapter.reads_observations and stack.observation_changers
        with adapter.episode():
            played = _play(adapter.act, env, observation, info, weights)
            if adapter.depends_on_state_only and not stack.action_changers and not sees_changes:
                self._policy = Policy(adapter.agent, env, own)
                expected = played.cost if model.is_deterministic else self._expect(self._policy)
        self.spent = played.spent
        breakdown = break_down(scenario, played.decisions, discount, self._span)
        self.result = Result(
            cost=played.cost,
            optimal_cost=optimal,
            greedy_cost=greedy,
            regret=played.cost - optimal,
            normalized_regret=(played.cost - optimal) / self.regret_unit,
            ratio_to_greedy=ratio(played.cost, greedy),
            expected_cost=expected,
            expected_optimal_cost=float(model.optimal_values(start.stage, discount)[start.state]),
            task_index=scenario.index,
            actions=played.actions,
            positions=played.positions,
            regret_by_stage=breakdown.by_stage,
            regret_out_of_view=breakdown.out_of_view,
            lost=played.lost,
        )

    def expected_greedy_cost(self) -> float:
        """The mean of greedy's cost over all draws."""
        start = self._start
        return self._expect(Policy(Greedy(start), start, start.scenario))

    def expected_breakdown(self) -> Breakdown:
        """The mean of the regret by stage, or this episode's where the mean can't be computed."""
        start, policy = self._start, self._policy
        if policy is None:
            return Breakdown(self.result.regret_by_stage, self.result.regret_out_of_view)
        spread = _distributions(policy, start.scenario, start.stage, start.state)
        decisions = (
            (stage, states, policy.actions(stage, states), chances)
            for stage, states, chances in islice(spread, len(self._weights) - 1)
        )
        return break_down(start.scenario, decisions, self._discount, self._span)

    def _expect(self, policy: Policy) -> float:
        start = self._start
        return expected_cost(policy, start.scenario, start.stage, start.state, self._weights)


def _play(
    act: Callable[..., Any],
    env: gym.Env,
    observation: Any,
    info: dict[str, Any],
    weights: np.ndarray,
) -> _Played:
    core = core_of(env)
    costs, positions, actions, decisions = [info["cost"]], [info["position"].copy()], [], []
    began = ended = _now()
    for remaining in reversed(range(len(weights) - 1)):
        stage, state = core.stage, core.state
        actions.append(act(observation, info))
        ended = _now()
        observation, _, terminated, truncated, info = env.step(actions[-1])
        # A wrapper may have passed on another action than the agent's.
        decisions.append((stage, np.array([state]), np.array([core.last_action]), _CERTAIN))
        positions.append(info["position"].copy())
        if core._is_lost:
            # Stage by stage, so that the charge is discounted as other costs are.
            costs += [core.model.cost_limit] * (1 + remaining)
            break
        costs.append(info["cost"])
        if (terminated or truncated) and remaining:
            raise InputError(
                f"a wrapper ended the episode {remaining} steps early, so it can't be compared "
                "with the optimum: evaluate on the env without a time limit"
            )
    cost = float(weights @ costs)
    path = np.array(actions, np.int64), np.array(positions)
    return _Played(cost, *path, decisions, core._is_lost, ended - began)


def _now() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])
