import json
import pickle
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from agents.bench import builtin_tasks, clip_tasks, executors, sweep, trial
from agents.bench.trial import ONE_RUN_AT_A_TIME
from dragonfly_env import frame_cache
from dragonfly_env.codes import GaborCode

# Keeps Dask's processes to the loopback address, and off the command's own folder.
FENCE = """
import sys

def check(event, arguments):
    if event in ("socket.bind", "socket.connect") and arguments[1][0] != "127.0.0.1":
        with open({log!r}, "a") as log:
            print(event, arguments[1], file=log)
        raise OSError("only 127.0.0.1 may be used")

sys.addaudithook(check)
"""
AGENT = """
import os, pathlib, time
import numpy as np
from helper import ACTIONS

class Agent:
    def __init__(self, env, seed):
        # The first worker to get this far waits to be killed.
        if seed == 1 and pathlib.Path("is-worker").exists():
            try:
                os.mkdir("../trap")
            except FileExistsError:
                return
            pathlib.Path(f"../trap/{os.getpid()}").touch()
            time.sleep(300)

    def learn(self, steps, progress):
        self.weights = np.random.bytes(8)
        progress(steps)

    def save(self, path):
        path.write_bytes(self.weights)

    def act(self, observation, info):
        return ACTIONS[(int(np.abs(observation).sum()) + np.random.randint(2)) % 5]

def encode(regions):
    return 9 * regions[:, 0]
"""


@pytest.fixture
def cluster(tmp_path_factory, start, wait_for):
    home = tmp_path_factory.mktemp("cluster")
    (home / "sitecustomize.py").write_text(FENCE.format(log=str(home / "strays.txt")))
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def dask(name, *arguments):
        (home / name).mkdir()
        (home / name / "is-worker").touch()
        options = {"path": [home], "cwd": home / name, "stderr": subprocess.DEVNULL}
        return start("-m", "dask", *arguments, *local, **options)

    file = home / "scheduler.json"
    dask("scheduler", "scheduler", "--port", 0, "--scheduler-file", file)
    wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
    address = json.loads(file.read_text())["address"]
    flags = ["--no-nanny", "--nthreads", 2, "--local-directory", "."]

    def with_workers(*names):
        workers = [dask(name, "worker", address, *flags) for name in names]
        return address, {worker.pid: worker for worker in workers}, home

    yield with_workers
    assert not (home / "strays.txt").exists()


@pytest.mark.slow
def test_processes_and_a_cluster_that_loses_a_worker_give_the_same_results(
    cluster, bench, clip, write_module, wait_for, untimed, monkeypatch, no_report
):
    address, workers, home = cluster("first", "second")
    write_module("helper", "ACTIONS = [4, 3, 2, 1, 0]")
    write_module("mine", AGENT)
    GaborCode(seed=3).save("atoms.npz")
    flags = [*clip, "--agents", "rollout,random,neuro-dp,mine:Agent", "--seeds", 2]
    flags += ["--representations", "pixels,mine:encode,atoms.npz"]
    monkeypatch.setattr("agents.cli.bench._QUIET_SECONDS", 0)
    assert bench(*flags, "--out", "here").status == 0
    assert bench(*flags, "--out", "jobs", "--jobs", 2).err.count("of 100,000 steps") == 6

    def pack_and_remove_the_files(runs, pack=executors._pack_code):
        parcel = pack(runs)
        for name in ("helper.py", "mine.py", "atoms.npz"):
            Path(name).unlink()
        return parcel

    def kill_one():
        (trapped,) = wait_for(lambda: list(home.glob("trap/*")))
        workers[int(trapped.name)].kill()

    monkeypatch.setattr(executors, "_pack_code", pack_and_remove_the_files)
    killer = threading.Thread(target=kill_one)
    killer.start()
    ended = bench(*flags, "--out", "dask", "--scheduler", address)
    assert ended.status == 0, ended.out
    assert ended.err.count("of 100,000 steps") == 6
    killer.join()
    assert sorted(worker.poll() is None for worker in workers.values()) == [False, True]
    assert len(untimed("here")) == 2 * 16
    assert untimed("here") == untimed("jobs") == untimed("dask")
    here, *others = (
        sorted(file.read_bytes() for file in Path(out).glob("weights/*/agent"))
        for out in ("here", "jobs", "dask")
    )
    own = [np.random.RandomState(seed).bytes(8) for seed in (0, 1)]
    assert [[*map(kept.count, own)] for kept in (here, *others)] == [[3, 3]] * 3


