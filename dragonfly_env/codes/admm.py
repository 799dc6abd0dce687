"""The L1 solver in plain NumPy: the reference for the kernels of `lasso`, and their fallback.

It minimizes `‖Wz − x‖² + 2τ‖z‖₁` by over-relaxed ADMM, with the same steps and the same stopping
rule as the kernels. `lasso` explains the rule.
"""

from typing import NamedTuple

import numpy as np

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
FIRST_STEP = 6.0
"""ρ before the first round, for unit atoms, in units of τ/‖x‖."""


class Tuning(NamedTuple):
    """The steps, and the limits of the three stopping tests as shares of the objective."""

    schedule: np.ndarray
    tau: float
    longest_atom: float
    first_step: float
    max_misfit: float
    max_overstep: float
    max_gap: float
    max_rounds: int


def tune(dictionary: np.ndarray, penalty: float, tolerance: float, max_rounds: int) -> Tuning:
    """The settings that both forms of the solver use."""
    pixels, atoms = dictionary.shape
    norms = np.linalg.norm(dictionary, axis=0)
    return Tuning(
        schedule=np.array(OVERCOMPLETE_SCHEDULE if atoms > 1.5 * pixels else COMPLETE_SCHEDULE),
        tau=penalty / 2,
        longest_atom=float(norms.max()),
        first_step=FIRST_STEP * float(norms.mean()) * penalty / 2,
        max_misfit=tolerance / 2,
        max_overstep=tolerance / 50 * float(norms.mean()) ** 2,
        max_gap=1.2 * tolerance**0.5 / max(1, atoms / pixels) ** 0.75,
        max_rounds=max_rounds,
    )


class PlainLasso:
    """Gives the codes that `Lasso` does, to rounding, with no compiled code."""

    def __init__(
        self, dictionary: np.ndarray, penalty: float, tolerance: float, max_rounds: int = 20_000
    ) -> None:
        self._tuning = tune(dictionary, penalty, tolerance, max_rounds)
        dictionary = dictionary.astype(float)
        energies, self._axes = np.linalg.eigh(dictionary @ dictionary.T)
        self._energies, self._atoms = energies.clip(0), self._axes.T @ dictionary

    def __call__(self, tiles: np.ndarray, out: np.ndarray) -> int:
        """Write the tiles' codes to the zeroed `out`. Return how many didn't converge."""
        tuning, atoms = self._tuning, self._atoms
        norms = np.linalg.norm(tiles.astype(float), axis=1)
        # Where no atom's response can reach τ, zero is optimal.
        rows = np.flatnonzero(norms * tuning.longest_atom > tuning.tau)
        x, rho = tiles[rows] @ self._axes, tuning.first_step / norms[rows, np.newaxis]
        z = u = np.zeros((len(rows), atoms.shape[1]))
        for count in range(tuning.max_rounds):
            if not len(rows):
                break
            alpha, growth = tuning.schedule[:, min(count, tuning.schedule.shape[1] - 1)]
            rho, u = rho * growth, u / growth
            # a = (WᵀW + ρI)⁻¹(Wᵀx + ρ(z − u)), by the matrix inversion lemma.
            theta = rho * (x - (z - u) @ atoms.T) / (self._energies + rho)
            slopes = theta @ atoms
            a = z - u + slopes / rho
            w = alpha * a + (1 - alpha) * z + u
            u = w.clip(-tuning.tau / rho, tuning.tau / rho)
            out[rows] = z = w - u
            going = ~self._are_solved(x, z, theta, slopes)
            rows, x, rho, z, u = (values[going] for values in (rows, x, rho, z, u))
        return len(rows)

    def _are_solved(
        self, x: np.ndarray, z: np.ndarray, theta: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        tuning, tiny = self._tuning, np.finfo(np.float32).tiny
        residual = x - z @ self._atoms.T
        objective = _squares(residual) + 2 * tuning.tau * np.abs(z).sum(axis=1)
        overstep = _squares(slopes - slopes.clip(-tuning.tau, tuning.tau))
        # The dual at c·θ, for the best c that keeps every slope within τ, bounds the optimum.
        product, square = (theta * x).sum(axis=1), _squares(theta)
        steepest = np.abs(slopes).max(axis=1)
        c = np.minimum(tuning.tau / (steepest + tiny), product / (square + tiny)).clip(0)
        return (
            (_squares(residual - theta) <= tuning.max_misfit * objective)
            & (overstep <= tuning.max_overstep * objective)
            & (objective - c * (2 * product - c * square) <= tuning.max_gap * objective)
        )


def _squares(rows: np.ndarray) -> np.ndarray:
    return (rows * rows).sum(axis=1)
