import numpy as np
import pytest
from scipy.stats import chisquare
from sklearn.linear_model import Ridge

from agents.neuro_dp.kernels import shuffled_orders
from agents.neuro_dp.solvers import DirectSolver, IncrementalSolver
from dragonfly_env import InputError

WIDE, TALL = (11, 30), (30, 11)


def problem(shape, rank=None):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=shape) * rng.uniform(0.1, 3, (shape[0], 1))
    if rank:
        rows = rng.integers(-3, 4, (shape[0], rank)) @ rng.integers(-3, 4, (rank, shape[1]))
    return rows.astype(np.float32), rng.normal(size=shape[0])


@pytest.mark.parametrize("shape", [WIDE, TALL])
@pytest.mark.parametrize("step_size", [0.002, "fixed", "normalized"])
def test_the_iterates_are_those_of_equation_8(shape, step_size):
    rows, targets = problem(shape)
    solution = IncrementalSolver(rows, step_size=step_size, max_sweeps=20).solve(targets, 0)
    rows, weights, norms = rows.astype(float), np.zeros(shape[1]), []
    for _ in range(20):
        for v, beta in zip(rows, targets, strict=True):
            named = {"fixed": 1 / max(row @ row for row in rows), "normalized": 1 / (v @ v)}
            weights -= named.get(step_size, step_size) * (v @ weights - beta) * v
        norms.append(np.linalg.norm(rows @ weights - targets))
    np.testing.assert_allclose(solution.change, weights, atol=1e-10)
    np.testing.assert_allclose(solution.residual_norms, norms, atol=1e-10)
    assert not solution.has_settled


def test_a_residual_that_swings_for_thousands_of_sweeps_is_not_given_up_on():
    rng = np.random.default_rng(1)
    rows, targets = (1 + 0.05 * rng.normal(size=WIDE)).astype(np.float32), rng.normal(size=11)
    solution = IncrementalSolver(rows, max_sweeps=100_000).solve(targets, 1e-6)
    np.testing.assert_allclose(solution.fitted, targets, atol=1e-5)


def test_shuffles_are_uniform_over_the_permutations():
    orders = np.zeros((12_000, 4), np.uint32)
    shuffled_orders(orders, np.random.default_rng(0).integers(0, 2**32, orders.shape, np.uint32))
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert np.sort(distinct).tolist() == [[0, 1, 2, 3]] * 24
    assert chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("shape", [WIDE, TALL])
@pytest.mark.parametrize("rank", [None, 4])
@pytest.mark.parametrize("single_precision", [False, True])
def test_the_direct_solver_equals_lstsq(monkeypatch, shape, rank, single_precision):
    if single_precision:
        monkeypatch.setattr("agents.neuro_dp.solvers._SINGLE_PRECISION_FROM", 1)
    rows, targets = problem(shape, rank)
    rows[:, 2] = 0
    solver = DirectSolver(rows)
    for each in (targets, targets[::-1] + 5):
        expected = np.linalg.lstsq(rows.astype(float), each, rcond=1e-10)[0]
        np.testing.assert_allclose(solver.solve(each, 1e-11).change, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [WIDE, TALL])
def test_both_solvers_give_scikit_learns_ridge(shape):
    rows, targets = problem(shape)
    expected = Ridge(alpha=7, fit_intercept=False).fit(rows.astype(float), targets).coef_
    shuffled = IncrementalSolver(rows, rng=np.random.default_rng(0), ridge=7, max_sweeps=9999)
    for solver in (DirectSolver(rows, ridge=7), shuffled):
        solution = solver.solve(targets, 1e-10)
        np.testing.assert_allclose(solution.change, expected, atol=1e-8)
        assert solution.has_settled


def test_a_step_that_diverges_is_refused_with_a_safe_one():
    rows, targets = problem(WIDE)
    with pytest.raises(InputError, match=r"diverges at step_size=1\. .* safe up to 0\.00"):
        IncrementalSolver(rows, step_size=1.0, max_sweeps=1000).solve(targets, 0)