@pytest.mark.slow
def test_an_adaptive_cluster_is_asked_for_workers(cluster, bench, clip, wait_for):
    from distributed import Client

    address, *_ = cluster()

    def start_a_worker_once_it_is_wanted():
        with Client(address, set_as_default=False) as client:
            try:
                return wait_for(lambda: client.sync(client.scheduler.adaptive_target))
            finally:
                cluster("late")

    with ThreadPoolExecutor(1) as adaptive:
        wanted = adaptive.submit(start_a_worker_once_it_is_wanted)
        assert bench(*clip, "--agents", "greedy", "--scheduler", address).status == 0
        assert wanted.result() == 1


def test_a_task_that_is_sent_needs_no_file(clip):
    frames = np.load("clip.npy")
    (named,) = clip_tasks("clip.npy", "track.txt", region_size=10)
    parcel = executors._pack_run(sweep([named], agents=["neuro-dp"], representations=["pixels"])[0])
    Path("clip.npy").unlink()
    frame_cache.clear()
    arrived = pickle.loads(parcel).train[0].task
    assert arrived.key == named.task.key
    np.testing.assert_array_equal(arrived.frames, frames)


def test_a_built_in_task_is_sent_as_its_background_alone(clip):
    np.save("pond.npy", np.random.default_rng(0).integers(256, size=(1, 9, 16, 3), dtype=np.uint8))
    tasks = builtin_tasks(range(2), background="pond.npy")
    (run, _) = sweep(tasks[:1], test_tasks=tasks[1:], agents=["ppo"], representations=["scene"])
    parcel, expected = executors._pack_run(run), next(tasks[1].task.footage.stream())
    Path("pond.npy").unlink()
    frame_cache.clear()
    assert len(parcel) < 1280 * 720 * 3
    np.testing.assert_array_equal(
        next(pickle.loads(parcel).test[0].task.footage.stream()), expected
    )


@pytest.mark.slow
def test_a_run_that_kills_its_workers_fails_alone(
    clip, write_module, cluster, bench, read_rows, no_report
):
    source = """
        import os
        from agents import Greedy

        def make(env, seed):
            return os._exit(1) if seed == 0 else Greedy(env)
        """
    write_module("killer", source)
    address, workers, _ = cluster("first", "second", "third")
    ended = bench(
        *clip, "--agents", "killer:make", "--seeds", 5, "--scheduler", address, "--out=out"
    )
    assert (ended.status, "--memory-limit 4GB" in ended.out) == (1, True)
    assert [row["seed"] for row in read_rows()] == ["1", "2", "3", "4"]
    assert sum(worker.poll() is None for worker in workers.values()) == 1


def test_a_worker_does_nothing_that_may_import_while_another_run_is_under_way(clip, monkeypatch):
    (run,) = sweep(clip_tasks("clip.npy", "track.txt", region_size=10), agents=["greedy"])
    loads, others_may_run = pickle.loads, []

    def watched(function):
        def call(*arguments):
            with ThreadPoolExecutor(1) as other:
                others_may_run.append(other.submit(is_free).result())
            return function(*arguments)

        return call

    def is_free():
        if free := ONE_RUN_AT_A_TIME.acquire(blocking=False):
            ONE_RUN_AT_A_TIME.release()
        return free

    monkeypatch.setattr(pickle, "loads", watched(loads))
    monkeypatch.setattr(trial, "_versions", watched(dict))
    executors._execute_parcels(pickle.dumps(run), pickle.dumps({}), print, False)
    assert len(others_may_run) >= 3
    assert not any(others_may_run)


@pytest.mark.slow
def test_an_address_that_is_none_is_refused(bench):
    ended = bench("--agents", "greedy", "--scheduler", "tcp://127.0.0.1:port")
    assert ended.status == 2
    assert "no Dask scheduler answers" in ended.err
