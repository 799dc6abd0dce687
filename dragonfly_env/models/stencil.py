"""Backward induction on a lattice, compiled. `Model.backup` is the plain statement of it."""

import numpy as np

from dragonfly_env.utils.compiled import kernel


@kernel
def _expected_distances(
    out: np.ndarray, points: np.ndarray, targets: np.ndarray, chances: np.ndarray, squared: bool
) -> None:
    out[:] = 0.0
    for outcome in range(len(targets)):
        target, chance = targets[outcome], chances[outcome]
        for i in range(len(points)):
            gap = abs(points[i] - target)
            out[i] += chance * (gap * gap if squared else gap)


@kernel
def _lower_by_four(
    out: np.ndarray, best: np.ndarray, padded: np.ndarray, starts: np.ndarray
) -> None:
    """The least of `best` and four shifts of `padded`: the paper's four moves take one pass."""
    a, b, c, d = padded[starts[0] :], padded[starts[1] :], padded[starts[2] :], padded[starts[3] :]
    for i in range(len(out)):
        out[i] = min(best[i], min(a[i], b[i]), min(c[i], d[i]))


@kernel
def backward_induction(
    values: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    moves: np.ndarray,
    squared: bool,
    slip: float,
    discount: float,
) -> None:
    """Fill `values[stage, row, column]`, for a tracker that may stay or make one of `moves`.

    Both distances are a term in x plus a term in y. The next stage's values lie flat, in a border
    of infinity, so that a move is a constant shift and a blocked move is never the cheapest.
    """
    stages, rows, columns = values.shape
    border = 1
    for move in range(len(moves)):
        border = max(border, abs(moves[move, 0]), abs(moves[move, 1]))
    pitch = columns + border
    first, size = border * pitch + border, rows * pitch
    padded = np.full(size + 2 * first, np.inf)
    following = padded[first : first + size]
    following.reshape(rows, pitch)[:, :columns] = 0.0
    # Staying fills up the last group of four.
    starts = np.full(max(4, (len(moves) + 3) // 4 * 4), first)
    for move in range(len(moves)):
        starts[move] += moves[move, 1] * pitch + moves[move, 0]
    cheapest, x_costs, y_costs = np.empty(size), np.empty(columns), np.empty(rows)

    for stage in range(stages - 1, -1, -1):
        _expected_distances(x_costs, xs, targets[stage, :, 0], chances[stage], squared)
        _expected_distances(y_costs, ys, targets[stage, :, 1], chances[stage], squared)
        best = following
        for move in range(0, len(starts), 4):
            _lower_by_four(cheapest, best, padded, starts[move : move + 4])
            best = cheapest
        for row in range(rows):
            moved, stayed = cheapest[row * pitch :], following[row * pitch :]
            out, y_cost = values[stage, row], y_costs[row]
            for i in range(columns):
                ahead = (1 - slip) * moved[i] + slip * stayed[i]
                out[i] = stayed[i] = x_costs[i] + y_cost + discount * ahead
