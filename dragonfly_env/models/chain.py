"""The Markov chain of a live flight, which must never change, and the model that plans on it."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from dragonfly_env.models.model import value_cache
from dragonfly_env.models.tracking import TrackingModel
from dragonfly_env.utils.errors import InputError

# The target keeps to a grid of quarter regions, within this many cells of the frame's center.
REACH = (20, 10)
_CENTER, _CELL = (640, 360), 110 / 4

_STAY_CHANCE, _GO_ON_CHANCE = 0.4, 0.6
_WIND_UP_STEPS, _SHORTEST_DART, _LONGEST_DART = 2, 3, 6
_DIRECTIONS = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]


class Motion(NamedTuple):
    """A state of the chain: the target's cell, its last step, and how often it took that step.

    A step of no cells is a hover, one of a single cell is a wind-up, and a longer one is a dart.
    """

    x: int = 0
    y: int = 0
    dx: int = 0
    dy: int = 0
    repeats: int = 0

    @property
    def position(self) -> tuple[int, int]:
        """The target's place in the frame, in whole pixels."""
        return int(_CENTER[0] + _CELL * self.x + 0.5), int(_CENTER[1] + _CELL * self.y + 0.5)

    def successors(self) -> dict["Motion", float]:
        """The states that may come next, with their probabilities. No two share a cell."""
        x, y, dx, dy, repeats = self
        hover, onward = Motion(x, y), Motion(x + dx, y + dy, dx, dy, repeats + 1)
        if not repeats:
            ways = [way for way in _DIRECTIONS if _darts(x, y, *way, _WIND_UP_STEPS)]
            chance = (1 - _STAY_CHANCE) / len(ways)
            return {hover: _STAY_CHANCE} | {Motion(x + i, y + j, i, j, 1): chance for i, j in ways}
        is_winding_up = max(abs(dx), abs(dy)) == 1
        if repeats < (_WIND_UP_STEPS if is_winding_up else _SHORTEST_DART):
            return {onward: 1.0}
        if is_winding_up:
            darts = _darts(x, y, dx, dy)
            return {Motion(x + i, y + j, i, j, 1): 1 / len(darts) for i, j in darts}
        if repeats < _LONGEST_DART and _fits(onward.x, onward.y):
            return {onward: _GO_ON_CHANCE, hover: 1 - _GO_ON_CHANCE}
        return {hover: 1.0}


def _fits(x: int, y: int) -> bool:
    return abs(x) <= REACH[0] and abs(y) <= REACH[1]


def _darts(x: int, y: int, dx: int, dy: int, wind_up: int = 0) -> list[tuple[int, int]]:
    """The steps of the darts that fit, after `wind_up` more cells in the direction `(dx, dy)`."""
    x, y = x + wind_up * dx, y + wind_up * dy
    steps = [(i * dx, j * dy) for i, j in ([(3, 3), (4, 2), (2, 4)] if dx and dy else [(4, 4)])]
    return [(i, j) for i, j in steps if _fits(x + _SHORTEST_DART * i, y + _SHORTEST_DART * j)]


def fly(start: Motion, chances: Iterable[float]) -> np.ndarray:
    """The positions from `start` on, with a step for each of `chances`, uniform on [0, 1)."""
    motions = [start]
    for chance in chances:
        for following, share in motions[-1].successors().items():  # noqa: B007
            if (chance := chance - share) < 0:
                break
        motions.append(following)
    return np.array([motion.position for motion in motions])


class Chain:
    """Every state that a flight from the center can reach, numbered from that start.

    Attributes:
        positions: `(states, 2)`, in pixels.
        moves: the sparse matrix of transition probabilities.
    """

    def __init__(self) -> None:
        from scipy.sparse import csr_array

        motions, numbers = [Motion()], {Motion(): 0}
        chances, columns, row_ends = [], [], [0]
        for motion in motions:  # The list grows until no new state is found.
            for following, chance in motion.successors().items():
                if numbers.setdefault(following, len(motions)) == len(motions):
                    motions.append(following)
                chances.append(chance)
                columns.append(numbers[following])
            row_ends.append(len(columns))
        self.positions = np.array([motion.position for motion in motions])
        self.moves: Any = csr_array((chances, columns, row_ends))

    def states_of(self, flight: np.ndarray) -> list[int]:
        """The state at each stage of `flight`, which its positions up to there tell."""
        states, choices = [], np.array([0])
        for stage, position in enumerate(flight):
            if not len(found := choices[(self.positions[choices] == position).all(axis=1)]):
                raise InputError(f"no live flight goes to {position.tolist()} at stage {stage}")
            states.append(state := int(found[0]))
            choices = self.moves.indices[slice(*self.moves.indptr[state : state + 2])]
        return states


