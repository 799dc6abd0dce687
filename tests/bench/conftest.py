import csv
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from agents.cli import main

CHECKOUT = Path(__file__).parents[2]

# The target darts faster than a tracker moves, so greedy falls behind an agent that leaves early.
FLIGHT = [(15, 15)] * 4 + [(35, 15), (55, 15)] + [(55, 35)] * 5


@dataclass
class Ended:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def every_checkpoint(monkeypatch):
    """These agents learn in no time, which would leave none for their curves."""
    monkeypatch.setattr("agents.bench.trial.CHECKPOINT_SHARE", float("inf"))


@pytest.fixture
def checkout():
    return CHECKOUT


@pytest.fixture
def clip(tmp_path, monkeypatch):
    """The flags of a tiny clip, which lies in the current folder."""
    monkeypatch.chdir(tmp_path)
    np.save("clip.npy", np.random.default_rng(0).integers(256, size=(11, 50, 70), dtype=np.uint8))
    np.savetxt("track.txt", FLIGHT, fmt="%d", delimiter=",")
    return ["--video", "clip.npy", "--track", "track.txt", "--region-size", "10"]


@pytest.fixture
def bench(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(["bench", *map(str, arguments)])
        return Ended(exit_.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def read_rows():
    def read(file="out/results.csv"):
        with Path(file).open(newline="", encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    return read


@pytest.fixture
def untimed(read_rows):
    """A folder's results and curves, without the columns that differ from run to run."""

    varying = {"seconds", "cpu_seconds", "run"}  # The key has the version of the user's code.

    def read(folder):
        rows = read_rows(f"{folder}/results.csv") + read_rows(f"{folder}/curves.csv")
        return [{name: row[name] for name in row.keys() - varying} for row in rows]

    return read


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a user's module, as a new process would find it."""
    names = set()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source), encoding="utf-8")
        sys.modules.pop(name, None)
        sys.path_importer_cache.pop(str(tmp_path), None)
        names.add(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def start():
    """Starts Python with some arguments, and ends it with the test."""
    started = []

    def start(*arguments, path=(), **options):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, CHECKOUT]))}
        started.append(
            subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return found

    return wait


@pytest.fixture
def no_plots(monkeypatch):
    """Leaves the slowest part out of the report."""
    monkeypatch.setattr("agents.bench.report.write_plots", lambda *arguments: {})


@pytest.fixture
def tiny_suite(tmp_path, monkeypatch):
    """Puts a few tiny tasks in each split of the suite. Any folder will do as its data."""
    from dragonfly_env import Task
    from dragonfly_env.suite import Split
    from dragonfly_env.suite import suite as _suite
    from examples.visual_v1 import VisualV1

    def task(flight, picture):
        moves = np.random.default_rng(flight).integers(-16, 17, size=(7, 2))
        targets = np.clip(35 + moves.cumsum(axis=0), 5, 64)
        frames = np.random.default_rng([flight, *picture.encode()]).integers(60, size=(7, 70, 70))
        for frame, (x, y) in zip(frames, targets, strict=True):
            frame[y - 3 : y + 3, x - 3 : x + 3] = 255
        return Task(frames.astype(np.uint8), targets, region_size=10)

    def build(split, looks, data):
        first = {"train": 0, "validation": 10, "test": 40}[split.role] + 20 * bool(split.clips)
        made = [task(first + place, f"{split.look} {split.sceneries[0]}") for place in range(4)]
        for place, each in enumerate(made if split.clips else ()):
            each.footage.clip_name = f"clip{first + place}"
        return made

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Split, "build", build)
    monkeypatch.setattr(_suite, "checked_folder", Path)
    # The published episodes are of the true tasks.
    monkeypatch.setattr("agents.bench.results.reference_file", lambda name: Path(f"{name}.jsonl"))
    return VisualV1("clips")


@pytest.fixture
def no_report(monkeypatch):
    def write_report(results, folder, animate):
        (folder / "report.html").write_text(str(len(results.runs)))

    monkeypatch.setattr("agents.bench.benchmark.write_report", write_report)
