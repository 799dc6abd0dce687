"""Equation 6, solved at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.neuro_dp.linear import Solution, times, transposed_times, upper_gram

# From this side on, a float32 factor halves the time and memory, and refinement restores accuracy.
SINGLE_PRECISION_FROM = 8000
_MAX_REFINEMENTS = 20


class DirectSolver:
    """The least-squares weights of least norm. One factor of the smaller Gram matrix serves any
    number of targets."""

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
        # The last solution: a neighboring stage's targets need only a small correction to it.
        self._alphas, self._fitted = np.zeros(len(rows)), np.zeros(len(rows))
        self._change = np.zeros(rows.shape[1])

    def solve(self, targets: np.ndarray, goal: float) -> Solution:
        """Refine until the errors' norm is at most `goal`, or the fit stops changing."""
        rows, ridge = self._rows, self._ridge
        last_move = np.inf
        for _ in range(_MAX_REFINEMENTS):
            errors = targets - self._fitted - ridge * self._alphas
            if np.linalg.norm(errors) <= goal and not (ridge and not self._is_wide):
                break
            if self._is_wide:
                step = self._inverse(errors)
                self._alphas += step
                self._change = self._change + transposed_times(rows, step)
            else:
                gradient = transposed_times(rows, errors) - ridge * self._change
                self._change = self._change + self._inverse(gradient)
            previous, self._fitted = self._fitted, times(rows, self._change)
            move = float(np.linalg.norm(self._fitted - previous))
            if move <= goal or move > last_move / 2:
                break
            last_move = move
        return Solution(self._change, self._fitted)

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
