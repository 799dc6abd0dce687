"""Plays any agent on tasks, and gives the episodes from which every score is made."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from agents.evaluation import _Episode
from agents.policy import adapt
from dragonfly_env.envs import core_of
from dragonfly_env.suite import ratio

Measures = dict[str, Any]
"""The figures of one episode, as plain data."""


def play(
    agent: Any,
    env: gym.Env,
    task_indices: Iterable[int] | None = None,
    *,
    seed: int = 0,
    discount: float | None = None,
) -> Iterator[Measures]:
    """Play each of the env's tasks once from its start, or only those with these indices.

    `agent` is anything that `evaluate` takes. In a stochastic env the costs are expected costs,
    which are exact for an agent that depends on the state only. For any other agent the regret is
    this episode's sum of `regret_by_stage`, which is an unbiased estimate. `lost` is None
    under rules by which the target can't be lost.
    """
    adapter, core = adapt(agent), core_of(env)
    for index in range(len(core.scenarios)) if task_indices is None else task_indices:
        episode = _Episode(adapter, env, seed, index, {"random_start": False}, discount)
        can_lose = core.model.cost_limit is not None
        yield {**_measures(episode), "lost": episode.result.lost if can_lose else None}


def _measures(episode: _Episode) -> Measures:
    result = episode.result
    cost, optimum, greedy = result.cost, result.optimal_cost, result.greedy_cost
    by_stage, out_of_view = result.regret_by_stage, result.regret_out_of_view
    if not episode.is_deterministic:
        optimum, greedy = result.expected_optimal_cost, episode.expected_greedy_cost()
        cost = optimum + float(by_stage.sum())
        cost = cost if result.expected_cost is None else result.expected_cost
        # Sums of the same costs in another order differ in their last digits.
        cost = optimum if np.isclose(cost, optimum, rtol=1e-9, atol=0) else cost
        expected = episode.expected_breakdown()
        by_stage, out_of_view = expected.by_stage, expected.out_of_view
    return {
        "cost": cost,
        "optimal_cost": optimum,
        "greedy_cost": greedy,
        "regret": cost - optimum,
        "normalized_regret": (cost - optimum) / episode.regret_unit,
        "ratio_to_greedy": ratio(cost, greedy),
        "ratio_to_optimum": ratio(cost, optimum),
        "seconds": float(episode.spent[0]),
        "cpu_seconds": float(episode.spent[1]),
        "actions": result.actions.tolist(),
        "positions": result.positions.tolist(),
        "regret_by_stage": by_stage.tolist(),
        "regret_out_of_view": out_of_view,
        "is_exact": episode.is_deterministic or result.expected_cost is not None,
    }
