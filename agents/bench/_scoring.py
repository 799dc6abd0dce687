"""An agent's score on one task, as a record holds it."""

from typing import Any

import gymnasium as gym
import numpy as np

from agents import Agent
from agents.bench.records import Measures
from agents.evaluation import _Episode, _ratio
from dragonfly_env.envs import core_of

_STANDARD_REFERENCES: dict[int, tuple[float, float]] = {}


class Score:
    """Plays a task from its start. In a stochastic env, the costs are expected costs.

    They are exact for an agent that depends on the state only. For any other, the regret is this
    episode's sum of `regret_by_stage`, which is an unbiased estimate.

    Args:
        is_standard: the env has the suite's rules, so the optimal cost and greedy's depend on the
            task alone. They are then played once in a process, and not once in each run.
    """

    def __init__(
        self,
        agent: Agent,
        env: gym.Env,
        task_index: int,
        seed: int,
        discount: float | None,
        *,
        is_standard: bool = False,
    ) -> None:
        options = {"random_start": False}
        key = core_of(env).scenario_at(task_index).key
        known = _STANDARD_REFERENCES.get(key) if is_standard else None
        self._episode = episode = _Episode(agent, env, seed, task_index, options, discount, known)
        result = episode.result
        if is_standard:
            _STANDARD_REFERENCES[key] = result.optimal_cost, result.greedy_cost
        self._is_exact = episode.is_deterministic or result.expected_cost is not None
        if episode.is_deterministic:
            self._costs = result.cost, result.optimal_cost, result.greedy_cost
            return
        optimum, cost = result.expected_optimal_cost, result.expected_cost
        if cost is None:
            cost = optimum + float(result.regret_by_stage.sum())
        # Sums of the same costs in another order differ in their last digits.
        cost = optimum if np.isclose(cost, optimum, rtol=1e-9, atol=0) else cost
        self._costs = cost, optimum, episode.expected_greedy_cost()

    def point(self, steps: int, spent: np.ndarray) -> Measures:
        """A point of a learning curve, after `steps` env steps and `[seconds, CPU seconds]`."""
        cost, optimum, greedy = self._costs
        return {
            "cost": cost,
            "regret": cost - optimum,
            "normalized_regret": (cost - optimum) / self._episode.regret_unit,
            "ratio_to_greedy": _ratio(cost, greedy),
            "ratio_to_optimum": _ratio(cost, optimum),
            "steps": steps,
            "seconds": round(float(spent[0]), 5),
            "cpu_seconds": round(float(spent[1]), 5),
        }

    def details(self) -> dict[str, Any]:
        """What a final score holds beyond its point."""
        episode, result = self._episode, self._episode.result
        by_stage, out_of_view = result.regret_by_stage, result.regret_out_of_view
        if not episode.is_deterministic:
            expected = episode.expected_breakdown()
            by_stage, out_of_view = expected.by_stage, expected.out_of_view
        return {
            "optimal_cost": self._costs[1],
            "greedy_cost": self._costs[2],
            "positions": result.positions.tolist(),
            "regret_by_stage": by_stage.tolist(),
            "regret_out_of_view": out_of_view,
            "is_exact": self._is_exact,
        }
