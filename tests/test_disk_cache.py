import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dragonfly_env import InputError, disk_cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DRAGONFLY_CACHE", str(tmp_path))
    return tmp_path


def test_any_damage_is_a_miss(folder):
    array, rng = np.arange(60, dtype=np.uint8).reshape(3, 20), np.random.default_rng(0)
    disk_cache.put("a", array)
    assert np.array_equal(disk_cache.get("a"), array)
    [file] = folder.glob("*/*")
    whole = file.read_bytes()
    for place in range(len(whole)):
        flipped = bytes([whole[place] ^ 1 << rng.integers(8)])
        for damaged in (whole[:place], whole[:place] + flipped + whole[place + 1 :]):
            file.write_bytes(damaged)
            assert disk_cache.get("a") is None


def test_the_least_recently_used_entries_go_at_the_bound(folder, monkeypatch):
    monkeypatch.setenv("DRAGONFLY_CACHE_GIB", str(100_000 / 2**30))
    for number in range(40):
        disk_cache.put(str(number), np.zeros(10_000, np.uint8))
        os.utime(disk_cache._path(str(number)), (number, number))
        assert disk_cache.get("0") is not None
        assert sum(file.stat().st_size for file in disk_cache.folder.glob("*/*")) <= 100_000
    assert "39" in disk_cache
    assert "1" not in disk_cache


def test_clearing_spares_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    disk_cache.put("a", np.ones(3))
    disk_cache.clear()
    assert sum(file.stat().st_size for file in disk_cache.folder.glob("*/*")) == 0
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_reader_never_sees_half_of_a_write():
    array = np.arange(200_000)
    disk_cache.put("a", array)

    def write_and_read(_):
        disk_cache.put("a", array)
        return np.array_equal(disk_cache.get("a"), array)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(40)))


def test_a_bad_bound_is_named(monkeypatch):
    monkeypatch.setenv("DRAGONFLY_CACHE_GIB", "lots")
    with pytest.raises(InputError, match="DRAGONFLY_CACHE_GIB"):
        disk_cache.put("a", np.ones(3))
