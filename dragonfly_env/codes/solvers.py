"""The ways to find tiles' codes for given atoms, and atoms for given codes. This loads Numba.

`Lasso`, the fast L1 solver, is over-relaxed ADMM in which each tile has its own step and stop.
It minimizes `‖Wz − x‖² + 2τ‖z‖₁`, the paper's equation 13 with τ = penalty/2. Tiles and atoms
are first turned to the dictionary's principal axes, where `WWᵀ = diag(e)`. ADMM's linear solve is
then a division, for any step ρ, and a round is:

    θ = ρ·(x − Wz + Wu) / (e + ρ)       the dual point
    g = Wᵀθ                             the one dense product
    w = z + u + α·(g/ρ − u)
    u = clip(w, ±τ/ρ),  z = w − u

`Wz` costs only z's non-zeros, and `Wu = Ww − Wz` follows from `Wg = e·θ` with no product at all.
Scaled until `|g| ≤ τ`, θ gives a lower bound on the optimum, and with it the duality gap.

The gap overstates the excess over the optimum some fiftyfold, since a single atom that oversteps τ
scales all of θ. The excess is closer to three squares: the gap's, the misfit `‖x − Wz − θ‖²`, and
the overstep `Σ(|g| − τ)₊²`, which shows an atom that the code still lacks. A tile stops when all
three are small. Their factors are fitted to exact solutions for natural, flat, saturated and noisy
tiles, with Gabor, random and learned atoms from ×0.3 to ×4, at penalties of 0.001 to 0.5. What is
proved of each tile is only the gap: at most 1.2·√tolerance of its objective.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dragonfly_env.codes import simd
from dragonfly_env.codes.simd import BLOCK_ROWS, LANES, inner_kernel, load, repeat, store, total
from dragonfly_env.utils.compiled import kernel
from dragonfly_env.utils.errors import InputError

# These set only the speed, and were tuned on photographs and video. Each round has its α and a
# factor by which ρ grows first. The last pair goes on for ever, which is plain ADMM.
OVERCOMPLETE_SCHEDULE = (
    (2.0, 2.0, 1.95, 1.95, 1.95, 1.95, 1.9, 1.85, 1.85, 1.8, 1.8, 1.7, 1.6, 1.6, 1.6, 1.6, 1.8),
    (1.25, 1.2, 1.12, 1.1, 1.1, 1.1, 1.08, 1.06, 1.06, 1.07, 1.07, 1.1, 1.08, 1.06, 1.05, 1.05, 1),
)
COMPLETE_SCHEDULE = (
    (2.0, 1.85, 1.85, 1.65, 1.5, 1.55, 1.55, 1.55, 1.4, 1.5, 1.8),
    (1.2, 1.3, 1.25, 1.25, 1.1, 1.05, 1.05, 1.0, 0.95, 0.9, 1),
)
MAX_ROUNDS = 20_000
FIRST_STEP = 6.0
"""ρ before the first round, for unit atoms, in units of τ/‖x‖."""
SPARSE_COST = 2.3
"""A term of the sparse product costs this many of the dense one, since it waits for the cache."""

Rows = np.ndarray
State = tuple[Rows, Rows, Rows, Rows, Rows, Rows]
"""θ, g, z, u, Wz and Ww, each with a row for every tile in progress."""


class Problem(NamedTuple):
    """What all tiles share. `analysis` is W and `synthesis` Wᵀ, packed; `atoms` is Wᵀ, padded."""

    analysis: np.ndarray
    synthesis: np.ndarray
    atoms: np.ndarray
    energies: np.ndarray
    schedule: np.ndarray
    tau: float
    longest_atom: float
    first_step: float
    max_misfit: float
    max_overstep: float
    max_gap: float
    max_rounds: int


class Lasso:
    """Solves for each tile until its objective is about `tolerance` from the optimum, or less."""

    def __init__(
        self, dictionary: np.ndarray, penalty: float, tolerance: float, max_rounds: int = MAX_ROUNDS
    ) -> None:
        (pixels, atoms), norms = dictionary.shape, np.linalg.norm(dictionary, axis=0)
        energies, axes = np.linalg.eigh(dictionary @ dictionary.T)
        turned = axes.T @ dictionary
        self._axes = simd.pack(axes)
        self._problem = Problem(
            analysis=simd.pack(turned),
            synthesis=simd.pack(turned.T),
            atoms=simd.pad_columns(turned.T),
            energies=simd.pad_columns(energies.clip(0)[None]),
            schedule=np.array(OVERCOMPLETE_SCHEDULE if atoms > 1.5 * pixels else COMPLETE_SCHEDULE),
            tau=penalty / 2,
            longest_atom=float(norms.max()),
            first_step=FIRST_STEP * float(norms.mean()) * penalty / 2,
            max_misfit=tolerance / 2,
            max_overstep=tolerance / 50 * float(norms.mean()) ** 2,
            max_gap=1.2 * tolerance**0.5 / max(1, atoms / pixels) ** 0.75,
            max_rounds=max_rounds,
        )

    def solve(self, tiles: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the tiles' codes to the zeroed `out`. Return the rounds that each took."""
        turned = simd.product(tiles, self._axes)
        rounds = np.zeros(len(tiles), np.int64)
        rows = simd.aligned_zeros(6, BLOCK_ROWS, max(turned.shape[1], simd.padded(out.shape[1])))
        slots = np.full(BLOCK_ROWS, -1), np.zeros(BLOCK_ROWS), np.zeros(BLOCK_ROWS)
        _solve(self._problem, turned, out, rounds, (rows, *slots, np.empty(out.shape[1], "uint32")))
        return rounds


