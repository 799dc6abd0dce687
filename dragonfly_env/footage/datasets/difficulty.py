"""How well simple planners do on an episode, which tells whether it makes a good task.

Every cost here is a whole number, so the verdict is the same on any machine.
"""

from dataclasses import dataclass

import numpy as np

from dragonfly_env.models import Lattice, TrackingModel

PREVIEW = 5
"""The number of stages ahead that the standard observations show."""

# A scene shows four regions to each side, so a target within three is well inside it.
_FARTHEST = 3


@dataclass(frozen=True)
class Difficulty:
    """The total costs of three planners on one episode.

    Attributes:
        optimal: the cost of exact dynamic programming.
        lookahead: the cost of planning `PREVIEW` stages ahead.
        greedy: the cost of planning one stage ahead.
        farthest: the most regions, along x or y, between the lookahead planner and the target.
    """

    optimal: float
    lookahead: float
    greedy: float
    farthest: float

    @property
    def can_be_followed(self) -> bool:
        """Whether the lookahead planner is within 10% of the optimum, with the target in view."""
        return 10 * self.lookahead <= 11 * self.optimal and self.farthest <= _FARTHEST

    @property
    def planning_matters(self) -> bool:
        """Whether greedy play costs over 20% more than the optimum."""
        return 5 * self.greedy > 6 * self.optimal


def measure(targets: np.ndarray, region_size: int, width: int, height: int) -> Difficulty:
    """The difficulty of following `targets`, `(stages, 2)` whole pixels, in frames of this size."""
    lattice = Lattice.through(targets[0], region_size=region_size, width=width, height=height)
    model = TrackingModel(_around(lattice, targets), targets)
    offsets = model.positions - targets[:, np.newaxis]
    costs = model.distance(offsets[..., 0], offsets[..., 1])
    # The actions are in the order of ties, so `argmin` breaks them as every planner does.
    successors = model.successors[:, model.tie_order, 0].T

    def play(values: np.ndarray) -> tuple[np.ndarray, list[int]]:
        states = [model.start]
        for next_values in values[1:]:
            choices = successors[:, states[-1]]
            states.append(choices[next_values[choices].argmin()])
        return np.arange(len(states)), states

    # After each round, `ahead[k]` is the least cost of one more stage from stage k on.
    ahead = costs.copy()
    for _ in range(PREVIEW - 1):
        ahead[:-1] = costs[:-1] + ahead[1:, successors].min(axis=1)
    optimal = costs[-1]
    for stage_costs in costs[-2::-1]:
        optimal = stage_costs + optimal[successors].min(axis=0)
    path = play(ahead)
    return Difficulty(
        optimal=float(optimal[model.start]),
        lookahead=float(costs[path].sum()),
        greedy=float(costs[play(costs)].sum()),
        farthest=float(np.abs(offsets[path]).max() / region_size),
    )


def _around(lattice: Lattice, targets: np.ndarray) -> Lattice:
    """The part of `lattice` that encloses the targets. No planner gains by leaving it."""
    points = np.vstack([targets, lattice.start]) - lattice.origin
    last = (lattice.columns - 1, lattice.rows - 1)
    low = np.clip(points.min(axis=0) // lattice.spacing, 0, last)
    high = np.clip(-(-points.max(axis=0) // lattice.spacing), 0, last)
    x, y = (lattice.origin + low * lattice.spacing).tolist()
    columns, rows = (high - low + 1).tolist()
    return Lattice(lattice.start, lattice.spacing, (x, y), columns, rows)
