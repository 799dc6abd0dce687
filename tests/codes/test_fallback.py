import os
import subprocess
import sys

import numpy as np
import pytest

from dragonfly_env.codes import GaborCode, fallback, learn_dictionary
from dragonfly_env.codes.admm import PlainLasso
from dragonfly_env.codes.lasso import Lasso


@pytest.mark.parametrize("overcompleteness", [0.5, 1, 2.25])
@pytest.mark.parametrize("rounds", [3, 20_000])
def test_the_kernels_give_the_plain_solvers_codes(tiles, overcompleteness, rounds):
    x = np.vstack([tiles[:40], np.zeros((1, 100), np.float32)])
    dictionary = GaborCode(overcompleteness).dictionary
    fast, plain = np.zeros((2, len(x), dictionary.shape[1]), np.float32)
    short = [
        solver(dictionary, 0.01, 1e-3, rounds)(x, out)
        for solver, out in ((Lasso, fast), (PlainLasso, plain))
    ]
    assert [count > 0 for count in short] == [rounds == 3] * 2
    # Rounding may let a tile stop a round sooner in one of them.
    assert (np.abs(fast - plain).max(axis=1) < 1e-4).mean() > 0.9
    np.testing.assert_allclose(fast, plain, atol=0.01)


@pytest.mark.parametrize("method", ["l1", "least_squares", "threshold", "cauchy"])
def test_every_method_works_when_the_kernels_cannot_be_imported(
    tiles, method, monkeypatch, request
):
    expected = GaborCode(2.25, method=method).encode(tiles[:3])
    request.addfinalizer(fallback._failure.cache_clear)
    fallback._failure.cache_clear()
    for name in ("lasso", "products"):
        monkeypatch.setitem(sys.modules, f"dragonfly_env.codes.{name}", None)
    with pytest.warns(RuntimeWarning, match="plain NumPy"):
        codes = GaborCode(2.25, method=method).encode(tiles[:3])
    np.testing.assert_allclose(codes, expected, atol=0.01 * np.abs(expected).max())
    with pytest.warns(RuntimeWarning, match="plain NumPy"):
        assert learn_dictionary(tiles, 8, batches=1, batch_size=8, update="dual").atoms == 8


@pytest.mark.slow
def test_the_l1_code_works_with_numba_switched_off():
    script = (
        "from dragonfly_env.codes import SparseCode as S; print(S([[1]]).encode([[0.5]])[0, 0])"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"plain NumPy" in done.stderr
    assert float(done.stdout) == pytest.approx(0.5 - 0.01 / 2, abs=2e-3)
