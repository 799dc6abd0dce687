"""Exact planning over the few stages that an agent with a preview can see."""

import gymnasium as gym
import numpy as np

from agents.planner import Planner
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import whole_number


class Lookahead(Planner):
    """Minimizes the cost of the next `depth` stages, and plans again at each step.

    It knows what an observation with `preview=depth` shows, so it is the baseline for a learner
    on a task that it has never seen. Depth 1 is greedy.
    """

    def __init__(self, env: gym.Env, *, depth: int) -> None:
        super().__init__(env)
        self.depth = whole_number("depth", depth, 1)

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        model = scenario.model
        depth = self.depth if model.horizon is None else min(self.depth, model.horizon - 1 - stage)
        layers = [states]
        for _ in range(depth):
            layers.append(np.unique(model.successors[layers[-1]]))

        action_costs = np.zeros((len(layers[-1]), 1))
        for ahead in range(depth, 0, -1):
            later, earlier = layers[ahead], layers[ahead - 1]
            costs = self._cost(scenario, stage, ahead, later)
            values = model.accumulate(stage + ahead, costs, action_costs.min(axis=1))
            successors = np.searchsorted(later, model.successors[earlier])
            action_costs = model.expect(earlier, values[successors])
        return action_costs

    def _cost(self, scenario: Scenario, stage: int, ahead: int, states: np.ndarray) -> np.ndarray:
        """What it expects, at `stage`, that `states` will cost `ahead` stages later."""
        return scenario.model.cost(stage + ahead, states)
