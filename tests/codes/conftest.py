import numpy as np
import pytest
from scipy.optimize import minimize
from skimage import data as photographs

from dragonfly_env.codes import sample_tiles


@pytest.fixture(scope="session")
def pictures():
    return [photographs.camera(), photographs.grass(), photographs.gravel(), photographs.brick()]


@pytest.fixture(scope="session")
def tiles(pictures):
    return sample_tiles(pictures, 600)


@pytest.fixture(scope="session")
def objective():
    """Equation 13 for each tile."""

    def objective(code, tiles, codes):
        errors = codes @ code.dictionary.T - tiles
        return (errors**2).sum(axis=1) + code.penalty * np.abs(codes).sum(axis=1, dtype=float)

    return objective


@pytest.fixture(scope="session")
def quadratic_program():
    """Solves the paper's appendix A2 with SciPy: y = (a⁺, a⁻) ≥ 0 minimizes ½yᵀPy + qᵀy."""

    def solve(code, tile):
        gram, response = code.dictionary.T @ code.dictionary, code.dictionary.T @ tile
        p = 2 * np.block([[gram, -gram], [-gram, gram]])
        q = code.penalty + 2 * np.concatenate([-response, response])
        y = minimize(
            lambda y: (y @ p @ y / 2 + q @ y, p @ y + q),
            np.zeros(len(q)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * len(q),
            options={"ftol": 1e-15, "gtol": 1e-10},
        ).x
        return y[: code.atoms] - y[code.atoms :]

    return lambda code, tiles: np.array([solve(code, tile) for tile in tiles])


@pytest.fixture(scope="session")
def planted():
    """A random dictionary of 64×128, and 20 codes with four coefficients each of about ±1."""
    rng = np.random.default_rng(0)
    dictionary = rng.standard_normal((64, 128))
    codes = np.zeros((20, 128))
    for code in codes:
        code[rng.choice(128, 4, replace=False)] = rng.choice([-1, 1], 4) * rng.uniform(0.8, 1.2, 4)
    return dictionary / np.linalg.norm(dictionary, axis=0), codes
