import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from joblib import cpu_count
from threadpoolctl import threadpool_info

from dragonfly_env.codes import GaborCode
from dragonfly_env.codes.threads import default_threads


def test_threads_change_neither_the_bits_nor_any_global_setting(tiles):
    alone = GaborCode(threads=1).encode(tiles)
    before = threadpool_info()
    np.testing.assert_array_equal(GaborCode(threads=3).encode(tiles), alone)
    assert threadpool_info() == before


@pytest.mark.parametrize(("limit", "most"), [("", None), ("1", 1), ("1,4", 1), ("9999", None)])
def test_default_is_the_cores_within_omp_num_threads(limit, most, monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert default_threads() == (most or cpu_count())


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "start", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
@pytest.mark.slow
def test_workers_take_one_core_and_give_the_same_code(start, tiles, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = GaborCode(threads=2)
    expected = code.encode(tiles)
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        assert pool.submit(default_threads).result(60) == 1
        np.testing.assert_allclose(pool.submit(code.encode, tiles).result(60), expected, atol=1e-3)


def run(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


@pytest.mark.slow
def test_import_is_light_and_the_kernel_comes_from_the_disk_cache(tiles):
    GaborCode().encode(tiles[:1])
    script = """
import sys
from dragonfly_env.codes import GaborCode
print(sorted({"numba", "scipy", "rich", "joblib"} & set(sys.modules)))
GaborCode().encode([[0.5] * 100])
from dragonfly_env.codes.solvers import _solve
print(len(_solve.stats.cache_hits), len(_solve.stats.cache_misses))
"""
    assert run(script).splitlines() == ["[]", "1 0"]


@pytest.mark.slow
def test_a_cpu_without_wide_vectors_gives_the_same_code(tiles, tmp_path, objective):
    np.save(tmp_path / "tiles.npy", tiles[:50])
    script = f"""
import numpy as np
from dragonfly_env.codes import GaborCode
path = {str(tmp_path / "tiles.npy")!r}
np.save(path, GaborCode(2.25).encode(np.load(path)))
"""
    run(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))
    code = GaborCode(2.25)
    here, there = code.encode(tiles[:50]), np.load(tmp_path / "tiles.npy")
    np.testing.assert_allclose(
        objective(code, tiles[:50], there), objective(code, tiles[:50], here), rtol=1e-3
    )
