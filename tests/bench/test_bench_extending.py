"""What docs/architecture.md says of adding something, done from outside the package."""

import subprocess
from pathlib import Path

import gymnasium as gym
import pytest

from agents.bench import Benchmark, clip_tasks, sweep
from agents.bench.trial import isolated

ENV = """
import gymnasium as gym
import numpy as np
from dragonfly_env import Scenario
from dragonfly_env.envs import ModelEnv
from dragonfly_env.models import Model

class Corridor(Model):
    \"""Cell 1 is dear, and all beyond it are free.\"""

    def __init__(self, cells):
        here = np.arange(cells)
        moves = np.stack([here, np.minimum(here + 1, cells - 1)], axis=1)
        super().__init__(
            successors=moves[..., None], probabilities=[1.0], action_masks=np.ones((cells, 2)),
            tie_order=[0, 1], horizon=6, start=0, cost_unit=1.0,
        )
        self.costs = np.array([1.0, 2.0] + [0.0] * (cells - 2))

    def cost(self, stage, states):
        return self.costs[states]

class CorridorScenario(Scenario):
    start_options = ()

    def __init__(self, cells):
        self.model, self.key = Corridor(cells), cells

    def observe(self, stage, states):
        return np.float32(states)[..., None]

    def describe(self, stage, state, chance=0.0):
        place = np.array([state, 0])
        return {
            "stage": stage, "state": state, "position": place, "task_index": 0,
            "task_key": self.key, "cost": float(self.model.cost(stage, state)),
        }

    frame = state_from = None

class CorridorEnv(ModelEnv):
    def __init__(self, cells=3):
        space = gym.spaces.Box(0, cells, (1,))
        super().__init__([CorridorScenario(cells)], space, random_start=False, render_mode=None)

    _draw = None

gym.register("Corridor-v0", CorridorEnv, disable_env_checker=True)
"""
OBSERVATION = """
import gymnasium as gym
import numpy as np
from dragonfly_env.features import FeatureSource
from dragonfly_env.wrappers import RegionObservation

class OneHotSource(FeatureSource):
    def __init__(self, size):
        self.space, self.fingerprint = gym.spaces.Box(0, 1, (size,)), "one-hot"

    def one(self, scenario, stage, state):
        return np.eye(scenario.model.n_states, dtype=np.float32)[state]

class OneHot(RegionObservation):
    def __init__(self, env):
        super().__init__(env, OneHotSource(env.unwrapped.model.n_states))
"""
AGENT = """
class Hesitant:
    given = "{observation}"

    def __init__(self, env):
        assert env.observation_space.shape == (4,)

    def act(self, observation, info):
        return int(observation[0] == 1)
"""
TWINS = """
def dark(regions):
    return regions.mean(axis=(1, 2))[:, None] < 0.001

def darker(regions):
    return regions.mean(axis=(1, 2))[:, None] < 0.0001
"""
LATE_TORCH = """
class Agent:
    def __init__(self, env):
        import torch

        print("drew", torch.rand(1).item(), torch.get_num_threads())

    def act(self, observation, info):
        return 4
"""


@pytest.mark.slow
def test_an_env_an_observation_and_an_agent_are_one_file_each(bench, clip, write_module, read_rows):
    for name, source in {"corridor": ENV, "one_hot": OBSERVATION, "hesitant": AGENT}.items():
        write_module(name, source)
    flags = ["--env", "corridor:Corridor-v0", "--env-option", "cells=4", "--out", "out"]
    flags += ["--agents", "greedy,exact-dp,neuro-dp,hesitant:Hesitant"]
    flags += ["--representations", "one_hot:OneHot"]
    try:
        ended = bench(*flags, "--jobs", 2)
        assert ended.status == 0, ended.out
        # Stay: 6 × 1. Cross: 1 + 2. Stop halfway: 1 + 5 × 2.
        assert [row["cost"] for row in read_rows()] == ["6", "3", "3", "11"]
        assert Path("out/report.html").exists()

        runs = sweep(env="corridor:Corridor-v0", env_options={"cells": 4}, agents=["greedy"])
        assert [len(Benchmark(runs, out="out", resume=r).pending) for r in (False, True)] == [1, 0]
    finally:
        gym.registry.pop("Corridor-v0", None)


def test_two_encoders_that_answer_every_test_picture_alike_get_two_keys(clip, write_module):
    write_module("twins", TWINS)
    tasks = clip_tasks("clip.npy", "track.txt", region_size=10)
    first, second = sweep(
        tasks, agents=["neuro-dp"], representations=["twins:dark", "twins:darker"]
    )
    assert first.settings["features"] == second.settings["features"]
    assert first.key != second.key


@pytest.mark.slow
def test_an_agent_that_imports_torch_late_is_seeded(clip, write_module, start):
    torch = pytest.importorskip("torch")
    write_module("late", LATE_TORCH)
    flags = [*clip, "--agents", "late:Agent", "--seeds", 2]
    command = start(
        "-c", "import agents.cli as c; c.main()", "bench", *flags, stdout=subprocess.PIPE
    )
    lines = command.communicate()[0].decode().splitlines()
    draws = [torch.rand(1, generator=torch.Generator().manual_seed(seed)).item() for seed in (0, 1)]
    assert lines[:2] == [f"drew {draw} 1" for draw in draws]


@pytest.mark.slow
def test_a_run_seeds_the_gpus_generators_and_puts_them_back(monkeypatch):
    torch, calls = pytest.importorskip("torch"), []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: "as they were")
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", calls.append)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", calls.append)
    with isolated(7):
        assert calls == [7]
    assert calls == [7, "as they were"]
