import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from agents.bench import Benchmark, clip_tasks, sweep

ENCODER = "def encode(regions):\n    return regions[:, {row}]\n"
AGENT = """
class Agent:
    def __init__(self, env):
        pass

    def act(self, observation, info):
        return {action}
"""
STALLING = """
import os, pathlib, time

class Agent:
    def __init__(self, env, seed):
        with open("begun.txt", "a") as log:
            print(seed, file=log)
        if seed >= 2 and pathlib.Path("stall").exists():
            pathlib.Path(f"stalled-{os.getpid()}").touch()
            time.sleep(300)

    def act(self, observation, info):
        return 4
"""


def runs_of(*, region_size=10, video="clip.npy", **settings):
    tasks = clip_tasks(video, "track.txt", region_size=region_size)
    defaults = {"agents": ["mine:Agent"], "representations": ["features:encode"]}
    return sweep(tasks, **{**defaults, **settings})


@pytest.fixture
def finished(clip, write_module):
    write_module("mine", AGENT.format(action=4))
    write_module("features", ENCODER.format(row=0))
    Benchmark(runs_of(), out="out").run()
    (file,) = Path("out/runs").iterdir()
    return file


def pending(**settings):
    return len(Benchmark(runs_of(**settings), out="out").pending)


def test_a_finished_run_is_kept_with_its_settings_and_versions(finished):
    stored = json.loads(finished.read_text())
    assert (stored["version"], stored["settings"]["agent"]) == (2, "mine:Agent")
    assert stored["versions"]["numpy"] == np.__version__
    assert (pending(), pending(seeds=3)) == (0, 2)


def test_a_renamed_video_is_the_same_task(finished):
    Path("clip.npy").rename("renamed.npy")
    assert pending(video="renamed.npy") == 0


@pytest.mark.parametrize("change", [{"steps": 7}, {"view": 3}, {"preview": 2}, {"region_size": 12}])
def test_other_settings_reuse_nothing(finished, change):
    assert pending(**change) == 1


@pytest.mark.parametrize("edited", ["pixel", "track", "encoder", "agent"])
def test_edited_files_reuse_and_overwrite_nothing(finished, write_module, edited):
    before = finished.read_bytes()
    if edited == "pixel":
        frames = np.load("clip.npy")
        frames[5, 5, 5] ^= 1
        np.save("clip.npy", frames)
    elif edited == "track":
        Path("track.txt").write_text(Path("track.txt").read_text().replace("45,45", "45,46"))
    elif edited == "encoder":
        write_module("features", ENCODER.format(row=1))
    else:
        write_module("mine", AGENT.format(action=3))
    assert pending() == 1
    Benchmark(runs_of(), out="out").run()
    assert (len(list(Path("out/runs").iterdir())), finished.read_bytes()) == (2, before)


def test_other_hyperparameters_reuse_nothing(clip, monkeypatch):
    from agents import hyperparameters

    (before,) = runs_of(agents=["ppo"], representations=None)
    monkeypatch.setitem(hyperparameters.TUNED["ppo"]["state"], "gamma", 0.5)
    assert runs_of(agents=["ppo"], representations=None)[0].key != before.key


def test_the_tables_of_other_runs_are_shelved(bench, clip, read_rows):
    bench(*clip, "--agents", "greedy", "--out", "out")
    assert "moved" not in bench(*clip, "--agents", "greedy,rollout", "--out", "out").out
    before = Path("out/results.csv").read_bytes()
    assert "moved" in bench(*clip, "--agents", "exact-dp", "--out", "out").out
    assert Path("out/earlier/1/results.csv").read_bytes() == before
    assert [row["agent"] for row in read_rows()] == ["exact-dp"]


def test_a_users_own_results_file_is_not_overwritten(bench, clip):
    Path("results.csv").write_text("mine")
    bench(*clip, "--agents", "greedy", "--out", ".")
    assert Path("earlier/1/results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("fault", "jobs", "message"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(0)", 1, "SystemExit"),
        ("os._exit(3)", 2, "its process died"),
    ],
)
def test_a_failure_is_reported_and_the_rest_go_on(
    bench, clip, write_module, read_rows, fault, jobs, message
):
    source = f"""
        import os, sys
        from agents import Greedy

        def make(env, seed):
            if seed == 0 and os.path.exists("broken"):
                {fault}
            return Greedy(env)
        """
    write_module("fragile", source)
    Path("broken").touch()
    flags = [*clip, "--agents", "fragile:make", "--seeds", 3, "--out", "out"]
    ended = bench(*flags, "--jobs", jobs)
    assert ended.status == 1
    assert message in ended.out
    assert "Only 2 of its 3 runs" in ended.out
    assert message in Path("out/failures.txt").read_text()
    assert message in Path("out/report.html").read_text(encoding="utf-8")
    assert [row["seed"] for row in read_rows()] == ["1", "2"]

    Path("broken").unlink()
    ended = bench(*flags)
    assert (ended.status, len(read_rows()), Path("out/failures.txt").exists()) == (0, 3, False)
    assert "2 of 3 runs were finished before" in ended.err


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize(("stop", "jobs"), [("SIGINT", 1), ("SIGINT", 2), ("SIGKILL", 2)])
def test_a_stopped_command_leaves_no_worker_and_resumes(
    bench, clip, write_module, start, wait_for, read_rows, stop, jobs
):
    write_module("stalling", STALLING)
    Path("stall").touch()
    flags = [*clip, "--agents", "stalling:Agent", "--seeds", 4, "--out", "out"]
    # A shell starts its background jobs with Ctrl-C ignored.
    code = (
        "import signal, agents.cli as cli; signal.signal(2, signal.default_int_handler); cli.main()"
    )
    command = start("-c", code, "bench", *flags, "--jobs", jobs, stdout=subprocess.PIPE)
    wait_for(lambda: len(list(Path().glob("stalled-*"))) == jobs)
    workers = [psutil.Process(int(file.name[8:])) for file in Path().glob("stalled-*")]
    os.kill(command.pid, getattr(signal, stop))
    printed = command.communicate(timeout=60)[0]
    wait_for(lambda: all(map(has_ended, workers)))
    if stop == "SIGINT":
        assert (command.returncode, len(read_rows())) == (130, 2)
        assert b"2 of 4 runs are done" in printed

    Path("stall").unlink()
    Path("begun.txt").unlink()
    assert bench(*flags).status == 0
    assert (Path("begun.txt").read_text().split(), len(read_rows())) == (["2", "3"], 4)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
