"""The ways to find tiles' codes for given atoms, and atoms for given codes. This loads Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dragonfly_env.codes.lasso import MAX_ROUNDS, Lasso
from dragonfly_env.codes.simd import pack, product
from dragonfly_env.utils.compiled import kernel
from dragonfly_env.utils.errors import InputError

Solver = Callable[[np.ndarray, np.ndarray], Any]
"""Writes the codes of tiles to a zeroed array. It is built once, and called from any thread."""

_NOT_CONVERGED = (
    "a tile's sparse code didn't converge. Check that pixels lie in [0, 1], or raise the penalty "
    "or the tolerance."
)


def l1(dictionary: np.ndarray, penalty: float, tolerance: float, **_: Any) -> Solver:
    """Minimize `‖Ga − x‖² + penalty·‖a‖₁` to within the tolerance, as `lasso` describes."""
    lasso = Lasso(dictionary, penalty, tolerance)

    def solve(tiles: np.ndarray, out: np.ndarray) -> None:
        if lasso.solve(tiles, out).max() == MAX_ROUNDS:
            raise InputError(_NOT_CONVERGED)

    return solve


def pseudoinverse(dictionary: np.ndarray) -> np.ndarray:
    """The matrix that takes a tile to its least-squares code of smallest norm."""
    return np.linalg.pinv(dictionary, 1e-10)


def least_squares(dictionary: np.ndarray, **_: Any) -> Solver:
    """Minimize `‖Ga − x‖²`: the paper's equation 11."""
    inverse = pack(pseudoinverse(dictionary).T)
    return lambda tiles, out: np.copyto(out, product(tiles, inverse, out.shape[1]))


def threshold(dictionary: np.ndarray, **_: Any) -> Solver:
    """Shrink the responses `Gᵀx` toward zero by their standard deviation over the atoms."""
    analysis = pack(dictionary)

    def solve(tiles: np.ndarray, out: np.ndarray) -> None:
        responses = product(tiles, analysis, out.shape[1])
        spread = responses.std(axis=1, keepdims=True)
        np.subtract(responses, responses.clip(-spread, spread), out=out)

    return solve


def feature_sign(dictionary: np.ndarray, penalty: float, **_: Any) -> Solver:
    """Minimize `‖Ga − x‖² + penalty·‖a‖₁` exactly, by a search over the coefficients' signs.

    The residual is the point nearest x to which no atom responds by over half the penalty. Lawson
    and Hanson's active-set method finds such a point, and its multipliers are the code's two parts.
    """
    from scipy.optimize import nnls

    signed = np.hstack([dictionary, -dictionary])
    goal = np.append(np.zeros(len(signed)), 1)

    def search(x: np.ndarray, out: np.ndarray) -> None:
        length = np.linalg.norm(x) or 1
        excess = (x @ signed - penalty / 2) / length
        try:
            weights, _ = nnls(np.vstack([signed, excess]), goal, maxiter=MAX_ROUNDS)
        except RuntimeError as error:
            raise InputError(_NOT_CONVERGED) from error
        out[:] = np.subtract(*np.split(weights, 2)) * length / (1 - excess @ weights)

    return partial(_each_tile, search)


def cauchy(dictionary: np.ndarray, penalty: float, scale: float, tolerance: float) -> Solver:
    """Descend `‖Ga − x‖² + penalty·scale·Σ log(1 + (a/scale)²)` from zero to a local minimum.

    The method is Nesterov's accelerated gradient, restarted whenever it heads uphill. A tile stops
    when no slope exceeds √tolerance of the penalty's steepest, which is `penalty`.
    """
    analysis, synthesis = pack(dictionary), pack(dictionary.T)
    step = float(0.5 / (np.linalg.norm(dictionary, 2) ** 2 + penalty / scale))

    def solve(tiles: np.ndarray, out: np.ndarray) -> None:
        rows = np.arange(len(tiles))
        codes = ahead = np.zeros_like(out)
        ages = np.zeros((len(tiles), 1), np.float32)
        for _ in range(MAX_ROUNDS):
            errors = product(ahead, synthesis, tiles.shape[1]) - tiles[rows]
            prior = penalty * scale * ahead / (scale**2 + ahead**2)
            slopes = 2 * (product(errors, analysis, out.shape[1]) + prior)
            going = np.abs(slopes).max(axis=1) > penalty * tolerance**0.5
            if not going.all():
                out[rows[~going]] = ahead[~going]
                rows, codes, ahead, ages, slopes = (
                    values[going] for values in (rows, codes, ahead, ages, slopes)
                )
                if not len(rows):
                    return
            change = ahead - step * slopes - codes
            ages = (ages + 1) * ((slopes * change).sum(axis=1, keepdims=True) < 0)
            codes = codes + change
            ahead = codes + ages / (ages + 3) * change
        raise InputError(_NOT_CONVERGED)

    return solve


def omp(dictionary: np.ndarray, penalty: float, **_: Any) -> Solver:
    """Lower `‖Ga − x‖² + penalty·‖a‖₀` by orthogonal matching pursuit.

    It adds the atom most like the residual and refits, as long as that gains more than `penalty`.
    """
    directions = (dictionary / np.linalg.norm(dictionary, axis=0)).T.copy()

    def pursue(x: np.ndarray, out: np.ndarray) -> None:
        chosen: list[int] = []
        basis = np.empty((min(dictionary.shape), len(x)))
        residual = x.copy()
        for count in range(len(basis)):
            atom = int(np.abs(directions @ residual).argmax())
            novelty = directions[atom] - basis[:count] @ directions[atom] @ basis[:count]
            length = np.linalg.norm(novelty)
            if length < 1e-6 or (novelty @ residual / length) ** 2 <= penalty:
                break
            basis[count] = novelty / length
            residual -= basis[count] @ residual * basis[count]
            chosen.append(atom)
        span = basis[: len(chosen)]
        out[chosen] = np.linalg.solve(span @ dictionary[:, chosen], span @ x)

    return partial(_each_tile, pursue)


def _each_tile(solve: Solver, tiles: np.ndarray, out: np.ndarray) -> None:
    for x, code in zip(tiles.astype(float), out, strict=True):
        solve(x, code)


@kernel(fastmath=True, error_model="numpy")
def block_coordinate_pass(rows: np.ndarray, gram: np.ndarray, moments: np.ndarray) -> None:
    """Give each atom in turn its best value, `g + (moments − gram·rows)ⱼ / gramⱼⱼ`, shortened."""
    atoms, pixels = rows.shape
    for j in range(atoms):
        if gram[j, j] > 0:
            best = moments[j].copy()
            for k in range(atoms):
                weight = gram[j, k]
                if k != j:
                    for i in range(pixels):
                        best[i] -= weight * rows[k, i]
            squared = 0.0
            for i in range(pixels):
                squared += best[i] * best[i]
            if squared > 0:
                divisor = max(gram[j, j], np.sqrt(squared))
                for i in range(pixels):
                    rows[j, i] = best[i] / divisor