@inner_kernel
def _dual_point(
    p: Problem, x: Rows, tile: int, state: State, slot: int, rho: float, k: int
) -> None:
    """Find θ for round k, and carry `Ww` forward."""
    theta, _, _, _, wz, ww = state
    alpha, growth = p.schedule[0, k], p.schedule[1, k]
    for i in range(0, x.shape[1], LANES):
        energy, fit = load(p.energies, 0, i), load(wz, slot, i)
        dual = (load(ww, slot, i) - fit) * (1 / growth)
        scaled = (load(x, tile, i) - fit + dual) / (energy + rho)
        store(theta, slot, i, scaled * rho)
        store(ww, slot, i, simd.multiply_add(alpha, energy * scaled - dual, fit + dual))


@inner_kernel
def _shrink(p: Problem, state: State, slot: int, rho: float, k: int) -> tuple[int, float]:
    """Update z and u. Return `‖z‖₀` and `‖z‖₁`."""
    _, g, z, u, _, _ = state
    alpha, growth = p.schedule[0, k], p.schedule[1, k]
    active, size = 0, repeat(0)
    for j in range(0, len(p.atoms), LANES):
        slope, dual = load(g, slot, j), load(u, slot, j) * (1 / growth)
        w = simd.multiply_add(alpha, slope * (1 / rho) - dual, load(z, slot, j) + dual)
        dual = simd.clip(w, p.tau / rho)
        store(u, slot, j, dual)
        store(z, slot, j, w - dual)
        active += simd.count_nonzero(w - dual)
        size = size + simd.magnitude(w - dual)
    return active, total(size)


@inner_kernel
def _dual_measures(p: Problem, x: Rows, tile: int, state: State, slot: int) -> tuple[float, float]:
    """The overstep, and the most that the dual `2c·θᵀx − c²‖θ‖²` reaches for `0 ≤ c ≤ τ/max|g|`."""
    theta, g, _, _, _, _ = state
    dots = squares = oversteps = steepest = repeat(0)
    for j in range(0, len(p.atoms), LANES):
        slope = load(g, slot, j)
        beyond = slope - simd.clip(slope, p.tau)
        oversteps = simd.multiply_add(beyond, beyond, oversteps)
        steepest = simd.maximum(steepest, simd.magnitude(slope))
    for i in range(0, x.shape[1], LANES):
        point = load(theta, slot, i)
        dots = simd.multiply_add(point, load(x, tile, i), dots)
        squares = simd.multiply_add(point, point, squares)
    product, square = total(dots), total(squares)
    c = min(p.tau / simd.largest(steepest), product / square) if product > 0 else 0.0
    return total(oversteps), c * (2 * product - c * square)


@inner_kernel
def _errors(x: Rows, tile: int, state: State, slot: int) -> tuple[float, float]:
    """`‖x − Wz‖²` and `‖x − Wz − θ‖²`."""
    theta, _, _, _, wz, _ = state
    errors = misfits = repeat(0)
    for i in range(0, x.shape[1], LANES):
        residual = load(x, tile, i) - load(wz, slot, i)
        misfit = residual - load(theta, slot, i)
        errors = simd.multiply_add(residual, residual, errors)
        misfits = simd.multiply_add(misfit, misfit, misfits)
    return total(errors), total(misfits)


@inner_kernel
def _is_solved(p: Problem, x: Rows, tile: int, state: State, slot: int, size: float) -> bool:
    """The three tests, for a code of `‖z‖₁ = size`."""
    error, misfit = _errors(x, tile, state, slot)
    objective = error + 2 * p.tau * size
    if not misfit <= p.max_misfit * objective:
        return False
    overstep, bound = _dual_measures(p, x, tile, state, slot)
    return overstep <= p.max_overstep * objective and objective - bound <= p.max_gap * objective


