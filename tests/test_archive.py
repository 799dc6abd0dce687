import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.codes import SparseCode
from dragonfly_env.utils.files import load_archive, save_archive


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


@pytest.mark.parametrize("version", ["one", [1, 1], np.nan])
def test_a_version_that_is_no_number_is_refused(tmp_path, version):
    np.savez(tmp_path / "thing.npz", format="thing", version=version)
    with pytest.raises(InputError, match="its version"):
        load_archive(tmp_path / "thing.npz", "thing", 1)


def test_a_shape_that_damage_made_smaller_is_noticed(tmp_path):
    path = tmp_path / "thing.npz"
    save_archive(path, "thing", 1, numbers=np.arange(30_000))
    path.write_bytes(path.read_bytes().replace(b"(30000,)", b"(10000,)"))
    with pytest.raises(InputError, match="checksum"):
        load_archive(path, "thing", 1)


@pytest.mark.slow
def test_a_damaged_file_is_refused_or_reads_as_it_was_saved(tmp_path):
    path, rng = tmp_path / "code.npz", np.random.default_rng(0)
    code = SparseCode(np.eye(4) + 0.5, penalty=0.2)
    code.save(path)
    intact, refusals = path.read_bytes(), 0
    directory = intact.index(b"PK\1\2")
    for trial in range(600):
        damaged = bytearray(intact)
        # The ZIP's directory has no checksum, so half of the damage is aimed there.
        place = rng.integers(directory * (trial % 2), len(intact))
        if trial % 10:
            damaged[place] ^= 1 << int(rng.integers(8))
        else:
            damaged[place : place + rng.integers(200)] = rng.bytes(rng.integers(200))
        path.write_bytes(damaged)
        try:
            assert SparseCode.load(path) == code
        except InputError:
            refusals += 1
    assert refusals > 300
