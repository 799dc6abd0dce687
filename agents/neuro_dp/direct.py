"""The least-squares fit (equation 6), solved by a matrix factorization."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from agents.neuro_dp.linear import Solution, times, transposed_times, upper_gram

# From this side on, a float32 factor halves the time and memory, and refinement restores accuracy.
SINGLE_PRECISION_FROM = 8000
_MAX_REFINEMENTS = 20
_SOLUTIONS_KEPT = 8


class _Iterate(NamedTuple):
    """Weights, `rows @` them, and their mix of rows, which a ridge on a wide problem needs."""

    change: np.ndarray
    fitted: np.ndarray
    alphas: np.ndarray


class DirectSolver:
    """Finds the minimum-norm least-squares weights.

    It factorizes the smaller of the two Gram matrices once, and reuses that for any targets.
    """

    def __init__(self, rows: np.ndarray, *, ridge: float = 0.0) -> None:
        self._rows, self._ridge = rows, ridge
        self._is_wide = len(rows) <= rows.shape[1]
        side = rows if self._is_wide else rows.T
        inverse = None
        if len(side) >= SINGLE_PRECISION_FROM:
            inverse = _cholesky_inverse(self._gram(side, np.float32))
        self._inverse = (
            inverse
            or _cholesky_inverse(self._gram(side, np.float64))
            or _pseudo_inverse(self._gram(side, np.float64))
        )
        self._recent: deque[_Iterate] = deque(maxlen=_SOLUTIONS_KEPT)

    def solve(self, targets: np.ndarray, goal: float) -> Solution:
        """Refine until the errors' norm is at most `goal`, or the fit stops changing."""
        rows, ridge = self._rows, self._ridge
        change, fitted, alphas = self._first_guess(targets)
        last_move = np.inf
        for _ in range(_MAX_REFINEMENTS):
            errors = targets - fitted - ridge * alphas
            if np.linalg.norm(errors) <= goal and (self._is_wide or not ridge):
                break
            if self._is_wide:
                step = self._inverse(errors)
                alphas, change = alphas + step, change + transposed_times(rows, step)
            else:
                change = change + self._inverse(transposed_times(rows, errors) - ridge * change)
            previous, fitted = fitted, times(rows, change)
            move = float(np.linalg.norm(fitted - previous))
            if move <= goal or move > last_move / 2:
                break
            last_move = move
        self._recent.append(_Iterate(change, fitted, alphas))
        return Solution(change, fitted)

    def _first_guess(self, targets: np.ndarray) -> _Iterate:
        """Neighboring stages have like targets, so a mix of the last solutions is nearly right."""
        if not self._recent:
            return _Iterate(np.zeros(self._rows.shape[1]), *np.zeros((2, len(targets))))
        changes, fitted, alphas = map(np.array, zip(*self._recent, strict=True))
        mix = np.linalg.lstsq((fitted + self._ridge * alphas).T, targets, rcond=1e-6)[0]
        return _Iterate(mix @ changes, mix @ fitted, mix @ alphas)

    def _gram(self, side: np.ndarray, dtype: Any) -> np.ndarray:
        gram = upper_gram(side, dtype)
        diagonal = gram.diagonal() + self._ridge
        # A feature that is always zero gets no weight, whatever stands in its place here.
        gram[np.diag_indices(len(gram))] = np.where(diagonal > 0, diagonal, diagonal.max())
        return gram


def _cholesky_inverse(gram: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """Applies the inverse, or is None if `gram` is singular at its precision. Overwrites `gram`."""
    from scipy.linalg import get_blas_funcs, get_lapack_funcs

    diagonal = gram.diagonal().copy()
    factor, failure = get_lapack_funcs("potrf", [gram])(gram, overwrite_a=True, clean=False)
    if failure or (factor.diagonal() ** 2 < np.finfo(gram.dtype).eps ** (2 / 3) * diagonal).any():
        return None
    substitute = get_blas_funcs("trsv", [factor])
    return lambda vector: substitute(
        factor, substitute(factor, vector.astype(factor.dtype), trans=1)
    ).astype(float)


def _pseudo_inverse(gram: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.linalg import eigh

    values, vectors = eigh(gram, lower=False, overwrite_a=True, check_finite=False)
    kept = values > 1e-13 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    return lambda vector: vectors @ (vector @ vectors / values)
