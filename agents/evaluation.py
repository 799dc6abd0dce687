"""Episodes of any agent, scored against the exact optimum and against greedy."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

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
            draws. On a live task that policy is the Bayes-optimal one, on the same flight.
        greedy_cost: the cost of the greedy policy, under the same conditions.
        regret: `cost − optimal_cost`. With chance or a live task, luck can make it negative.
        normalized_regret: the regret divided by `stages · region_size²`.
        ratio_to_greedy: `cost / greedy_cost`, the paper's "cost ratio". It is 1 when both costs are
            0.
        expected_cost: the exact expectation of `cost`. It is None unless the agent has
            `depends_on_state_only = True`, as the planners do. It is also None if a wrapper might
            change the agent's actions or, for an agent that isn't a planner, its observations,
            and on a live task.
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
    figures = _episode(as_policy(agent, env), env, seed, options, discount, with_luck=True)
    figures |= {name: np.array(each) for name, each in figures.items() if isinstance(each, list)}
    figures["lost"] = bool(figures["lost"])
    return Result(**{each.name: figures[each.name] for each in fields(Result)})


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

    The columns are most of the fields of `Result`, with lists for its arrays, and a few more that
    docs/agents.md describes. In a stochastic env or on a live task, the costs and regrets are
    expectations, so that `cost` is always `optimal_cost + regret`. They are exact where
    `expected_cost` is, and are otherwise estimated without bias from what this episode's actions
    added to the cost-to-go.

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
    rows = [_episode(policy, env, seed, start, discount, with_luck=False) for start in starts]
    return pd.DataFrame(rows, columns=COLUMNS)


def clocks() -> np.ndarray:
    """The readings of the wall clock and of this process's CPU clock, in seconds."""
    return np.array([time.perf_counter(), time.process_time()])


def _episode(
    policy: Policy, env: gym.Env, seed: Any, options: Any, discount: Any, *, with_luck: bool
) -> dict[str, Any]:
    """One episode's figures. The optimal and the greedy policy play it too, on the same draws."""
    stack, agent = policy.stack, policy.agent
    if discount is None:
        discount = 1.0 if stack.core.model.horizon else getattr(agent, "discount", 1.0)
    discount = stack.core.model.check_discount(discount)
    observation, info = env.reset(seed=seed, options=options)
    start = stack.core.fork()
    scenario, model, place = start.scenario, start.model, (start.stage, start.state)
    if model.horizon is None:
        stages = 1 + math.ceil(math.log(_NEGLIGIBLE, max(discount, _NEGLIGIBLE)))
    else:
        stages = model.horizon - start.stage
    weights = discount ** np.arange(stages)
    least = float(model.optimal_values(start.stage, discount)[start.state])
    (best, _), (nearest, greedy_choices) = (
        _walk(planner.act, start.fork(), None, start.info, weights)
        for planner in (ExactDP(start, discount=discount), Greedy(start))
    )
    optimum, greedy = best["cost"], nearest["cost"]

    sees_changes = stack.observation_changers and not policy.is_planner
    is_followed = not stack.action_changers and not sees_changes
    # One live flight gives no exact expectation over all of them.
    is_markov = policy.depends_on_state_only and is_followed and not model.is_live
    # A planner may have been given the task under other rules, such as no slip.
    own = (policy.is_planner and agent.counterpart(scenario)) or scenario
    rule = remembered(partial(policy.actions, own), model)
    with policy.episode():
        played, choices = _walk(policy.act, env, observation, info, weights)
        cost = expected = played["cost"]
        if is_markov and not model.is_deterministic:
            expected = float(Evaluator(model, rule, discount).cost_to_go(*place))
            if not with_luck:
                spread = islice(Evaluator(model, rule).spread(*place), stages - 1)
                choices = (_choose(model, rule, *layer) for layer in spread)
        by_stage, out_of_view = _break_down(model, choices, discount, stack.observer.source.span)
    if not with_luck and model.is_live:
        optimum, cost = least, least + sum(by_stage)
        greedy = least + sum(_break_down(model, greedy_choices, discount, None)[0])
    elif not with_luck and not model.is_deterministic:
        evaluator = Evaluator(model, partial(Greedy(start).actions, scenario), discount)
        optimum, greedy = least, float(evaluator.cost_to_go(*place))
        cost = expected if is_markov else least + sum(by_stage)
        # Sums of the same costs in another order differ in their last digits.
        cost = least if math.isclose(cost, least, rel_tol=1e-9) else cost
    return played | {
        "task_index": scenario.index,
        "cost": cost,
        "optimal_cost": optimum,
        "greedy_cost": greedy,
        "regret": cost - optimum,
        "normalized_regret": (cost - optimum) / float(weights.sum() * model.cost_unit),
        "ratio_to_greedy": ratio(cost, greedy),
        "ratio_to_optimum": ratio(cost, optimum),
        "expected_cost": expected if is_markov else None,
        "expected_optimal_cost": least,
        "regret_by_stage": by_stage,
        "regret_out_of_view": out_of_view,
        "is_exact": bool(is_markov) or model.is_deterministic,
        "told_state": policy.is_told_state,
    }


