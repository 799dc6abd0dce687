"""The results folder under damage, a full disk, a second command, and inputs in its way."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from agents.bench import Benchmark, builtin_tasks, clip_tasks, sweep
from agents.bench.run import key_of
from agents.cli import main
from agents.outputs import lock_folder
from dragonfly_env import InputError
from dragonfly_env.codes import SparseCode
from dragonfly_env.utils.files import WriteError

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "results-v1"


@pytest.fixture
def finished(clip):
    runs = sweep(clip_tasks("clip.npy", "track.txt", region_size=10), agents=["random"])
    Benchmark(runs, out="out").run()
    return runs, Path(f"out/runs/{runs[0].key}.json")


def damaged_copies(content, count):
    """Flipped bits, changed digits, cuts, and values of another type."""
    rng = np.random.default_rng(0)
    digits = [place for place, byte in enumerate(content) if chr(byte).isdigit()]
    for place, digit in zip(
        rng.integers(len(content), size=count), rng.choice(digits, count), strict=True
    ):
        yield (
            content[:place] + bytes([content[place] ^ 1 << rng.integers(8)]) + content[place + 1 :]
        )
        yield content[:digit] + str(rng.integers(10)).encode() + content[digit + 1 :]
        yield content[:place] + content[place + rng.integers(1, 200) :]
    stored = json.loads(content)
    for odd in (None, 1, "x", [], {}, [[]], [{}], [None]):
        yield json.dumps(odd).encode()
        yield from (json.dumps({**stored, name: odd}).encode() for name in stored)
    yield b"[" * 100_000


def loaded(runs, folder):
    try:
        return Benchmark(runs, out=folder).results
    except InputError as error:
        assert "version" in str(error)  # noqa: PT017
        return Benchmark(runs).results


@pytest.mark.slow
def test_no_damage_to_a_record_alters_it(finished):
    runs, file = finished
    intact, outcomes = loaded(runs, "out").records, []
    for content in damaged_copies(file.read_bytes(), 200):
        file.write_bytes(content)
        outcomes.append(loaded(runs, "out").records)
    assert all(records in ({}, intact) for records in outcomes)
    assert outcomes.count({}) > 600


@pytest.mark.slow
def test_no_damage_to_a_record_of_version_1_alters_a_score(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "results")
    runs = sweep(builtin_tasks([0]), agents=["greedy"])
    file = folder / "runs" / f"{runs[0].key}.json"

    def rows():
        results = loaded(runs, folder)
        if not results.records:
            return []
        assert all(isinstance(note, str) for notes in results.notes().values() for note in notes)
        return [*results.rows(), results.curves.to_json()]

    intact, outcomes = rows(), []
    for content in damaged_copies(file.read_bytes(), 200):
        file.write_bytes(content)
        outcomes.append(rows())
    assert len(intact) == 2
    assert [found for found in outcomes if found not in ([], intact)] == []


def test_a_damaged_record_is_run_again_with_a_note_and_kept(bench, clip, finished, no_report):
    _, file = finished
    damaged = file.read_text().replace('"cost": ', '"cost": 1', 1)
    file.write_text(damaged)
    Path("out/sweep.json").write_text('{"runs": 3')
    ended = bench(*clip, "--agents", "random", "--out", "out")
    assert (ended.status, f"{file.name} is damaged" in ended.out) == (0, True)
    assert file.with_suffix(".damaged").read_text() == damaged
    assert "1 of 1 runs were finished" in bench(*clip, "--agents", "random", "--out", "out").err


def test_a_later_versions_record_is_refused_and_left_alone(finished):
    runs, file = finished
    file.write_text(json.dumps({"format": "dragonfly benchmark", "version": 3}))
    with pytest.raises(InputError, match=f"{file.name}.*version 3"):
        Benchmark(runs, out="out")


def test_a_key_of_version_1_serves_only_the_encoder_that_it_was_run_with(clip, write_module):
    write_module("twins", "first = lambda r: r[:, 0] > 2\nsecond = lambda r: r[:, 0] > 3")
    tasks = clip_tasks("clip.npy", "track.txt", region_size=10)
    runs = sweep(tasks, agents=["neuro-dp-direct"], representations=["twins:first", "twins:second"])
    (first,) = Benchmark(runs[:1], out="out").run().runs
    (file,) = Path("out/runs").iterdir()
    settings = {**first.settings, "features": first.legacy_features}
    del settings["encoder"]
    stored = {**json.loads(file.read_text()), "version": 1, "settings": settings}
    del stored["checksum"]
    file.unlink()
    Path(f"out/runs/{key_of(settings)}.json").write_text(json.dumps(stored))
    twin = replace(runs[1], settings={**first.settings, "encoder": "twins:second"})
    benchmark = Benchmark([first, twin], out="out")
    assert (benchmark.pending, benchmark.notes) == ([twin], [])


@pytest.mark.parametrize("agents", ["greedy,rollout", "exact-dp"])
def test_a_failed_write_leaves_the_old_set_whole(bench, clip, no_report, monkeypatch, agents):
    def fill_the_disk(results, folder, animate):
        raise WriteError(folder / "report.html", "No space left on device")

    def outputs():
        return {f.name: f.is_dir() or f.read_bytes() for f in Path("out").iterdir()}

    bench(*clip, "--agents", "greedy", "--out", "out")
    before = outputs()
    monkeypatch.setattr("agents.bench.benchmark.write_report", fill_the_disk)
    ended = bench(*clip, "--agents", agents, "--out", "out")
    assert (ended.status, "Saved" in ended.out, outputs()) == (1, False, before)
    assert f"{Path('out/report.html')} can't be written" in ended.err


def test_a_second_command_is_refused_while_the_first_has_the_folder(
    bench, clip, finished, no_report
):
    flags = [*clip, "--agents", "greedy", "--out", "out"]
    with lock_folder(Path("out")), ThreadPoolExecutor(1) as other:
        ended = other.submit(bench, *flags).result()
    assert (ended.status, "another command is writing" in ended.err) == (2, True)
    assert len(list(Path("out/runs").iterdir())) == 1
    assert bench(*flags).status == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "bench --video clip.npy --track out/results.csv",
        "bench --test-video clip.npy --test-track out/runs/../results.csv",
        "bench --video clip.npy --track out/runs/track.txt",
        "probe --video clip.npy --track out/probe.csv",
        "probe --representations out/pca.npz,PCA",
    ],
)
def test_an_input_is_never_replaced(clip, capsys, arguments):
    Path("out/runs").mkdir(parents=True)
    files = [
        Path("out", name) for name in ("results.csv", "runs/track.txt", "probe.csv", "pca.npz")
    ]
    for file in files:
        shutil.copy("track.txt", file)
    SparseCode(np.eye(25)).save(files[-1])
    before = [file.read_bytes() for file in files]
    with pytest.raises(SystemExit, match="2"):
        main([*arguments.split(), "--out", "out"])
    assert "Give another --out" in capsys.readouterr().err
    assert [file.read_bytes() for file in files] == before


def test_a_tilde_is_the_home_folder(bench, clip, tmp_path, monkeypatch, no_report):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert bench(*clip, "--agents", "greedy", "--out=~/x").status == 0
    assert (Path("home/x/results.csv").exists(), Path("~").exists()) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a name that isn't UTF-8")
@pytest.mark.slow
def test_probe_keeps_a_names_control_characters_from_the_terminal(clip, capsys):
    name = os.fsdecode(b"\x1b[2J\xff.npz")
    SparseCode(np.eye(25)).save(name)
    with pytest.raises(SystemExit, match="0"):
        main(["probe", *clip, "--representations", name, "--regions", "9", "--out", "out"])
    printed = "".join(capsys.readouterr())
    assert ("\x1b" in printed, "\\x1b[2J" in printed) == (False, True)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.slow
def test_ctrl_c_while_workers_start_prints_no_traceback(clip, start, wait_for):
    code = "import signal, agents.cli as c; signal.signal(2, signal.default_int_handler); c.main()"
    flags = [*clip, "--agents", "greedy,rollout", "--jobs", 2]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = start("-c", code, "bench", *flags, start_new_session=True, **pipes)

    def is_importing(process):
        return "spawn_main" in " ".join(process.cmdline()) and process.cpu_times().user > 0.1

    wait_for(lambda: any(map(is_importing, psutil.Process(command.pid).children())))
    os.killpg(command.pid, signal.SIGINT)  # A terminal signals the command's whole group.
    printed, errors = command.communicate(timeout=60)
    assert (command.returncode, errors.strip()) == (130, b"")
    assert b"0 of 2 runs are done" in printed
