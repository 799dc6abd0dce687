"""The dictionary update: minimize `Σ ‖Ga − x‖²` over atoms whose norm is at most 1.

Both methods need only `gram = Σ aaᵀ` and `moments = Σ axᵀ`. They update `rows`, which is Gᵀ, in
place, and leave alone an atom that no code uses.
"""

import numpy as np

from dragonfly_env.utils.compiled import kernel


@kernel(fastmath=True, error_model="numpy")
def block_coordinate_pass(rows: np.ndarray, gram: np.ndarray, moments: np.ndarray) -> None:
    """Give each atom in turn its best value, `g + (moments − gram·rows)ⱼ / gramⱼⱼ`, shortened."""
    atoms, pixels = rows.shape
    best = np.empty(pixels, rows.dtype)
    for j in range(atoms):
        if gram[j, j] > 0:
            for i in range(pixels):
                best[i] = moments[j, i]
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


def lagrange_dual(rows: np.ndarray, gram: np.ndarray, moments: np.ndarray) -> None:
    """Solve for all atoms at once: `rows = (gram + Λ)⁻¹·moments`, at the dual's best Λ ≥ 0."""
    from scipy.optimize import minimize

    used = np.flatnonzero(gram.diagonal() > 0)
    if not len(used):
        return
    unit = float(gram.diagonal().mean())
    a, b = gram[np.ix_(used, used)].astype(float) / unit, moments[used].astype(float) / unit
    # Each multiplier is sought in units that even out the dual's curvature.
    scales = np.sqrt(a.diagonal())

    def atoms_at(multipliers: np.ndarray) -> np.ndarray:
        return np.linalg.solve(a + np.diag(multipliers * scales), b)

    def negative_dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        atoms = atoms_at(multipliers)
        return np.vdot(atoms, b) + multipliers @ scales, (1 - (atoms**2).sum(axis=1)) * scales

    result = minimize(
        negative_dual,
        0.1 * scales,
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-6 * scale, None) for scale in scales],  # Above zero, as `gram` may be singular.
        options={"ftol": 1e-13, "gtol": 1e-6},
    )
    atoms = atoms_at(result.x)
    rows[used] = atoms / np.linalg.norm(atoms, axis=1, keepdims=True).clip(1)
