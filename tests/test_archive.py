import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.archive import load_archive, save_archive


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_arrays_come_back_under_the_exact_name(tmp_path):
    save_archive(tmp_path / "thing.bin", "thing", 1, numbers=[1, 2])
    assert [path.name for path in tmp_path.iterdir()] == ["thing.bin"]
    archive = load_archive(tmp_path / "thing.bin", "thing", 2)
    assert archive["numbers"].tolist() == [1, 2]
    with pytest.raises(InputError, match="no array 'other'"):
        archive["other"]


def test_a_pickle_in_the_file_never_runs(tmp_path):
    trap = np.array([Trap(tmp_path / "ran")], object)
    np.savez(tmp_path / "thing.npz", format="thing", version=1, numbers=trap)
    with pytest.raises(InputError, match="not a saved thing"):
        load_archive(tmp_path / "thing.npz", "thing", 1)
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused_by_name(tmp_path):
    path = tmp_path / "thing.npz"
    with pytest.raises(InputError, match=r"thing\.npz can't be read"):
        load_archive(path, "thing", 1)
    save_archive(path, "thing", 2)
    with pytest.raises(InputError, match="Upgrade"):
        load_archive(path, "thing", 1)
    with pytest.raises(InputError, match="not a saved other"):
        load_archive(path, "other", 2)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        load_archive(path, "thing", 2)
    with pytest.raises(InputError, match="can't be written"):
        save_archive(tmp_path / "missing" / "thing.npz", "thing", 1)
