"""Exact dynamic programming, which gives the ground-truth values."""

from collections.abc import Sequence

import numpy as np

from agents.planner import ValuePlanner, scenarios_at
from dragonfly_env.scenario import Scenario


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
