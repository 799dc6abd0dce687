"""The paper's tracking problem, equations 1 to 3, as a model."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from dragonfly_env.models.model import Model
from dragonfly_env.utils.errors import InputError, one_of, real_number


class Action(IntEnum):
    """The five actions, which are the paper's controls (equation 2). A move is one region long."""

    LEFT = 0
    RIGHT = 1
    UP = 2
    DOWN = 3
    STAY = 4


CONTROLS = ((-1, 0), (1, 0), (0, -1), (0, 1), (0, 0))
"""Each `Action`'s move `(dx, dy)`, in regions."""

_POWERS = {"squared": 2, "absolute": 1}
_METHODS = ("cost", "distance", "backup", "expect")
_MAX_LOSE_AT = 1e6
MAX_POINTS = 2_000_000

# The standard observations show this many stages ahead.
_PREVIEW = 5
# A scene shows four regions to each side, so a target within three is well inside it.
_FARTHEST = 3

# Below this many values, NumPy is done long before Numba has loaded.
_WORTH_COMPILING = 20_000


@dataclass(frozen=True)
class Lattice:
    """The grid of positions that the tracker can take.

    These are the start plus all multiples of `spacing` whose region lies inside the frame. They are
    numbered in row order, and those numbers are the tracking model's states.
    """

    start: tuple[int, int]
    spacing: int
    origin: tuple[int, int]
    columns: int
    rows: int

    @classmethod
    def through(cls, point: Any, *, region_size: int, width: int, height: int) -> "Lattice":
        """Make the lattice whose start is nearest to `point`, with its region in the frame."""
        if region_size > min(width, height):
            raise InputError(
                f"region_size {region_size} is larger than the {width}×{height} frame. "
                f"Give at most {min(width, height)}."
            )
        lowest = region_size // 2
        highest = np.array([width, height]) - region_size + lowest
        start = np.clip(point, lowest, highest).astype(np.int64)
        origin = lowest + (start - lowest) % region_size
        columns, rows = ((highest - origin) // region_size + 1).tolist()
        if columns * rows > MAX_POINTS:
            raise InputError(
                f"region_size {region_size} gives {columns * rows:,} lattice points, and the "
                f"limit is {MAX_POINTS:,}. Give a larger region_size."
            )
        return cls(tuple(start.tolist()), region_size, tuple(origin.tolist()), columns, rows)

    def __len__(self) -> int:
        return self.columns * self.rows

    @property
    def xs(self) -> np.ndarray:
        """Each column's x."""
        return self.origin[0] + self.spacing * np.arange(self.columns)

    @property
    def ys(self) -> np.ndarray:
        """Each row's y."""
        return self.origin[1] + self.spacing * np.arange(self.rows)

    @property
    def positions(self) -> np.ndarray:
        """Each point's `(x, y)`."""
        return np.column_stack([np.tile(self.xs, self.rows), np.repeat(self.ys, self.columns)])

    def state_at(self, position: Any) -> int:
        """The number of the point at `position`."""
        point = np.asarray(position)
        if point.shape == (2,) and point.dtype.kind in "iuf":
            columns, rows = np.flatnonzero(self.xs == point[0]), np.flatnonzero(self.ys == point[1])
            if len(columns) and len(rows):
                return int(rows[0] * self.columns + columns[0])
        raise InputError(
            f"position {position!r} is not on the lattice: x runs from {self.xs[0]} to "
            f"{self.xs[-1]} and y from {self.ys[0]} to {self.ys[-1]}, in steps of {self.spacing}"
        )


class TrackingModel(Model):
    """The MDP of a tracker on a lattice, whose cost at each stage is its distance from a target.

    Args:
        lattice: the positions that the tracker can take.
        targets: `(stages, 2)`, or `(stages, outcomes, 2)` for a random target.
        target_probabilities: `(stages, outcomes)`, for a random target.
        controls: each action's move `(dx, dy)`, in regions.
        distance: `"squared"` for `dx² + dy²`, or `"absolute"` for `|dx| + |dy|`.
        slip: the probability that an action fails, and the tracker stays where it is.
        lose_at: the target is lost when it is more than this many regions from the tracker. The
            cost of that distance is the model's `cost_limit`.
    """

    def __init__(
        self,
        lattice: Lattice,
        targets: np.ndarray,
        target_probabilities: np.ndarray | None = None,
        *,
        controls: Any = CONTROLS,
        distance: str = "squared",
        slip: float = 0.0,
        lose_at: float | None = None,
    ) -> None:
        self.lattice = lattice
        self.positions = lattice.positions
        self.controls = _check_controls(controls)
        self.power = _POWERS[one_of("distance", distance, _POWERS)]
        self.slip = real_number("slip", slip, 0, 1)
        self.target_outcomes = np.reshape(targets, (len(targets), -1, 2))
        self.target_probabilities = (
            np.ones((len(targets), 1)) if target_probabilities is None else target_probabilities
        )
        self.lose_at, cost_limit = lose_at, None
        if lose_at is not None:
            self.lose_at = real_number("lose_at", lose_at, 0, _MAX_LOSE_AT, above_minimum=True)
            cost_limit = float(self.distance(self.lose_at * lattice.spacing, 0))
            if self.target_outcomes.shape[1] > 1:
                raise InputError(
                    "lose_at needs a known target. Whether a random target is lost depends on its "
                    "draw, which the model's states don't hold. Give one or the other."
                )

        states = np.arange(len(lattice))[:, np.newaxis]
        columns = states % lattice.columns + self.controls[:, 0]
        rows = states // lattice.columns + self.controls[:, 1]
        is_inside = (columns >= 0) & (columns < lattice.columns)
        is_inside &= (rows >= 0) & (rows < lattice.rows)
        moved = np.where(is_inside, rows * lattice.columns + columns, states)
        outcomes = [moved, np.broadcast_to(states, moved.shape)] if slip else [moved]
        is_move = self.controls.any(axis=1)
        self._can_stay = not is_move.all()
        super().__init__(
            successors=np.stack(outcomes, axis=-1),
            probabilities=[1 - self.slip, self.slip] if slip else [1.0],
            action_masks=is_inside,
            tie_order=np.argsort(is_move, kind="stable").tolist(),
            horizon=len(targets),
            start=lattice.state_at(lattice.start),
            cost_unit=float(lattice.spacing**self.power),
            cost_limit=cost_limit,
        )
        self.is_deterministic &= self.target_outcomes.shape[1] == 1

    @property
    def rules(self) -> str:
        """The options, as text. Saved agents hold it, so a later option adds nothing by default."""
        rules = f"controls={self.controls.tolist()} power={self.power} slip={self.slip}"
        return rules if self.lose_at is None else f"{rules} lose_at={self.lose_at}"

    def distance(self, dx: Any, dy: Any) -> Any:
        """The cost of being `(dx, dy)` from the target, for numbers or arrays."""
        return dx * dx + dy * dy if self.power == 2 else abs(dx) + abs(dy)

    def cost(self, stage: int, states: Any) -> np.ndarray:
        offsets = self.positions.take(states, 0)[..., np.newaxis, :] - self.target_outcomes[stage]
        return self.distance(offsets[..., 0], offsets[..., 1]) @ self.target_probabilities[stage]

    def is_standard(self) -> bool:
        """Whether the compiled stencil and the vector env's tables, which call no method, apply.

        A subclass may have changed the costs, the successors or the backup.
        """
        return type(self) is TrackingModel and vars(self).keys().isdisjoint(_METHODS)

    def _backward_induction(self, values: np.ndarray, discount: float) -> None:
        suits_stencil = self._can_stay and self.cost_limit is None and self.is_standard()
        if values.size < _WORTH_COMPILING or not suits_stencil:
            super()._backward_induction(values, discount)
            return
        from dragonfly_env.models.stencil import backward_induction

        lattice = self.lattice
        fits = (np.abs(self.controls) < (lattice.columns, lattice.rows)).all(axis=1)
        backward_induction(
            values.reshape(-1, lattice.rows, lattice.columns),
            lattice.xs.astype(float),
            lattice.ys.astype(float),
            self.target_outcomes.astype(float),
            self.target_probabilities.astype(float),
            self.controls[fits & self.controls.any(axis=1)],
            self.power == 2,
            self.slip,
            float(discount),
        )


class Difficulty:
    """What three planners make of one episode, whose `targets` are `(stages, 2)` whole pixels.

    Attributes:
        optimal: the total cost of exact dynamic programming.
        greedy: the total cost of planning one stage ahead.
    """

    def __init__(self, lattice: Lattice, targets: np.ndarray) -> None:
        self._model = model = TrackingModel(lattice, targets)
        # Every built-in task pays for this when it is made, so all costs come from one call.
        self._offsets = offsets = model.positions - targets[:, np.newaxis]
        self._costs = costs = model.distance(offsets[..., 0], offsets[..., 1])
        # The actions are in the order of ties, so `argmin` breaks them as every planner does.
        self._successors = model.successors[:, model.tie_order, 0].T.copy()
        values = costs[-1]
        for stage_costs in costs[-2::-1]:
            values = stage_costs + np.minimum.reduce(values[self._successors])
        self.optimal = float(values[model.start])
        self.greedy = float(costs[self._play(costs)].sum())

    @property
    def can_be_followed(self) -> bool:
        """Whether the lookahead planner is within 10% of the optimum, with the target in view."""
        cost, farthest = self.lookahead()
        return 10 * cost <= 11 * self.optimal and farthest <= _FARTHEST

    def lookahead(self) -> tuple[float, float]:
        """The cost of planning five stages ahead, and its most regions from the target, x or y."""
        # After each round, `ahead[k]` is the least cost of one more stage from stage k on.
        ahead = self._costs.copy()
        for _ in range(_PREVIEW - 1):
            ahead[:-1] = self._costs[:-1] + ahead[1:, self._successors].min(axis=1)
        path = self._play(ahead)
        farthest = np.abs(self._offsets[path]).max() / self._model.lattice.spacing
        return float(self._costs[path].sum()), float(farthest)

    def _play(self, values: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """The stages and the states of the policy that always moves to the least of `values`."""
        states = [self._model.start]
        for next_values in values[1:]:
            choices = self._successors[:, states[-1]]
            states.append(choices[next_values[choices].argmin()])
        return np.arange(len(states)), states


def _check_controls(controls: Any) -> np.ndarray:
    try:
        moves = np.array(controls)
    except ValueError:
        moves = np.empty(0)
    if moves.ndim != 2 or moves.shape[1] != 2 or not len(moves) or moves.dtype.kind != "i":
        raise InputError(f"controls must be pairs (dx, dy) of whole regions, not {controls!r}")
    return moves.astype(np.int64)