def _walk(
    act: Callable[..., Any], env: gym.Env, observation: Any, info: Any, weights: np.ndarray
) -> tuple[dict[str, Any], Iterable[Any]]:
    """Play to the end. What happened is read from the core, whatever its wrappers pass on."""
    core: Any = core_of(env)
    costs, positions = [core.info["cost"]], [core.info["position"].tolist()]
    actions, choices = [], []
    began = ended = clocks()
    for remaining in reversed(range(len(weights) - 1)):
        stage, state = core.stage, core.state
        action, ended = act(observation, info), clocks()
        observation, _, terminated, truncated, info = env.step(action)
        if core.stage != stage + 1:
            raise InputError(
                f"one action took the env from stage {stage} to {core.stage}. An agent is scored "
                "on one action for each stage: give the env without the wrapper that skips frames "
                "or resets it, and repeat actions inside the agent."
            )
        actions.append(core.last_action)
        choices.append((stage, np.array([state]), 1.0, np.array(actions[-1:])))
        positions.append(core.info["position"].tolist())
        if core.info.get("lost"):
            # Stage by stage, so that the charge is discounted as other costs are.
            costs += [core.model.cost_limit] * (1 + remaining)
            break
        costs.append(core.info["cost"])
        if (terminated or truncated) and remaining:
            raise InputError(
                f"a wrapper ended the episode {remaining} steps early, so it can't be compared "
                "with the optimum: evaluate on the env without a time limit"
            )
    played = dict(zip(("seconds", "cpu_seconds"), (ended - began).tolist(), strict=True))
    played |= {"cost": float(weights @ costs), "actions": actions, "positions": positions}
    return played | {"lost": core.info.get("lost")}, choices


def _choose(model: Any, rule: Rule, stage: int, states: np.ndarray, chances: np.ndarray) -> Any:
    goes_on = ~model.is_lost(stage, states)
    return stage, states[goes_on], chances[goes_on], rule(stage, states[goes_on])


def _break_down(
    model: Any, choices: Iterable[Any], discount: float, span: Any
) -> tuple[list[float], float | None]:
    """What each action added to the optimal cost-to-go, and the part with the target unseen.

    `choices` has each stage, some of its states, their chances and the action in each. `span` is
    the side, in regions, of the square that the agent sees.
    """
    has_view = span is not None and isinstance(model, TrackingModel)
    by_stage, out_of_view = [], 0.0
    for step, (stage, states, chances, actions) in enumerate(choices, 1):
        costs = model.optimal_action_costs(stage, states, discount)
        added = costs[np.arange(len(states)), actions] - costs.min(axis=1)
        regrets = discount**step * chances * added
        by_stage.append(float(regrets.sum()))
        if has_view:
            offsets = model.target_outcomes[stage] - model.positions[states][:, np.newaxis]
            reach = span * model.lattice.spacing / 2
            is_unseen = ((offsets < -reach) | (offsets >= reach)).any(axis=-1)
            out_of_view += float(regrets @ is_unseen @ model.target_probabilities[stage])
    return by_stage, out_of_view if has_view else None
