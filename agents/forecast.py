"""Guesses at where a target goes after the last stage that a planner can see."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dragonfly_env import InputError, Task

Forecast = Callable[[np.ndarray, int], Any]
"""Maps the targets known so far, `(k, 2)`, and a count `n` to the next targets, `(n, 2)`."""


def constant_velocity(known: np.ndarray, count: int) -> np.ndarray:
    """Forecast that the target keeps repeating its last step."""
    velocity = known[-1] - known[max(len(known) - 2, 0)]
    return known[-1] + np.arange(1, count + 1)[:, np.newaxis] * velocity


def foresee(task: Task, known_stages: int, forecast: Forecast) -> Task:
    """Return the task with its targets after `known_stages` forecast, and kept inside the frame."""
    stages, height, width = task.footage.shape
    known, count = task.targets[:known_stages].copy(), stages - known_stages
    guessed = np.asarray(forecast(known.copy(), count), float)
    if guessed.shape != (count, 2):
        raise InputError(f"forecast must return shape ({count}, 2), not {guessed.shape}")
    outcomes, chances = task.target_outcomes.astype(float), task.target_probabilities.copy()
    outcomes[known_stages:] = guessed.clip(0, (width - 1, height - 1))[:, np.newaxis]
    chances[known_stages:] = 1 / chances.shape[1]
    return task.with_targets(outcomes, probabilities=chances)