@inner_kernel
def _hand_over(state: State, slot: int, out: Rows, tile: int) -> None:
    """Copy a finished code out, and clear its slot."""
    _, _, z, u, wz, ww = state
    for j in range(out.shape[1]):
        out[tile, j] = z[slot, j]
    for j in range(0, z.shape[1], LANES):
        store(z, slot, j, repeat(0))
        store(u, slot, j, repeat(0))
        store(wz, slot, j, repeat(0))
        store(ww, slot, j, repeat(0))


@kernel(error_model="numpy")
def _solve(p: Problem, x: Rows, out: Rows, rounds: np.ndarray, scratch: tuple) -> None:
    """Work on six tiles at a time. One that finishes gives its slot to the next in line.

    `scratch` holds the state, each slot's tile or −1, its ρ and `‖z‖₁`, and room for z's non-zeros.
    """
    rows, tiles, rho, sizes, places = scratch
    state = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    theta, g, z, _, wz, _ = state
    last_round = p.schedule.shape[1] - 1
    waiting = finished = 0
    while finished < len(x):
        for slot in range(BLOCK_ROWS):
            while tiles[slot] < 0 and waiting < len(x):
                norm = np.sqrt(_errors(x, waiting, state, slot)[0])
                if norm * p.longest_atom > p.tau:
                    tiles[slot], rho[slot] = waiting, p.first_step / norm
                else:  # No atom's response can reach τ, so zero is optimal.
                    finished += 1
                waiting += 1
            tile = tiles[slot]
            if tile >= 0:
                k = min(rounds[tile], last_round)
                rho[slot] *= p.schedule[1, k]
                _dual_point(p, x, tile, state, slot, rho[slot], k)
        simd.multiply(theta, p.analysis, g)

        nonzeros = 0
        for slot in range(BLOCK_ROWS):
            tile = tiles[slot]
            if tile >= 0:
                k = min(rounds[tile], last_round)
                active, sizes[slot] = _shrink(p, state, slot, rho[slot], k)
                nonzeros += active
        is_dense = nonzeros * SPARSE_COST > BLOCK_ROWS * len(p.atoms)
        if is_dense:
            simd.multiply(z, p.synthesis, wz)

        for slot in range(BLOCK_ROWS):
            tile = tiles[slot]
            if tile >= 0:
                if not is_dense:
                    simd.multiply_sparse(z, slot, p.atoms, wz, places)
                rounds[tile] += 1
                if rounds[tile] == p.max_rounds or _is_solved(p, x, tile, state, slot, sizes[slot]):
                    _hand_over(state, slot, out, tile)
                    tiles[slot] = -1
                    finished += 1


Solver = Callable[[np.ndarray, np.ndarray], Any]
"""Writes the codes of tiles to a zeroed array. It is built once, and called from any thread."""

RANK_CUTOFF = 1e-10  # Singular values below this share of the largest count as zero.
_NOT_CONVERGED = (
    "a tile's sparse code didn't converge. Check that pixels lie in [0, 1], or raise the penalty "
    "or the tolerance."
)


def l1(dictionary: np.ndarray, penalty: float, tolerance: float, **_: Any) -> Solver:
    """Minimize `‖Ga − x‖² + penalty·‖a‖₁` to within the tolerance, by `Lasso`."""
    lasso = Lasso(dictionary, penalty, tolerance)

    def solve(tiles: np.ndarray, out: np.ndarray) -> None:
        if lasso.solve(tiles, out).max() == MAX_ROUNDS:
            raise InputError(_NOT_CONVERGED)

    return solve


def least_squares(dictionary: np.ndarray, **_: Any) -> Solver:
    """Minimize `‖Ga − x‖²`: the paper's equation 11."""
    inverse = simd.pack(np.linalg.pinv(dictionary, RANK_CUTOFF).T)
    return lambda tiles, out: np.copyto(out, simd.product(tiles, inverse, out.shape[1]))


def threshold(dictionary: np.ndarray, **_: Any) -> Solver:
    """Shrink the responses `Gᵀx` toward zero by their standard deviation over the atoms."""
    analysis = simd.pack(dictionary)

    def solve(tiles: np.ndarray, out: np.ndarray) -> None:
        responses = simd.product(tiles, analysis, out.shape[1])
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
    analysis, synthesis = simd.pack(dictionary), simd.pack(dictionary.T)
    step = float(0.5 / (np.linalg.norm(dictionary, 2) ** 2 + penalty / scale))

    def solve(tiles: np.ndarray, out: np.ndarray) -> None:
        rows = np.arange(len(tiles))
        codes = ahead = np.zeros_like(out)
        ages = np.zeros((len(tiles), 1), np.float32)
        for _ in range(MAX_ROUNDS):
            errors = simd.product(ahead, synthesis, tiles.shape[1]) - tiles[rows]
            prior = penalty * scale * ahead / (scale**2 + ahead**2)
            slopes = 2 * (simd.product(errors, analysis, out.shape[1]) + prior)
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
