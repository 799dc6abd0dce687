"""The game on 1,000 flights: steps, first use, a second process, and memory."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import cv2
import gymnasium as gym
import numpy as np

from benchmarks.measuring import measure
from benchmarks.speed.stepping import MINIGRID, _single
from benchmarks.speed.timing import Row, Settings, alternate
from dragonfly_env import Task, scene_cache
from dragonfly_env.codes import GaborCode

GAME, SCENE = "dragonfly_env:DragonflyTrackGame-v0", "dragonfly_env:DragonflyTrackScene-v0"
FLIGHTS, SCENERIES, NUM_ENVS = 1000, 100, 64
# Drawing all the tasks' whole frames takes minutes, so first use times those of a few sceneries.
SAMPLED_SCENERIES = 3


def rows(settings: Settings) -> Iterator[Row]:
    import envpool
    from minigrid.wrappers import RGBImgPartialObsWrapper

    cv2.setNumThreads(1)
    yield from _first_use(settings)
    _prepare(FLIGHTS)
    bigfish = envpool.make_gymnasium("BigfishEasy-v0", num_envs=NUM_ENVS, num_threads=1, seed=0)
    ours, coded, theirs = alternate(
        stepping(gym.make_vec(GAME, NUM_ENVS, split="plain-train"), 5, 2000),
        stepping(_coded_game(), 5, 300),
        stepping(bigfish, bigfish.action_space.n, 300),
        repeats=settings.repeats,
    )
    for name, goal, rate in (("game", 8, ours), ("coded game", 1, coded)):
        work = f"{NUM_ENVS} envs of the {name} on plain-train"
        yield Row(work, "EnvPool's Procgen Bigfish", goal, rate, theirs, "steps/s")
    with _empty_disk_cache():
        first = measure(_code_everything)
    yield Row("first use of the coded plain-train", "", None, first.seconds, None, "s")
    yield Row("peak memory, coded plain-train", "", None, first.peak_bytes / 1e6, None, "MB")

    minigrid = RGBImgPartialObsWrapper(gym.make(MINIGRID, disable_env_checker=True))
    *rates, theirs = alternate(
        *(_single(gym.make(env_id, task=_tasks(FLIGHTS)), 30_000) for env_id in (GAME, SCENE)),
        _single(minigrid, 3000),
        repeats=settings.repeats,
    )
    for name, ours in zip(("game", "scene"), rates, strict=True):
        yield Row(f"one env of the {name}", "MiniGrid's RGB view", None, ours, theirs, "steps/s")

    with _empty_disk_cache():
        yield Row("drawing blank-train", "", None, measure(_draw_blank).result, None, "s")

    start = time.time()
    second = measure(_visit_all, FLIGHTS)
    yield Row("a second process, until it steps", "", None, second.result - start, None, "s")
    yield Row(f"peak memory, {FLIGHTS:,} tasks", "", None, second.peak_bytes / 1e6, None, "MB")
    for count in settings.many_tasks:
        _prepare(count)
        peak = measure(_visit_all, count).peak_bytes
        yield Row(f"peak memory, {count:,} tasks", "", None, peak / 1e6, None, "MB")


def _tasks(count: int) -> list[Task]:
    return [Task.builtin(index, scenery=index % SCENERIES) for index in range(count)]


def _prepare(count: int) -> None:
    gym.make(SCENE, task=_tasks(count)).get_wrapper_attr("prepare")()


def _coded_game() -> Any:
    """The game under the complete code, with every task coded already, on one thread."""
    envs: Any = gym.make_vec(
        GAME, NUM_ENVS, split="plain-train", encoder=GaborCode(1, tile_size=8, threads=1)
    )
    for scenario in envs.scenarios:
        envs.observer.one(scenario, 0, scenario.model.start)
    return envs


def _code_everything() -> None:
    cv2.setNumThreads(1)
    _coded_game()


def _draw_blank() -> float:
    cv2.setNumThreads(1)
    start = time.perf_counter()
    gym.make(GAME).get_wrapper_attr("prepare")(workers=1)
    return time.perf_counter() - start


def _first_use(settings: Settings) -> Iterator[Row]:
    indices = [index for index in range(FLIGHTS) if index % SCENERIES < SAMPLED_SCENERIES]
    tasks = [Task.builtin(index, scenery=index % SCENERIES) for index in indices]
    by_scenery = [tasks[place] for place in np.argsort(np.array(indices) % SCENERIES)]

    def scenes() -> float:
        with _empty_disk_cache():
            scene_cache.clear()
            env = gym.make(SCENE, task=tasks)
            for index in range(len(tasks)):
                env.reset(options={"task_index": index})
        return len(tasks)

    def frames(order: list[Task]) -> Callable[[], float]:
        return lambda: sum(1 for task in order for _ in task.footage.stream()) / 30

    ours, *theirs = alternate(scenes, frames(tasks), frames(by_scenery), repeats=settings.repeats)
    for order, goal, rate in zip(("in turn", "sorted by scenery"), (5, None), theirs, strict=True):
        yield Row("first use of the scene", f"whole frames, {order}", goal, ours, rate, "tasks/s")


@contextmanager
def _empty_disk_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, DRAGONFLY_CACHE=folder):
        yield


def stepping(envs: Any, actions: int, steps: int) -> Callable[[], float]:
    batches = np.random.default_rng(0).integers(actions, size=(steps, NUM_ENVS), dtype=np.int32)
    envs.reset()

    def run() -> float:
        for batch in batches:
            envs.step(batch)
        return batches.size

    return run


def _visit_all(count: int) -> float:
    """Step until nearly every task has been played. Returns the time of the first step."""
    envs = gym.make_vec(GAME, NUM_ENVS, task=_tasks(count))
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    first_step = time.time()
    for _ in range(5 * count // NUM_ENVS):
        envs.reset()
    return first_step
