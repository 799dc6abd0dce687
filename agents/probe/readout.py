"""A linear readout of the target's offset from the tracker."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agents.neuro_dp.q_iteration import Moments
from agents.neuro_dp.q_samples import Batch
from dragonfly_env.features import Place

REACH = 2.0
"""The readout is fitted and scored with the tracker within so many regions of the target."""
RIDGES = (0.002, 0.02, 0.2, 2.0, 20.0)
"""The penalties to choose from, as multiples of the features' mean variance."""

Examples = tuple[np.ndarray, np.ndarray]
"""Features `(n, p)` and offsets `(n, 2)`."""


def places_near_target(
    scenario: Any, stages: Sequence[int], count: int, rng: np.random.Generator
) -> list[Place]:
    """At each stage, up to `count` random states within `REACH`, or else the nearest state."""
    places: list[Place] = []
    for stage in stages:
        distances = np.linalg.norm(_all_offsets(scenario, stage), axis=1)
        near = np.flatnonzero(distances <= max(REACH, distances.min()))
        places += [(scenario, stage, state) for state in rng.permutation(near)[:count].tolist()]
    return places


def offsets_at(places: Sequence[Place]) -> np.ndarray:
    """`(n, 2)`: the target's `(x, y)` less the tracker's, in regions."""
    return np.array([_all_offsets(scenario, stage)[state] for scenario, stage, state in places])


def _all_offsets(scenario: Any, stage: int) -> np.ndarray:
    task = scenario.task
    return (task.targets[stage] - task.lattice.positions) / task.region_size


class Readout:
    """Ridge regression of offsets on features. It keeps sums, and none of the examples."""

    def __init__(self, size: int) -> None:
        self._moments = Moments(size)
        self._products, self._sums = np.zeros((size, 2)), np.zeros(2)

    def add(self, features: np.ndarray, offsets: np.ndarray) -> None:
        """Count some examples in."""
        # `Moments` reads only the features and their importance, so ones stand for all the rest.
        ones = np.ones(len(features), np.float32)
        self._moments.add(Batch(features, ones, ones, ones, ones, ones))
        self._products += features.T @ offsets
        self._sums += offsets.sum(axis=0)

    def solve(self, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        """The function from features to offsets that fits the examples so far."""
        center, solver = self._moments.mean.copy(), self._moments.solver(ridge)
        covariances = self._products - np.outer(center, self._sums)
        weights = np.column_stack([solver(column) for column in covariances.T])
        mean = self._sums / self._moments.total
        return lambda features: mean + (features - center) @ weights


def fit_readout(
    examples_of: Callable[[Sequence[Place]], Examples],
    size: int,
    fitted: Sequence[Sequence[Place]],
    held_out: Sequence[Sequence[Place]],
) -> Callable[[np.ndarray], np.ndarray]:
    """Choose the ridge on the `held_out` batches of states, and then fit to all batches."""
    readout, ridge = Readout(size), RIDGES[len(RIDGES) // 2]
    for places in fitted:
        readout.add(*examples_of(places))
    if held_out:
        candidates, errors = [readout.solve(each) for each in RIDGES], np.zeros(len(RIDGES))
        for features, offsets in map(examples_of, held_out):
            errors += [np.linalg.norm(c(features) - offsets, axis=1).sum() for c in candidates]
            readout.add(features, offsets)
        ridge = RIDGES[errors.argmin()]
    return readout.solve(ridge)
