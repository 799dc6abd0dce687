import os
import random
import shutil
import sys

import numpy as np
import pytest

from agents.bench import Benchmark, clip_tasks, sweep
from dragonfly_env import frame_cache
from dragonfly_env.codes import GaborCode

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_example_agent_learns_the_optimum_and_gets_a_curve(bench, clip, checkout, read_rows):
    shutil.copytree(checkout / "examples", "examples")
    ended = bench(
        *clip, "--agents", "examples.own_agent:QLearning", "--steps", 4000, "--out", "out"
    )
    (row,), curve = read_rows(), read_rows("out/curves.csv")
    assert (row["regret"], row["steps"], row["representation"]) == ("0", "4000", "none")
    assert [int(point["steps"]) for point in curve] == list(range(200, 4001, 200))
    assert int(curve[0]["regret"]) > 0
    assert "the stage, the state and rewards" in ended.out


def test_the_example_encoder_and_a_saved_code_hold_the_values(bench, clip, checkout, read_rows):
    shutil.copytree(checkout / "examples", "examples")
    GaborCode(seed=3).save("atoms.npz")
    names = "examples.own_encoder:edges,atoms.npz"
    bench(*clip, "--agents", "neuro-dp", "--representations", names, "--out", "out")
    assert [(row["representation"], row["regret"]) for row in read_rows()] == [
        (name, "0") for name in names.split(",")
    ]


def test_a_run_pays_for_its_own_encoding_and_not_for_its_checkpoints(
    bench, clip, write_module, monkeypatch, read_rows
):
    write_module(
        "metered",
        """
        encoded = 0

        def encoder(regions):
            global encoded
            encoded += len(regions)
            return regions[:, 0]

        class Sitter:
            def __init__(self, env):
                self.env = env

            def learn(self, steps, progress):
                self.env.reset()
                for step in range(1, steps + 1):
                    progress(step)
                    self.env.step(4)

            def act(self, observation, info):
                return 4
        """,
    )
    # A clock that ticks once for each region that is encoded.
    for clock in ("agents.bench.trial.clocks", "agents.evaluation.clocks"):
        monkeypatch.setattr(clock, lambda: np.full(2, float(sys.modules["metered"].encoded)))
    flags = ["--agents", "metered:Sitter", "--representations", "metered:encoder", "--steps", 10]
    bench(*clip, *flags, "--seeds", 2, "--out", "out")
    assert [(row["seconds"], row["steps"]) for row in read_rows()] == [("11", "10")] * 2


def test_global_generators_are_seeded_for_a_run_and_then_put_back(
    bench, clip, write_module, untimed, monkeypatch
):
    write_module(
        "careless",
        """
        import random
        import numpy as np

        class Agent:
            def __init__(self, env):
                self.space = env.action_space

            def act(self, observation, info):
                return (random.randrange(5) + np.random.randint(5) + self.space.sample()) % 5
        """,
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    for folder in ("first", "second"):
        random.random()
        before = random.getstate()
        bench(*clip, "--agents", "careless:Agent", "--seeds", 2, "--out", folder)
        assert (random.getstate(), os.environ["OMP_NUM_THREADS"]) == (before, "3")
    assert untimed("first") == untimed("second")
    assert untimed("first")[0]["cost"] != untimed("first")[1]["cost"]


def test_frames_are_made_once_even_if_the_cache_is_too_small(clip, write_module, monkeypatch):
    source = """
        class Agent:
            def __init__(self, env):
                for task_index in (0, 1, 0, 1):
                    env.reset(options={"task_index": task_index})

            def act(self, observation, info):
                return 4
        """
    write_module("restless", source)
    train = clip_tasks("clip.npy", "track.txt", region_size=10, starts=[0, 1])
    np.save("other.npy", 255 - np.load("clip.npy"))
    [test] = clip_tasks("other.npy", "track.txt", region_size=10)
    kind, streams = type(test.task.footage), []
    stream = kind.stream
    monkeypatch.setattr(kind, "stream", lambda *a, **k: streams.append(1) or stream(*a, **k))
    monkeypatch.setattr(frame_cache, "max_bytes", 10_000)
    frame_cache.clear()
    runs = sweep(train, test_tasks=[test], agents=["restless:Agent"], representations=["pixels"])
    assert not Benchmark(runs).run().failures
    assert (len(streams), frame_cache.max_bytes) == (3, 10_000)


def test_an_agent_that_looks_at_its_env_sees_the_one_that_it_plays(
    bench, clip, write_module, read_rows
):
    write_module(
        "looking",
        """
        from agents import ExactDP, Greedy

        class Looker:
            def __init__(self, env):
                self.env = env

            def learn(self, steps, progress):
                self.env.reset()
                progress(steps // 2)

            def act(self, observation, info):
                assert (self.env.action_masks() == info["action_mask"]).all()
                return Greedy(self.env).act(observation, info)

        def exact(env):
            return ExactDP(env)

        exact.learns = False
        """,
    )
    agents = "greedy,looking:Looker,looking:exact"
    assert bench("--agents", agents, "--tasks=0,1", "--test-tasks=2", "--out=out").status == 0
    regrets = {row["agent"]: row["regret"] for row in read_rows()}
    assert regrets["looking:Looker"] == regrets["greedy"] != regrets["looking:exact"] == "0"
    curve = [row for row in read_rows("out/curves.csv") if row["agent"] == "looking:Looker"]
    assert [row["regret"] for row in curve] == [regrets["greedy"]] * 2


def test_steps_that_cant_be_counted_are_left_empty(bench, clip, write_module, read_rows):
    write_module(
        "aside",
        """
        class Aside:
            def __init__(self, env): ...
            def learn(self, steps): ...
            def act(self, observation, info): return 4
        """,
    )
    ended = bench(*clip, "--agents", "aside:Aside", "--out", "out")
    assert (ended.status, "No env step was counted" in ended.out) == (0, True)
    assert read_rows()[0]["steps"] == ""
    ended = bench(*clip, "--agents", "neuro-dp", "--representations", "aside:Aside")
    assert (ended.status, "an instance to call" in ended.err) == (2, True)
