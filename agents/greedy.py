"""The greedy baseline, which doesn't plan."""

import numpy as np

from agents.planner import Planner
from dragonfly_env.models import LiveModel
from dragonfly_env.scenario import Scenario


class Greedy(Planner):
    """Takes the action that makes the next stage cheapest in expectation, and looks no further."""

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        model = scenario.model
        if isinstance(model, LiveModel):
            return model.lookahead_costs(stage, states, 1)
        costs = model.cost(stage + 1, model.successors[states])
        return model.expect(states, model.accumulate(stage + 1, costs))
