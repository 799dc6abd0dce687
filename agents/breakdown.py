"""Where an episode's regret came from: at which stages, and whether the target was in view."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dragonfly_env.models import TrackingModel
from dragonfly_env.scenario import Scenario

Decisions = tuple[int, np.ndarray, np.ndarray, np.ndarray]
"""A stage, some of its states, the action taken in each, and each state's chance."""


@dataclass(frozen=True)
class Breakdown:
    """The regret of each decision, and the part of their sum with the target out of view."""

    by_stage: np.ndarray
    out_of_view: float | None


def break_down(
    scenario: Scenario, decisions: Iterable[Decisions], discount: float, span: float | None
) -> Breakdown:
    """A decision's regret is what its action adds to the optimal cost-to-go.

    Args:
        span: the side, in regions, of the square that the agent sees around the tracker.
    """
    model = scenario.model
    by_stage, out_of_view = [], 0.0
    for step, (stage, states, actions, chances) in enumerate(decisions, 1):
        costs = model.optimal_action_costs(stage, states, discount)
        added = costs[np.arange(len(states)), actions] - costs.min(axis=1)
        regrets = discount**step * chances * added
        by_stage.append(regrets.sum())
        if span is not None and isinstance(model, TrackingModel):
            out_of_view += regrets @ _chance_unseen(model, stage, states, span)
    has_view = span is not None and isinstance(model, TrackingModel)
    return Breakdown(np.array(by_stage), float(out_of_view) if has_view else None)


def _chance_unseen(model: TrackingModel, stage: int, states: np.ndarray, span: float) -> np.ndarray:
    """For each state, the chance that the target's position is outside the square around it."""
    offsets = model.target_outcomes[stage] - model.positions[states][:, np.newaxis]
    side = span * model.lattice.spacing
    is_outside = ((offsets < -side / 2) | (offsets >= side / 2)).any(axis=-1)
    return is_outside @ model.target_probabilities[stage]
