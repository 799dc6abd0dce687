import errno
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agents.outputs import lock_folder, protect_inputs, replace_together
from dragonfly_env import InputError
from dragonfly_env.utils.files import WriteError, atomic_write, user_path, write_bytes


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def fail_to_write(path):
    with atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")


def replace(folder, after=lambda staged: None):
    with replace_together(folder, remove=["c"]) as staged:
        write_bytes(staged / "a", b"new")
        write_bytes(staged / "b", b"new")
        after(staged)


@pytest.fixture
def old(tmp_path):
    for name in ("a", "b", "c", "mine"):
        (tmp_path / name).write_text("old")
    return contents(tmp_path)


NEW = {"a": "new", "b": "new", "mine": "old"}


def test_a_path_means_what_it_would_in_a_shell(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert user_path("out", "~/x") == tmp_path / "home" / "x"
    assert user_path("out", "~draft.csv") == tmp_path / "~draft.csv"
    for wrong in (3, "a\0b"):
        with pytest.raises(InputError, match=r"out .* a path"):
            user_path("out", wrong)


def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path, old):
    with pytest.raises(OSError, match="a can't be written: No space") as caught:
        fail_to_write(tmp_path / "a")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert contents(tmp_path) == old


def test_threads_may_write_one_file(tmp_path):
    versions = [bytes([number]) * 100_000 for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_bytes, [tmp_path / "a"] * 16, versions))
    assert [file.read_bytes() in versions for file in tmp_path.iterdir()] == [True]


def test_a_set_is_replaced_together_or_not_at_all(tmp_path, old):
    with pytest.raises(WriteError) as caught:
        replace(tmp_path, lambda staged: fail_to_write(staged / "d"))
    assert (caught.value.path, contents(tmp_path)) == (tmp_path / "d", old)
    replace(tmp_path)
    assert contents(tmp_path) == NEW


def test_a_folder_is_never_replaced_by_a_file(tmp_path, old):
    (tmp_path / "d").mkdir()
    with pytest.raises(WriteError, match="d can't be written: it is a folder"):
        replace(tmp_path, lambda staged: write_bytes(staged / "d", b"new"))
    assert contents(tmp_path) == {**old, "d": False}


@pytest.mark.parametrize("moves", range(8))
def test_a_process_that_dies_between_any_two_moves_mixes_nothing(tmp_path, old, monkeypatch, moves):
    allowed, move = iter(range(moves)), Path.replace

    def move_or_die(source, destination):
        if next(allowed, None) is None:
            raise SystemExit
        return move(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", move_or_die)
        patch.setattr(Path, "rename", move_or_die)
        with pytest.raises(SystemExit):
            replace(tmp_path)
    assert len({contents(tmp_path).get(name) for name in "abc"} - {None}) <= 1
    with lock_folder(tmp_path):
        # Two files are staged, three moved out, and one more move commits the set.
        assert contents(tmp_path) == (old if moves < 6 else NEW)


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        with lock_folder(tmp_path):
            replace(tmp_path)
            with pytest.raises(InputError, match="another command is writing"):
                pool.submit(replace, tmp_path).result()
        pool.submit(replace, tmp_path).result()


def test_an_output_that_would_harm_an_input_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("d").mkdir()
    for name in ("d/1.jpg", "d/track.csv", "elsewhere.jpg"):
        Path(name).touch()
    Path("link").symlink_to("d")
    Path("d/2.jpg").symlink_to("../elsewhere.jpg")
    inputs = ["~/d/track.csv", "d", None, "absent"]
    harmful = ["link/track.csv", "new/../d/track.csv", "d/1.jpg", "d/new.PNG", "elsewhere.jpg", "."]
    for output in harmful:
        with pytest.raises(InputError, match="input"):
            protect_inputs([output], inputs)
    protect_inputs(["d/path.csv", "d/out/sheet.jpg", "sheet.jpg", "absent"], inputs)
