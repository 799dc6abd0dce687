"""Exact DP beside QuantEcon, and the incremental solver beside equation 8 in NumPy."""

import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse

from agents.neuro_dp.solvers import IncrementalSolver
from benchmarks.speed.timing import Row, Settings, alternate
from dragonfly_env import Task
from dragonfly_env.models import Lattice, TrackingModel

STAGES = 1000
SWEEPS = 1000


def rows(settings: Settings) -> Iterator[Row]:
    yield _exact_dp(110, settings)
    yield _exact_dp(10, settings)
    yield _incremental(settings)


def _exact_dp(region_size: int, settings: Settings) -> Row:
    lattice = Lattice.through((0, 0), region_size=region_size, width=1920, height=1080)
    # QuantEcon's rewards can't change with the stage, so the target stands still for both.
    model = TrackingModel(lattice, np.full((STAGES, 2), 777))
    states, actions = np.indices(model.successors.shape[:2]).reshape(2, -1)
    pairs = np.arange(len(states))
    transitions = sparse.csr_matrix((np.ones(len(pairs)), (pairs, model.successors.ravel())))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "infinite horizon solution methods")
        problem = DiscreteDP(-model.cost(0, states), transitions, 1, states, actions)
    np.testing.assert_array_equal(model.solve(), -backward_induction(problem, STAGES)[0][:-1])

    turns = max(1, 3000 // len(lattice))
    ours, theirs = alternate(
        lambda: sum(model.solve().size for _ in range(turns)),
        lambda: sum(backward_induction(problem, STAGES)[1].size for _ in range(turns)),
        repeats=settings.repeats,
    )
    work = f"exact DP, {STAGES:,} stages of {len(lattice):,} points"
    return Row(work, "QuantEcon, sparse form", 10, ours, theirs, "states/s", "the same values")


def _incremental(settings: Settings) -> Row:
    builtin = Task.builtin(0)
    task = Task(builtin.frames[:, 200:712, :640], [(234, 324)] * 30, region_size=40)
    env: Any = gym.make("DragonflyTrackOvercomplete-v0", task=task)
    scenario = env.unwrapped.scenario
    features = env.source.batch(scenario, 15, np.arange(scenario.model.n_states))
    targets, doubles = scenario.model.optimal_values(15), features.astype(float)
    step = 1 / (doubles**2).sum(axis=1).max()
    weights = {}

    def ours() -> float:
        solver = IncrementalSolver(features, step_size=step, max_sweeps=SWEEPS)
        solution = solver.solve(targets, 0)
        weights["ours"] = solution.change
        return len(solution.residual_norms)

    def plain() -> float:
        r = weights["plain"] = np.zeros(features.shape[1])
        samples = list(zip(doubles, targets.tolist(), strict=True))
        for _ in range(SWEEPS):
            for v, beta in samples:
                r -= step * (v @ r - beta) * v
        return SWEEPS

    rates = alternate(ours, plain, repeats=settings.repeats)
    gap = np.linalg.norm(weights["ours"] - weights["plain"]) / np.linalg.norm(weights["plain"])
    work = "{:,} sweeps of {} samples of {:,} features".format(SWEEPS, *features.shape)
    note = f"Gram matrix included; weights differ by {gap:.0e}"
    return Row(work, "equation 8 in NumPy", 100, rates[0], rates[1], "sweeps/s", note)
