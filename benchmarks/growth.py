"""Time and memory at the usual size and at ten times it: `python -m benchmarks.growth`."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from agents import ExactDP, NeuroDP, evaluate
from benchmarks.measuring import measure
from dragonfly_env import Task, frame_cache
from dragonfly_env.codes import GaborCode, centered_tiles
from dragonfly_env.frames import Footage
from dragonfly_env.wrappers import SparseCodeObservation

Work = Callable[[], Any]


class Static(Footage):
    """Frames of noise, made only if they are asked for."""

    def __init__(self, stages: int, width: int, height: int) -> None:
        self.shape, self.frame_numbers = (stages, height, width), np.arange(stages)

    @property
    def key(self) -> str:
        return f"static {self.shape}"

    def stream(self, *, color: bool = False, start: int = 0) -> Any:
        for stage in range(start, self.shape[0]):
            yield np.random.default_rng(stage).integers(0, 256, self.shape[1:], np.uint8)


def _orbit(stages: int, width: int, height: int, region_size: int) -> gym.Env:
    angles = np.arange(stages)[:, np.newaxis] / 25 - (0, np.pi / 2)
    targets = (0.5 + 0.4 * np.cos(angles)) * (width, height)
    task = Task(Static(stages, width, height), targets, region_size=region_size)
    return gym.make("DragonflyTrack-v0", task=task)


def exact_dp(stages: int, region_size: int) -> Work:
    env = _orbit(stages, 1920, 1080, region_size)
    return lambda: evaluate(ExactDP(env).learn(), env)


def neuro_dp(stages: int, width: int) -> Work:
    env = SparseCodeObservation(_orbit(stages, width, 400, 40), 2.25, cache_bytes=2**24)
    return lambda: NeuroDP(env).learn()


def encoding(tiles: int, _: int) -> Work:
    middle = next(Task.builtin(0).footage.stream())[np.newaxis, :, 280:1000] / np.float32(255)
    batch, code = np.resize(centered_tiles(middle), (tiles, 100)), GaborCode(2.25)
    return lambda: code.encode(batch)


def episodes(tasks: int, kind: str) -> Work:
    def play() -> None:
        env = gym.make(f"DragonflyTrack{kind}-v0", task=range(tasks))
        for index in range(tasks):
            env.reset(options={"task_index": index})
            while not env.step(index % 5)[2]:
                pass

    return play


CASES: list[tuple[str, Callable[..., Work], tuple[Any, Any]]] = [
    ("exact DP and an episode: 1,000 stages, 5,000 points", exact_dp, (1000, 20)),
    ("… 10,000 stages", exact_dp, (10_000, 20)),
    ("… 57,000 points", exact_dp, (1000, 6)),
    ("neuro-DP, ×2.25, 16 MiB cache: 60 stages, 40 points", neuro_dp, (60, 200)),
    ("… 600 stages", neuro_dp, (600, 200)),
    ("… 400 points", neuro_dp, (60, 1800)),
    ("encoding at ×2.25: 15,000 tiles", encoding, (15_000, 0)),
    ("… 150,000 tiles", encoding, (150_000, 0)),
    ("an episode of each built-in task, state: 100 tasks", episodes, (100, "")),
    ("… 1,000 tasks", episodes, (1000, "")),
]
WARM_UPS: dict[Any, tuple[int, int]] = {exact_dp: (30, 20), neuro_dp: (3, 200), encoding: (99, 0)}
SLOW_CASES = [
    ("the same with the ×2.25 code: 100 tasks", episodes, (100, "Overcomplete")),
    ("… 1,000 tasks", episodes, (1000, "Overcomplete")),
]


def run(prepare: Callable[..., Work], arguments: tuple[Any, Any]) -> tuple[float, int, int]:
    """The work's CPU seconds, the bytes resident before it, and the frame cache's bytes after."""
    if prepare in WARM_UPS:
        prepare(*WARM_UPS[prepare])()  # Loads the kernels, which is no part of the growth.
    work = prepare(*arguments)
    before, start = psutil.Process().memory_info().rss, time.process_time()
    work()
    return time.process_time() - start, before, frame_cache.nbytes


def main(slow: bool = typer.Option(False, help="Also draw 1,000 tasks' frames.")) -> None:
    """Print each case's CPU time and peak memory, each from a process of its own.

    Example: python -m benchmarks.growth
    """
    table = Table("work", "CPU s", "peak MB", "before it, MB", "frames held, MB", box=box.MARKDOWN)
    console = Console()
    for name, prepare, arguments in CASES + SLOW_CASES * slow:
        with console.status(name):
            measured = measure(run, prepare, arguments)
        seconds, before, frames = measured.result
        sizes = (measured.peak_bytes, before, frames)
        table.add_row(name, f"{seconds:.2f}", *(f"{size / 1e6:,.0f}" for size in sizes))
    console.print(table)


if __name__ == "__main__":
    typer.run(main)
