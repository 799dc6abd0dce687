"""What the two solvers share: the products of a design matrix, and the record of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dragonfly_env.codes.threads import map_chunks

_BLOCK_ENTRIES = 2**24


@dataclass(frozen=True)
class Solution:
    """The change of weights that a solver found for some targets.

    Attributes:
        fitted: `rows @ change`.
        residual_norms: the norm of the errors after each sweep. The direct solver makes none.
        has_settled: False if the solver stopped before it reached the best possible fit.
    """

    change: np.ndarray
    fitted: np.ndarray
    residual_norms: np.ndarray = field(default_factory=lambda: np.empty(0))
    has_settled: bool = True


def times(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`rows @ weights`, summed in float64."""
    from agents.neuro_dp import kernels

    rows, weights = np.ascontiguousarray(rows), np.ascontiguousarray(weights)
    out = np.empty(len(rows))

    def fill(chunk: slice) -> int:
        kernels.times(rows[chunk], weights, out[chunk])
        return 0

    map_chunks(fill, len(rows), _threads(rows))
    return out


def transposed_times(rows: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """`rows.T @ alphas`, summed in float64."""
    from agents.neuro_dp import kernels

    rows, alphas = np.ascontiguousarray(rows), np.ascontiguousarray(alphas)
    return map_chunks(
        lambda chunk: kernels.transposed_times(rows[chunk], alphas[chunk]),
        len(rows),
        _threads(rows),
    )


def _threads(rows: np.ndarray) -> int | None:
    return 1 if rows.size < _BLOCK_ENTRIES else None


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
