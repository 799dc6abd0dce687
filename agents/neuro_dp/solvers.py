"""The two least-squares solvers: a factorization (equation 6), and gradient steps (equation 8)."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dragonfly_env import InputError
from dragonfly_env.codes.threads import map_chunks

_BLOCK_ENTRIES = 2**24
# From this side on, a float32 factor halves the time and memory, and refinement restores accuracy.
_SINGLE_PRECISION_FROM = 8000
_MAX_REFINEMENTS = 20
_SOLUTIONS_KEPT = 8
_LARGEST_BLOCK = 256
# The incremental solver gives up when this many sweeps have lowered the residual by less than 1%.
_PATIENCE = 2000

Inverse = Callable[[np.ndarray], np.ndarray]


class Solution(NamedTuple):
    """The change of weights that a solver found for some targets.

    Attributes:
        fitted: `rows @ change`.
        residual_norms: the norm of the errors after each sweep. The direct solver makes none.
        has_settled: False if the solver stopped before it reached the best possible fit.
    """

    change: np.ndarray
    fitted: np.ndarray
    residual_norms: np.ndarray = np.empty(0)
    has_settled: bool = True


def times(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`rows @ weights`, summed in float64."""
    from agents.neuro_dp import kernels

    rows, weights = np.ascontiguousarray(rows), np.ascontiguousarray(weights)
    out, threads = np.empty(len(rows)), 1 if rows.size < _BLOCK_ENTRIES else None
    map_chunks(lambda some: kernels.times(rows[some], weights, out[some]), len(rows), threads)
    return out


def _transposed_times(rows: np.ndarray, alphas: np.ndarray) -> Any:
    """`rows.T @ alphas`, summed in float64."""
    from agents.neuro_dp.kernels import transposed_times as multiply

    rows, alphas = np.ascontiguousarray(rows), np.ascontiguousarray(alphas)
    threads = 1 if rows.size < _BLOCK_ENTRIES else None
    return sum(map_chunks(lambda some: multiply(rows[some], alphas[some]), len(rows), threads))


def squared_norms(rows: np.ndarray) -> np.ndarray:
    """Each row's `‖v‖²`."""
    return np.einsum("ij,ij->i", rows, rows, dtype=float)


