"""Which step of a motion code buys what, and whether sparseness helps.

Each row fits `FittedQ` on some training tasks of visual-v1, and plays its test splits. Finished
fits are kept in `--out`, so the command resumes.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer
from joblib import Parallel, delayed
from scipy.stats import trim_mean

from agents import FittedQ, evaluate
from agents.representations import learn_moving_atoms, moving_gabor
from dragonfly_env import Task
from dragonfly_env.codes import MotionCode, SparseCode, whiten
from dragonfly_env.utils.files import write_bytes
from dragonfly_env.wrappers import NoiseObservation, SceneObservation
from examples.visual_v1 import VisualV1

TRAINING_TASKS, TEST_TASKS, SAMPLES = 16, 30, 4_640
SPLITS = ("scenery", "distractors", "shake", "real")
FEATURES = 6 * MotionCode().grid ** 2


@dataclass(frozen=True)
class Row:
    """`make` is given the training env's plain scene and a seed. None stands for noise."""

    make: Callable[[gym.Env, int], MotionCode] | None
    look: str = "plain"
    registers_under_shake: bool = True


def _pixels(**options: Any) -> Callable[[gym.Env, int], MotionCode]:
    return lambda env, seed: MotionCode(**options)


def _gabor(overcompleteness: float, **options: Any) -> Row:
    return Row(lambda env, seed: MotionCode(moving_gabor(overcompleteness, seed=seed, **options)))


def _random(**options: Any) -> Row:
    def make(env: gym.Env, seed: int) -> MotionCode:
        atoms = np.random.default_rng(seed).normal(size=moving_gabor().dictionary.shape)
        atoms /= np.linalg.norm(atoms, axis=0)
        return MotionCode(SparseCode(atoms, **moving_gabor().options | options))

    return Row(make)


def _learned(**options: Any) -> Callable[[gym.Env, int], MotionCode]:
    return lambda env, seed: MotionCode(learn_moving_atoms(env, seed), **options)


ROWS = {
    "motion energy": Row(_pixels()),
    "without registration": Row(_pixels(), registers_under_shake=False),
    "without `remove_shared`": Row(_pixels(without=["remove_shared"])),
    "without `rectify`, `normalize` and `attend`": Row(
        _pixels(without=["rectify", "normalize", "attend"])
    ),
    "without `normalize`": Row(_pixels(without=["normalize"])),
    "without `attend`": Row(_pixels(without=["attend"])),
    "without `pool`": Row(_pixels(without=["pool"])),
    "whitened pixels": Row(_pixels(code=whiten)),
    "Gabor ×1, sparse": _gabor(1),
    "Gabor ×2.25, sparse": _gabor(2.25),
    "Gabor ×2.25, dense": _gabor(2.25, method="least_squares"),
    "learned ×2.25, sparse": Row(_learned()),
    "random ×2.25, dense": _random(method="least_squares"),
    "noise": Row(None),
    "motion energy, trained with distractors": Row(_pixels(), "distractors"),
    "learned, 3 channels, trained with distractors": Row(
        _learned(channels=3, grid=11), "distractors"
    ),
}


@cache
def _tasks(data: Path | None, split: str, look: str = "plain") -> list[Task]:
    suite = VisualV1(data)
    if split == "train":
        return suite["train" if look == "plain" else f"train-{look}"]
    return suite.get(split, [])[: None if split == "real" else TEST_TASKS]


def _env(tasks: Sequence[Task], code: MotionCode | None) -> gym.Env:
    env = gym.make("DragonflyTrack-v0", task=tasks, preview=5)
    if code is None:
        return NoiseObservation(env, size=FEATURES)
    return SceneObservation(env, encoder=code)


def run(name: str, seed: int, data: Path | None) -> dict[str, list[float]]:
    """Each test task's cost over the optimum, by split."""
    row = ROWS[name]
    tasks = _tasks(data, "train", row.look)[seed * TRAINING_TASKS :][:TRAINING_TASKS]
    scene = gym.make("DragonflyTrackScene-v0", task=tasks)
    code = row.make and row.make(scene, seed)
    agent = FittedQ(_env(tasks, code), samples=SAMPLES, max_features=2 * FEATURES, seed=seed)
    agent.learn()
    ratios = {}
    for split in SPLITS:
        if test := _tasks(data, split):
            # Registration leaves a still camera's frames as they are, so the same weights serve.
            registers = code and split == "shake" and row.registers_under_shake
            env = _env(test, replace(code, register=True) if code and registers else code)
            results = [evaluate(agent, env, task_index=index) for index in range(len(test))]
            ratios[split] = [result.cost / result.optimal_cost for result in results]
    return ratios


def _cell(ratios: np.ndarray) -> str:
    """The interquartile mean of `(seeds, tasks)`, and a 95% interval from resampling both."""
    rng, (seeds, tasks) = np.random.default_rng(0), ratios.shape
    draws = ratios[
        rng.integers(seeds, size=(2000, seeds, 1)), rng.integers(tasks, size=(2000, 1, tasks))
    ]
    low, high = np.percentile(trim_mean(draws.reshape(2000, -1), 0.25, axis=1), [2.5, 97.5])
    middle = trim_mean(ratios.ravel(), 0.25)
    digits = 2 if middle < 3 else 1 if middle < 10 else 0
    return f"{middle:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def main(
    data: Annotated[Path | None, typer.Option(help="The folder of the suite's real clips.")] = None,
    out: Path = Path("results/motion-codes"),
    seeds: Annotated[int, typer.Option(min=1, max=25)] = 3,
    workers: Annotated[int, typer.Option(min=1)] = os.cpu_count() or 1,
) -> None:
    """Print the table of docs/results.md."""
    out.mkdir(parents=True, exist_ok=True)
    suffix = "-real" if data else ""
    files = {
        (name, seed): out / f"{''.join(filter(str.isalnum, name))}-{seed}{suffix}.json"
        for seed in range(seeds)
        for name in ROWS
    }
    pending = [key for key, file in files.items() if not file.exists()]
    results = Parallel(workers, return_as="generator")(delayed(run)(*key, data) for key in pending)
    for key, ratios in zip(pending, results, strict=True):
        write_bytes(files[key], json.dumps(ratios).encode())

    splits = SPLITS if data else SPLITS[:-1]
    print(f"| code | {' | '.join(splits)} |\n| --- |{' --: |' * len(splits)}")
    for name in ROWS:
        runs = [json.loads(files[name, seed].read_bytes()) for seed in range(seeds)]
        cells = [_cell(np.array([ratios[split] for ratios in runs])) for split in splits]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    # Workers find `run` and its cached tasks by their module's name, which can't be `__main__`.
    from benchmarks import motion_codes

    typer.run(motion_codes.main)
