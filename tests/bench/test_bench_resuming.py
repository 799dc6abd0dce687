import _thread
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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
    return len(Benchmark(runs_of(**settings), out="out", resume=True).pending)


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


@pytest.mark.parametrize("edited", ["pixel", "track"])
def test_edited_footage_reuses_and_overwrites_nothing(finished, edited):
    before = finished.read_bytes()
    if edited == "pixel":
        frames = np.load("clip.npy")
        frames[5, 5, 5] ^= 1
        np.save("clip.npy", frames)
    else:
        Path("track.txt").write_text(Path("track.txt").read_text().replace("55,35", "55,36"))
    assert pending() == 1
    Benchmark(runs_of(), out="out", resume=True).run()
    assert (len(list(Path("out/runs").iterdir())), finished.read_bytes()) == (2, before)


@pytest.fixture
def weighted(bench, clip, write_module, read_rows, no_report):
    """Runs an agent that reads its action from a file, and gives each seed's regret."""
    write_module("mine", AGENT.format(action="int(__import__('numpy').loadtxt('weights.txt'))"))

    def run(action, *flags):
        Path("weights.txt").write_text(str(action))
        ended = bench(*clip, "--agents", "mine:Agent,greedy", "--out", "out", *flags)
        return ended, [int(row["cost"]) for row in read_rows() if row["agent"] != "greedy"]

    return run


# The costs of standing still at (15, 15), and of going left to (5, 15).
STILL, LEFT = 400 + 1600 + 5 * 2000, 3 * 100 + 900 + 2500 + 5 * 2900


def test_the_users_code_runs_again_unless_it_is_resumed(weighted):
    assert weighted(4, "--seeds", 2)[1] == [STILL] * 2
    ended, costs = weighted(0)
    assert (costs, "Without --resume, mine:Agent is run anew" in ended.out) == ([LEFT], True)
    assert "1 of 2 runs were finished before" in ended.err
    # The second seed of the first command is still in the folder, and is of other weights.
    ended, costs = weighted(0, "--seeds", 2, "--resume")
    assert (costs, "3 of 4 runs were finished before" in ended.err) == ([LEFT] * 2, True)
    assert len(list(Path("out/runs").iterdir())) == 6


def test_a_command_that_finished_no_run_is_still_the_one_that_is_resumed(weighted):
    weighted(4)
    assert weighted("damaged")[0].status == 1
    assert weighted(0, "--resume")[1] == [LEFT]


def test_the_users_encoder_runs_again_unless_it_is_resumed(finished):
    runs = runs_of(agents=["neuro-dp-direct"])
    Benchmark(runs, out="out").run()
    assert [len(Benchmark(runs, out="out", resume=r).pending) for r in (False, True)] == [1, 0]


@pytest.mark.slow
def test_an_edit_during_a_benchmark_doesnt_reach_its_processes(clip, write_module):
    source = """
        import os, pathlib, time

        def make(env):
            pathlib.Path(f"begun-{os.getpid()}").touch()
            while len(list(pathlib.Path().glob("begun-*"))) < 2:
                time.sleep(0.01)
            pathlib.Path("mine.py").write_text("1 / 0")
            return lambda observation: 4
        """
    write_module("editor", source)
    write_module("mine", AGENT.format(action=4))
    runs = runs_of(agents=["editor:make", "mine:Agent"], representations=None, seeds=2)
    finished = Benchmark(runs).run(jobs=2).finished
    assert [record.scores[0]["cost"] for _, record in finished] == [STILL] * 4


def test_other_hyperparameters_reuse_nothing(clip, monkeypatch):
    from agents import hyperparameters

    (before,) = runs_of(agents=["ppo"], representations=None)
    monkeypatch.setitem(hyperparameters.TUNED["ppo"]["state"], "gamma", 0.5)
    assert runs_of(agents=["ppo"], representations=None)[0].key != before.key


def test_a_repeated_command_brings_its_tables_back(bench, clip, read_rows, no_report):
    bench(*clip, "--agents", "greedy,rollout", "--out", "out")
    before = Path("out/results.csv").read_bytes()
    bench(*clip, "--agents", "exact-dp", "--out", "out")
    assert [row["agent"] for row in read_rows()] == ["exact-dp"]
    assert "2 of 2 runs were" in bench(*clip, "--agents", "greedy,rollout", "--out", "out").err
    assert Path("out/results.csv").read_bytes() == before


def test_a_users_own_results_file_is_not_overwritten(bench, clip, no_report):
    Path("results.csv").write_text("mine")
    ended = bench(*clip, "--agents", "greedy", "--out", ".")
    assert (ended.status, Path("results.csv").read_text()) == (2, "mine")
    assert "Give another --out" in ended.err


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
    ended = bench(*flags, "--resume")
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
        assert b"2 of 4 runs are done. The same command, with --resume, resumes." in printed

    Path("stall").unlink()
    Path("begun.txt").unlink()
    assert bench(*flags, "--resume").status == 0
    assert (Path("begun.txt").read_text().split(), len(read_rows())) == (["2", "3"], 4)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_ctrl_c_stops_processes_where_no_signal_wakes_a_wait(clip, write_module, wait_for):
    """As on Windows: `interrupt_main` only sets the flag that Python looks at between steps."""
    write_module("stalling", STALLING)
    Path("stall").touch()
    runs = runs_of(agents=["stalling:Agent"], representations=None, seeds=3)[2:]

    def interrupt():
        (stalled,) = wait_for(lambda: list(Path().glob("stalled-*")))
        worker = psutil.Process(int(stalled.name[8:]))
        _thread.interrupt_main()
        return wait_for(lambda: has_ended(worker))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as user:
        ended = user.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            Benchmark(runs).run(jobs=2)
    signal.signal(signal.SIGINT, before)
    assert ended.result()
