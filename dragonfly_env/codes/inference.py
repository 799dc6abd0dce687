"""Ways to find a tile's coefficients, besides the fast L1 solver of `lasso`. This loads Numba.

Each is a `Solver`: built once for a dictionary, then called on batches from any thread.
"""

from collections.abc import Callable

import numpy as np

from dragonfly_env.codes.simd import multiplier

Solver = Callable[[np.ndarray, np.ndarray], int]
"""Writes the codes of tiles to a zeroed array, and returns how many didn't converge."""


def pseudoinverse(dictionary: np.ndarray) -> np.ndarray:
    """The matrix that takes a tile to its least-squares code of smallest norm."""
    return np.linalg.pinv(dictionary, 1e-10)


def least_squares(dictionary: np.ndarray) -> Solver:
    """Minimize `‖Ga − x‖²`: the paper's equation 11."""
    invert = multiplier(pseudoinverse(dictionary).T)

    def solve(tiles: np.ndarray, out: np.ndarray) -> int:
        out[:] = invert(tiles)
        return 0

    return solve


def threshold(dictionary: np.ndarray) -> Solver:
    """Shrink the responses `Gᵀx` toward zero by their standard deviation over the atoms."""
    analyze = multiplier(dictionary)

    def solve(tiles: np.ndarray, out: np.ndarray) -> int:
        responses = analyze(tiles)
        spread = responses.std(axis=1, keepdims=True)
        np.subtract(responses, responses.clip(-spread, spread), out=out)
        return 0

    return solve


def feature_sign(dictionary: np.ndarray, penalty: float) -> Solver:
    """Minimize `‖Ga − x‖² + penalty·‖a‖₁` exactly, by Lee, Battle, Raina and Ng's search.

    With the coefficients' signs guessed the problem is quadratic. The search solves that, walks
    toward the solution as long as it pays, and corrects the guess.
    """
    tau = penalty / 2

    def walk(atoms: np.ndarray, x: np.ndarray, start: np.ndarray, signs: np.ndarray) -> np.ndarray:
        gram = atoms.T @ atoms
        # With more active atoms than pixels, the ridge sends the walk along their null space.
        gram[np.diag_indices_from(gram)] *= 1 + 1e-12
        goal = np.linalg.solve(gram, atoms.T @ x - tau * signs)
        crossing = np.flatnonzero(start * goal < 0)
        shares = np.append(start[crossing] / (start - goal)[crossing], 1.0)
        stops = start + shares[:, None] * (goal - start)
        stops[np.arange(len(crossing)), crossing] = 0
        costs = ((stops @ atoms.T - x) ** 2).sum(axis=1) + penalty * np.abs(stops).sum(axis=1)
        return stops[costs.argmin()]

    def search(x: np.ndarray, out: np.ndarray) -> bool:
        code = np.zeros(len(out))
        slack = 1e-7 * tau + 1e-9 * np.linalg.norm(x)
        for _ in range(100 * len(x)):
            signs = np.sign(code)
            slopes = (x - dictionary @ code) @ dictionary
            if (np.abs(slopes - tau * signs)[signs != 0] <= slack).all():
                newcomer = np.abs(slopes * (signs == 0)).argmax()
                if signs[newcomer] or abs(slopes[newcomer]) <= tau + slack:
                    return True
                signs[newcomer] = np.sign(slopes[newcomer])
            active = np.flatnonzero(signs)
            code[active] = out[active] = walk(dictionary[:, active], x, code[active], signs[active])
        return False

    def solve(tiles: np.ndarray, out: np.ndarray) -> int:
        return sum(not search(x, code) for x, code in zip(tiles.astype(float), out, strict=True))

    return solve


def cauchy(
    dictionary: np.ndarray, penalty: float, scale: float, tolerance: float, max_steps: int = 20_000
) -> Solver:
    """Descend `‖Ga − x‖² + penalty·scale·Σ log(1 + (a/scale)²)` from zero to a local minimum.

    The method is Nesterov's accelerated gradient, restarted whenever it heads uphill. A tile stops
    when no slope exceeds √tolerance of the penalty's steepest, which is `penalty`.
    """
    analyze, synthesize = multiplier(dictionary), multiplier(dictionary.T)
    step = float(0.5 / (np.linalg.norm(dictionary, 2) ** 2 + penalty / scale))

    def gradient(codes: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        errors = synthesize(codes) - tiles
        prior = penalty * scale * codes / (scale**2 + codes**2)
        return 2 * (analyze(errors) + prior)

    def solve(tiles: np.ndarray, out: np.ndarray) -> int:
        rows = np.arange(len(tiles))
        codes = ahead = np.zeros_like(out)
        ages = np.zeros((len(tiles), 1), np.float32)
        for _ in range(max_steps):
            slopes = gradient(ahead, tiles[rows])
            going = np.abs(slopes).max(axis=1) > penalty * tolerance**0.5
            if not going.all():
                out[rows[~going]] = ahead[~going]
                rows, codes, ahead, ages, slopes = (
                    values[going] for values in (rows, codes, ahead, ages, slopes)
                )
                if not len(rows):
                    break
            change = ahead - step * slopes - codes
            ages = (ages + 1) * ((slopes * change).sum(axis=1, keepdims=True) < 0)
            codes = codes + change
            ahead = codes + ages / (ages + 3) * change
        out[rows] = codes
        return len(rows)

    return solve


def matching_pursuit(dictionary: np.ndarray, penalty: float) -> Solver:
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

    def solve(tiles: np.ndarray, out: np.ndarray) -> int:
        for x, code in zip(tiles.astype(float), out, strict=True):
            pursue(x, code)
        return 0

    return solve
