"""Env steps a second, under random actions, with the resets counted."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.speed.timing import Row, Settings, alternate

CARTPOLE = "CartPole-v1"
MINIGRID = "minigrid:MiniGrid-Empty-8x8-v0"
NUM_ENVS = 256


def rows(settings: Settings) -> Iterator[Row]:
    for work, kind, peer, steps, goal in [
        ("state observation", "", CARTPOLE, 30_000, 1),
        ("pixels", "Pixels", MINIGRID, 6_000, 5),
        ("over-complete code, warm cache", "Overcomplete", MINIGRID, 6_000, 5),
    ]:
        ids = f"dragonfly_env:DragonflyTrack{kind}-v0", peer
        runs = [_single(gym.make(env_id, disable_env_checker=True), steps) for env_id in ids]
        ours, theirs = alternate(*runs, repeats=settings.repeats)
        yield Row(f"steps, {work}", peer.removeprefix("minigrid:"), goal, ours, theirs, "steps/s")

    for work, tasks, wanted in [("one task", 0, 2), ("200 tasks", range(200), 2)]:
        ours, theirs = alternate(
            _vector(gym.make_vec("dragonfly_env:DragonflyTrack-v0", NUM_ENVS, task=tasks)),
            _vector(gym.make_vec(CARTPOLE, NUM_ENVS, "vector_entry_point")),
            repeats=settings.repeats,
        )
        yield Row(
            f"{NUM_ENVS} envs, {work}", "CartPole's native one", wanted, ours, theirs, "steps/s"
        )


def _single(env: Any, steps: int) -> Callable[[], float]:
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()

    def run() -> float:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return run


def _vector(envs: Any) -> Callable[[], float]:
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(3000, NUM_ENVS))
    envs.reset(seed=0)

    def run() -> float:
        for batch in actions:
            envs.step(batch)
        return actions.size

    return run
