"""The exact scores of the offline data's behaviors, a data set's size, and policy_values' speed."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import typer
from stable_baselines3 import PPO

from agents import Lookahead, policy_values, record_dataset
from agents.offline import NOISE
from agents.values import decisions_of, solve
from dragonfly_env import labeled_states
from dragonfly_env.models import Model

GAME = "DragonflyTrackGame-v0"
# For x ≥ 1, 1/x is the integral of t·exp(−t·x) over log t. This grid gives it within 1e-7.
_SPACING = 0.5
_RATES = np.exp(np.arange(-18, 3.5, _SPACING))


def expected_score(model: Model, policy: np.ndarray) -> float:
    """The mean of optimal cost over cost, for `policy[stage, state, action]` with no slip.

    That mean isn't a sum over stages. But the mean of exp(−t·cost) is a product over stages, so
    backward induction gives it, for each t.
    """
    rates, every = _RATES / model.optimal_values(0)[model.start], np.arange(model.n_states)
    means = np.ones((model.n_states, len(rates)))
    for stage in reversed(range(len(policy))):
        later = np.einsum("sa,sat->st", policy[stage], means[model.successors[..., 0]])
        later[model.is_lost(stage, every) | model.is_last(stage)] = 1
        charges = model.accumulate(stage, model.cost(stage, every))
        means = np.exp(-np.outer(charges, rates)) * later
    return float(_SPACING * _RATES @ means[model.start])


def print_qualities() -> None:
    env: Any = gym.make(GAME, split="blank-train")
    planner = Lookahead(env, depth=5)
    figures: dict[float, list[Any]] = {noise: [] for noise in NOISE["mixed"]}
    for scenario in env.unwrapped.scenarios:
        model, decisions = scenario.model, decisions_of(scenario.model)
        every = np.arange(model.n_states)
        planned = np.eye(5)[[planner.actions(scenario, t, every) for t in range(model.horizon)]]
        for noise, rows in figures.items():
            policy = (1 - noise) * planned + noise / 5
            value = solve(model, decisions, policy[decisions], 1.0).value
            rows.append((expected_score(model, policy), value))
    for quality, noises in NOISE.items():
        score, value = np.mean([figures[noise] for noise in noises], axis=(0, 1))
        print(f"{quality}: score {score:.3f}, return {value:.2f}")


def print_sizes(steps: int) -> None:
    for quality in ("random", "expert"):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["MINARI_DATASETS_PATH"] = folder
            record_dataset("size-v0", split="plain-validation", quality=quality, steps=steps)
            size = sum(file.stat().st_size for file in Path(folder).rglob("*"))
        print(f"{quality}, on plain: {size / steps / 1000:.1f} kB a step")


def print_speed(tasks: int = 40) -> None:
    """Medians over tasks, in CPU seconds. The CNN alone is given scenes that are ready."""
    env = gym.make(GAME, split="blank-validation")
    model, seconds = PPO("CnnPolicy", env, n_steps=64, device="cpu"), np.zeros((tasks, 2))
    for index in range(tasks):
        batches = list(labeled_states(env, task_index=index))[:-1]
        scenes = np.concatenate([batch.observations for batch in batches])
        began = time.process_time()
        for first in range(0, len(scenes), 256):
            model.predict(scenes[first : first + 256], deterministic=True)
        between = time.process_time()
        policy_values(env, model, task_index=index)
        seconds[index] = between - began, time.process_time() - between
    whole, ratio = np.median(seconds[:, 1]), np.median(seconds[:, 1] / seconds[:, 0])
    print(f"policy_values: {whole:.3f} s a task, {ratio:.2f} times the CNN's own time")


def main(steps: int = 3000) -> None:
    print_speed()
    print_sizes(steps)
    print_qualities()


if __name__ == "__main__":
    typer.run(main)
