"""A target that follows a Markov chain of its own, as in Loxley's benchmark (arXiv:2412.08893)."""

from typing import Any

import numpy as np

from dragonfly_env.models.model import Model
from dragonfly_env.utils.errors import InputError, one_of, real_number, whole_number

MAX_SIZE = 300
MOVES = {"R": (0, 1), "S": (0, 0), "D": (1, 1)}
CONTROLS = ((1, 0), (0, 1), (0, 0))


class ChaseModel(Model):
    """The state is the offset `d = tracker − target` and the target's last move.

    After R comes R with probability `p`, else S. After S comes D, and after D comes R. The next
    offset is `d + u − b′` for the control `u` and the target's next move `b′`, with each
    coordinate clamped to `±(size − 1)`. A stage costs `|d|²`.
    """

    def __init__(self, *, size: int, p: float, horizon: int | None) -> None:
        self.size = whole_number("size", size, 2, MAX_SIZE)
        self.p = real_number("p", p, 0, 1)
        side = 2 * self.size - 1
        self.last_moves, *coordinates = np.unravel_index(np.arange(3 * side**2), (3, side, side))
        self.offsets = np.column_stack(coordinates) - (self.size - 1)
        self._costs = (self.offsets**2).sum(axis=1).astype(float)

        r, s, d = range(3)
        next_moves = np.array([[r, s], [d, d], [r, r]])[self.last_moves, np.newaxis]
        chances = np.array([[self.p, 1 - self.p], [1, 0], [1, 0]])[self.last_moves, np.newaxis]
        moved = (self.offsets[:, np.newaxis] + CONTROLS)[:, :, np.newaxis]
        next_offsets = moved - np.array(list(MOVES.values()))[next_moves]
        super().__init__(
            successors=self._number(next_offsets.clip(1 - self.size, self.size - 1), next_moves),
            probabilities=chances,
            action_masks=np.ones((len(self.offsets), len(CONTROLS))),
            tie_order=[2, 0, 1],
            horizon=None if horizon is None else whole_number("horizon", horizon, 2),
            start=self.state_of((0, 1), "S"),
            cost_unit=1.0,
        )

    def cost(self, stage: int, states: Any) -> np.ndarray:
        return self._costs[states]

    def reachable(self, stage: int) -> np.ndarray:
        """Every state, since an episode may start in any."""
        return np.arange(self.n_states)

    def state_of(self, offset: Any, last_move: str) -> int:
        """The number of the state with this offset and last move."""
        move = list(MOVES).index(one_of("last_move", last_move, MOVES))
        if np.shape(offset) != (2,):
            raise InputError(f"offset must be a pair of whole numbers, not {offset!r}")
        limit = self.size - 1
        pair = [whole_number("each coordinate of offset", v, -limit, limit) for v in offset]
        return int(self._number(np.array(pair), move))

    def _number(self, offsets: np.ndarray, moves: Any) -> np.ndarray:
        side = 2 * self.size - 1
        shifted = offsets + self.size - 1
        return (moves * side + shifted[..., 0]) * side + shifted[..., 1]
