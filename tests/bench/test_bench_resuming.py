import importlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import psutil
import pytest

from agents.bench import Benchmark, clip_tasks, sweep
from dragonfly_env import InputError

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


@pytest.mark.parametrize("edited", ["pixel", "track", "encoder", "agent", "fingerprint"])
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
    elif edited == "fingerprint":
        sys.modules["mine"].Agent.fingerprint = "other weights"
    else:
        write_module("mine", AGENT.format(action=3))
    assert pending() == 1
    Benchmark(runs_of(), out="out").run()
    assert (len(list(Path("out/runs").iterdir())), finished.read_bytes()) == (2, before)


EDITABLE = """
STEP = 1
calls = 0

class Agent:
    reach = 2

    def __init__(self, env, first=3, *, last=5):
        global calls
        calls += 1

    def act(self, observation, info):
        return 4
"""


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("edit", ["= 1", "= 2", "=3", "=5", "return 4"])
def test_a_module_that_was_edited_since_its_import_is_refused_until_it_is_reloaded(
    clip, write_module, monkeypatch, edit, is_known
):
    def key():
        return runs_of(representations=None)[0].key

    write_module("mine", EDITABLE)
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("mine")
    module.Agent(None)
    before = is_known and key()
    Path("mine.py").write_text(EDITABLE.replace(edit, edit[:-1] + "0", 1))
    with pytest.raises(InputError, match=r"importlib.reload\(mine\)"):
        key()
    importlib.reload(module)
    assert key() != before


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_edit_during_a_benchmark_never_runs_under_the_old_key(clip, write_module, jobs):
    write_module("mine", AGENT.format(action=4))
    benchmark = Benchmark(runs_of(representations=None))
    Path("mine.py").write_text(AGENT.format(action=1))
    results = benchmark.run(jobs=jobs)
    if jobs == 1:
        assert [row["actions"] for row in results.rows()] == [[4] * 10]
    else:
        ((_, failure),) = results.failed
        assert "mine:Agent has changed since the benchmark began" in failure.message


def test_a_class_in_a_notebooks_cell_is_keyed_by_its_code(clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "cell", cell := types.ModuleType("cell"))

    def key(action):
        exec(AGENT.format(action=action), vars(cell))
        return runs_of(agents=["cell:Agent"], representations=None)[0].key

    assert key(4) == key(4) != key(3)


@pytest.mark.parametrize(
    "member",
    [
        "def __init__(self, env):\n    self.fingerprint = 'weights 3'",
        "def __init__(self, env):\n    vars(self).update(fingerprint='weights 3')",
        "@property\ndef fingerprint(self):\n    return 'weights 3'",
    ],
)
def test_a_fingerprint_that_the_key_cant_cover_is_refused(bench, clip, write_module, member):
    write_module("mine", AGENT.format(action=4) + textwrap.indent(member, "    "))
    ended = bench(*clip, "--agents", "mine:Agent")
    assert ended.status != 0
    assert "not in __init__, and not as a property" in ended.out + ended.err


def test_other_hyperparameters_reuse_nothing(clip, monkeypatch):
    from agents import hyperparameters

    (before,) = runs_of(agents=["ppo"], representations=None)
    monkeypatch.setitem(hyperparameters.TUNED["ppo"]["state"], "gamma", 0.5)
    assert runs_of(agents=["ppo"], representations=None)[0].key != before.key


def test_the_tables_of_other_runs_are_shelved(bench, clip, read_rows, no_report):
    bench(*clip, "--agents", "greedy", "--out", "out")
    assert "moved" not in bench(*clip, "--agents", "greedy,rollout", "--out", "out").out
    before = Path("out/results.csv").read_bytes()
    assert "moved" in bench(*clip, "--agents", "exact-dp", "--out", "out").out
    assert Path("out/earlier/1/results.csv").read_bytes() == before
    assert [row["agent"] for row in read_rows()] == ["exact-dp"]


def test_a_users_own_results_file_is_not_overwritten(bench, clip, no_report):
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
@pytest.mark.slow
def test_a_failure_is_reported_and_the_rest_go_on(
    bench, clip, write_module, read_rows, no_plots, fault, jobs, message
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
@pytest.mark.slow
@pytest.mark.parametrize(("stop", "jobs"), [("SIGINT", 1), ("SIGINT", 2), ("SIGKILL", 2)])
def test_a_stopped_command_leaves_no_worker_and_resumes(
    bench, clip, write_module, start, wait_for, read_rows, no_report, stop, jobs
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