def upper_gram(rows: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """The upper triangle of `rows @ rows.T`. It copies only a block of `rows` at a time."""
    from scipy.linalg import get_blas_funcs

    add_product = get_blas_funcs("syrk", dtype=dtype)
    gram = np.zeros((len(rows), len(rows)), dtype, order="F")
    width = max(1, _BLOCK_ENTRIES // len(rows))
    for first in range(0, rows.shape[1], width):
        block = np.ascontiguousarray(rows[:, first : first + width], dtype)
        gram = add_product(1.0, block.T, beta=1.0, c=gram, trans=True, overwrite_c=True)
    return gram


class DirectSolver:
    """Finds the minimum-norm least-squares weights.

    It factorizes the smaller of the two Gram matrices once, and reuses that for any targets.
    """

    def __init__(self, rows: np.ndarray, *, ridge: float = 0.0) -> None:
        self._rows, self._ridge = rows, ridge
        self._is_wide = len(rows) <= rows.shape[1]
        side = rows if self._is_wide else rows.T
        single = len(side) >= _SINGLE_PRECISION_FROM and _cholesky(self._gram(side, np.float32))
        self._inverse = single or inverse_of(lambda: self._gram(side, np.float64))
        # Weights, `rows @` them, and their mix of rows, which a ridge on a wide problem needs.
        nothing = np.zeros(rows.shape[1]), np.zeros(len(rows)), np.zeros(len(rows))
        self._recent = deque([nothing], maxlen=_SOLUTIONS_KEPT)

    def solve(self, targets: np.ndarray, goal: float) -> Solution:
        """Refine until the errors' norm is at most `goal`, or the fit stops changing."""
        rows, ridge = self._rows, self._ridge
        # Neighboring stages have like targets, so a mix of the last solutions is nearly right.
        changes, fits, mixes = map(np.array, zip(*self._recent, strict=True))
        shares = np.linalg.lstsq((fits + ridge * mixes).T, targets, rcond=1e-6)[0]
        change, fitted, alphas = shares @ changes, shares @ fits, shares @ mixes
        last_move = np.inf
        for _ in range(_MAX_REFINEMENTS):
            errors = targets - fitted - ridge * alphas
            if np.linalg.norm(errors) <= goal and (self._is_wide or not ridge):
                break
            if self._is_wide:
                step = self._inverse(errors)
                alphas, change = alphas + step, change + _transposed_times(rows, step)
            else:
                change = change + self._inverse(_transposed_times(rows, errors) - ridge * change)
            previous, fitted = fitted, times(rows, change)
            move = float(np.linalg.norm(fitted - previous))
            if move <= goal or move > last_move / 2:
                break
            last_move = move
        self._recent.append((change, fitted, alphas))
        return Solution(change, fitted)

    def _gram(self, side: np.ndarray, dtype: Any) -> np.ndarray:
        gram = upper_gram(side, dtype)
        diagonal = gram.diagonal() + self._ridge
        # A feature that is always zero gets no weight, whatever stands in its place here.
        gram[np.diag_indices(len(gram))] = np.where(diagonal > 0, diagonal, diagonal.max())
        return gram


def inverse_of(make_gram: Callable[[], np.ndarray]) -> Inverse:
    """Return a function that applies a Gram matrix's inverse or, if it has none, its pseudoinverse.

    Factorizing overwrites the matrix, so `make_gram` must give a new one at each call.
    """
    from scipy.linalg import eigh

    if inverse := _cholesky(make_gram()):
        return inverse
    values, vectors = eigh(make_gram(), lower=False, overwrite_a=True, check_finite=False)
    kept = values > 1e-13 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    return lambda vector: vectors @ (vector @ vectors / values)


def _cholesky(gram: np.ndarray) -> Inverse | None:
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


class IncrementalSolver:
    """Makes sweeps of gradient steps (equation 8) over the samples `rows`, which must be nonzero.

    Args:
        step_size: η. `"normalized"` is `1/‖v‖²` for each sample, and `"fixed"` the least of those.
        rng: shuffles each sweep. With None, samples come in order.
        ridge: the penalty on the weights' squared norm.
    """

    def __init__(
        self,
        rows: np.ndarray,
        *,
        step_size: float | str = "normalized",
        rng: np.random.Generator | None = None,
        ridge: float = 0.0,
        max_sweeps: int,
    ) -> None:
        self._rows, self._rng, self._ridge, self._max_sweeps = rows, rng, ridge, max_sweeps
        self._gram = None
        if len(rows) <= rows.shape[1]:
            upper = upper_gram(rows)
            self._gram = np.ascontiguousarray(upper + np.triu(upper, 1).T)
            self._gram[np.diag_indices(len(rows))] += ridge
        norms = squared_norms(rows) + ridge if self._gram is None else self._gram.diagonal()
        self._safe_step = 1 / norms.max()
        named: dict[Any, Any] = {"normalized": 1 / norms, "fixed": self._safe_step}
        self._steps = np.full(len(rows), named.get(step_size, step_size), float)

    def solve(self, targets: np.ndarray, goal: float) -> Solution:
        """Sweep from zero weights until the errors' norm is at most `goal`, or stops falling."""
        from agents.neuro_dp import kernels

        targets = np.array(targets, float)
        alphas, change = np.zeros(len(targets)), np.zeros(self._rows.shape[1])
        initial = np.linalg.norm(targets)
        if self._gram is None:
            sweep = partial(kernels.sweep_rows, self._rows, targets, change, float(self._ridge))
        else:
            sweep = partial(kernels.sweep_gram, self._gram, targets)

        norms, done = np.empty(0), 0
        best, best_at, latest = initial, 0, initial
        # In a fixed order, the residual can swing up for thousands of sweeps on its way to zero.
        patience = np.inf if self._rng is None and self._gram is not None else _PATIENCE
        while latest > goal and done < self._max_sweeps and done - best_at < patience:
            block = np.empty(min(max(done, 16), _LARGEST_BLOCK, self._max_sweeps - done))
            orders = np.tile(np.arange(len(targets), dtype=np.uint32), (len(block), 1))
            if self._rng is not None:
                words = self._rng.bit_generator.random_raw((orders.size + 1) // 2).view(np.uint32)
                kernels.shuffled_orders(orders, words[: orders.size].reshape(orders.shape))
            block = block[: sweep(alphas, self._steps, orders, float(goal), block)]
            norms = np.concatenate([norms, block])
            done, latest = len(norms), block[-1]
            if not latest < 1e12 * initial:
                raise InputError(
                    f"equation 8 diverges at step_size={self._steps.max():g}. "
                    f"These features are safe up to {self._safe_step:.3g}."
                )
            if block.min() < 0.99 * best:
                best, best_at = block.min(), done
        if self._gram is not None:
            change = _transposed_times(self._rows, alphas)
        return Solution(change, times(self._rows, change), norms, has_settled=bool(latest <= goal))
