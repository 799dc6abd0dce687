import numba
import numpy as np
import pytest
from sklearn.linear_model import lars_path

from dragonfly_env import InputError
from dragonfly_env.codes import GaborCode, SparseCode, learn_dictionary, sample_tiles, solvers
from dragonfly_env.codes.simd import multiply_sparse, pack, pad_columns, product
from dragonfly_env.codes.tiles import remove_means
from dragonfly_env.video import open_video

COUNT = 10


def by_homotopy(code, tiles):
    """scikit-learn's LARS. It runs on scaled tiles, since its cut-offs are absolute."""
    gain = 1e3
    options = {"alpha_min": gain * code.penalty / 2 / tiles.shape[1], "max_iter": 5000}
    paths = (lars_path(code.dictionary, gain * x, method="lasso", **options) for x in tiles)
    return np.array([coefficients[:, -1] for _, _, coefficients in paths]) / gain


@numba.njit
def multiply_each_row(rows, matrix, out, places):
    for row in range(len(rows)):
        multiply_sparse(rows, row, matrix, out, places)


def hard_tiles(kind):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-4.5:5, -4.5:5].reshape(2, -1)
    angles, offsets = rng.uniform(-3, 3, (2, COUNT, 1))
    return {
        "uncentered flat": np.linspace(0.1, 1, COUNT)[:, None] * np.ones(100),
        "saturated edges": remove_means(1.0 * (np.cos(angles) * x + np.sin(angles) * y > offsets)),
        "saturated noise": remove_means(rng.choice([0.0, 1.0], (COUNT, 100))),
        "nearly flat": remove_means(rng.choice([0, 1 / 255], (COUNT, 100)) + x / 1000),
    }[kind]


@pytest.mark.parametrize("overcompleteness", [1, 2.25])
@pytest.mark.parametrize(
    "kind", ["natural", "uncentered flat", "saturated edges", "saturated noise", "nearly flat"]
)
@pytest.mark.slow
def test_total_objective_is_within_the_tolerance(kind, overcompleteness, tiles, objective):
    code = GaborCode(overcompleteness)
    x = tiles[:COUNT].astype(float) if kind == "natural" else hard_tiles(kind)
    optimum = objective(code, x, by_homotopy(code, x)).sum()
    assert -1e-6 < objective(code, x, code.encode(x)).sum() / optimum - 1 < 1e-3


@pytest.mark.parametrize("penalty", [0.01, 0.02, 0.05])
@pytest.mark.slow
def test_total_objective_when_a_few_like_atoms_explain_a_faint_tile(penalty, pictures, objective):
    learned = learn_dictionary(sample_tiles(pictures, 2000), 144, batches=60, progress=False)
    code, x = SparseCode(learned.dictionary, penalty=penalty), hard_tiles("nearly flat")
    optimum = objective(code, x, by_homotopy(code, x)).sum()
    assert -1e-6 < objective(code, x, code.encode(x)).sum() / optimum - 1 < 1e-3


@pytest.mark.parametrize("clip", ["drone_045", "bird_025"])
def test_total_objective_on_real_clips(clip, data, objective):
    x = sample_tiles([next(open_video(data / "clips" / f"{clip}.mp4").stream())], 30).astype(float)
    code = GaborCode(2.25)
    optimum = objective(code, x, by_homotopy(code, x)).sum()
    assert -1e-6 < objective(code, x, code.encode(x)).sum() / optimum - 1 < 1e-3


@pytest.mark.parametrize(("tile_size", "atoms"), [(2, 1), (4, 7), (4, 16), (5, 70), (12, 40)])
@pytest.mark.parametrize(("method", "accuracy"), [("l1", 1e-5), ("feature_sign", 1e-7)])
def test_solvers_agree_with_the_quadratic_program(
    method, accuracy, tile_size, atoms, pictures, objective, quadratic_program
):
    """With atoms of unequal length, in shapes that aren't whole vectors."""
    rng = np.random.default_rng(atoms)
    dictionary = rng.standard_normal((tile_size**2, atoms)) * rng.uniform(0.1, 0.4, atoms)
    code = SparseCode(dictionary, method=method, penalty=0.02, tolerance=1e-6)
    x = sample_tiles(pictures, 4, tile_size=tile_size)
    expected = objective(code, x, quadratic_program(code, x))
    np.testing.assert_allclose(objective(code, x, code.encode(x)), expected, rtol=accuracy)


def test_kernel_takes_the_steps_of_plain_admm(tiles):
    atoms, tau, x = GaborCode(2.25).dictionary, 0.005, tiles[0].astype(float)
    rho, z, u = solvers.FIRST_STEP * tau / np.linalg.norm(x), np.zeros(225), np.zeros(225)
    for alpha, growth in zip(*solvers.OVERCOMPLETE_SCHEDULE, strict=True):
        rho, u = rho * growth, u / growth
        a = np.linalg.solve(atoms.T @ atoms + rho * np.eye(225), atoms.T @ x + rho * (z - u))
        w = alpha * a + (1 - alpha) * z + u
        u = w.clip(-tau / rho, tau / rho)
        z = w - u
    out = np.zeros((1, 225), np.float32)
    rounds = len(solvers.OVERCOMPLETE_SCHEDULE[0])
    assert solvers.Lasso(atoms, 2 * tau, 0.0, rounds).solve(tiles[:1], out) == rounds
    np.testing.assert_allclose(out[0], z, atol=1e-4 * np.abs(z).max())


@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 1, 1), (7, 100, 225), (13, 70, 130)])
@pytest.mark.slow
def test_dense_and_sparse_products_match_numpy_and_each_other(rows, inner, columns):
    rng = np.random.default_rng(0)
    left = pad_columns(rng.standard_normal((rows, inner)).clip(0))
    right = rng.standard_normal((inner, columns))
    dense = product(left, pack(right))
    np.testing.assert_allclose(dense[:, :columns], left[:, :inner] @ right, atol=1e-4)
    sparse = np.empty_like(dense)
    multiply_each_row(left, pad_columns(right), sparse, np.empty(inner, np.uint32))
    np.testing.assert_array_equal(sparse, dense)


def test_repeated_atoms_are_no_obstacle(tiles, objective):
    code = GaborCode()
    doubled = SparseCode(np.hstack([code.dictionary, -code.dictionary]))
    totals = [objective(c, tiles[:50], c.encode(tiles[:50])).sum() for c in (code, doubled)]
    assert totals[0] == pytest.approx(totals[1], rel=1e-3)


def test_tiles_that_cannot_converge_are_refused(tiles):
    with pytest.raises(InputError, match=r"didn't converge.* \[0, 1\]"):
        GaborCode().encode([tiles[0], tiles[1] * 1e12])