chain = cache(Chain)
"""The one `Chain`, which is built at the first call."""


class LiveModel(TrackingModel):
    """A `TrackingModel` of one flight from the chain, whose optimal values don't use its future.

    `cost` and `is_lost` are those of the flight that is played. All values are expectations
    over the ways in which it may go on. Below, *motions* are the numbers of the chain's states, and
    tables of values are `(motions, the tracker's states)`.
    """

    is_live = True

    @cached_property
    def motions(self) -> list[int]:
        """The chain's state at each stage of this flight."""
        return chain().states_of(self.target_outcomes[:, 0])

    def is_standard(self) -> bool:
        return True

    def values_ahead(self, stage: int, discount: float = 1.0) -> np.ndarray:
        return self.chain_values(discount)[stage, self.motions[stage]]

    def lookahead_costs(self, stage: int, states: np.ndarray, depth: int) -> np.ndarray:
        """The least expected cost of the next `depth` stages, after each action in `states`."""
        [values] = self._plan(stage, np.array([self.motions[stage]]), depth, 1.0)
        return self.expect(states, values[self.successors[states]])

    def rollout_costs(self, stage: int, states: np.ndarray, depth: int) -> np.ndarray:
        """The expected cost-to-go after each action, if a lookahead of `depth` then takes over."""
        values = self.chain_values(1.0, depth)[stage, self.motions[stage]]
        return self.expect(states, values[self.successors[states]])

    def chain_values(self, discount: float = 1.0, depth: int | None = None) -> np.ndarray:
        """`values_ahead` for every stage and motion. One table serves all tasks with these rules.

        With `depth`, they are the values of the policy that plans only that many stages ahead.
        """
        key = self.lattice, self.horizon, self.rules, discount, depth
        if (table := value_cache.get(key)) is not None:
            return table
        motions = np.arange(len(chain().positions))
        table = np.zeros((len(self.target_outcomes), len(motions), self.n_states))
        for stage in reversed(range(1, len(table))):
            plan = None if depth is None else self._plan(stage, motions, depth, discount)
            values = self._cost_to_go(stage, motions, table[stage], discount, plan)
            table[stage - 1] = chain().moves @ values
        return value_cache.put(key, table)

    def _backward_induction(self, values: np.ndarray, discount: float) -> None:
        for stage in range(len(values)):
            values[stage] = self.backup(stage, self.values_ahead(stage, discount), discount)

    def _plan(self, stage: int, motions: np.ndarray, depth: int, discount: float) -> np.ndarray:
        """The least expected cost of the `depth` stages that follow `stage`."""
        if not depth or self.is_last(stage):
            return np.zeros((len(motions), self.n_states))
        moves = chain().moves[motions]
        following = np.unique(moves.indices)
        ahead = self._plan(stage + 1, following, depth - 1, discount)
        return moves[:, following] @ self._cost_to_go(stage + 1, following, ahead, discount)

    def _cost_to_go(
        self, stage: int, motions: np.ndarray, ahead: np.ndarray, discount: float, plan: Any = None
    ) -> np.ndarray:
        """The Bellman backup. With `plan`, the action is the best one by those values instead."""
        states, targets = np.arange(self.n_states), chain().positions[motions]
        costs = self.distance(*(self.positions.T[:, np.newaxis] - targets.T[..., np.newaxis]))
        action_costs = self.expect(states, ahead[:, self.successors])
        if plan is None:
            return self.accumulate(stage, costs, action_costs.min(axis=-1), discount)
        actions = self.best_actions(self.expect(states, plan[:, self.successors]))
        after = np.take_along_axis(action_costs, actions[..., np.newaxis], axis=-1)[..., 0]
        return self.accumulate(stage, costs, after, discount)
