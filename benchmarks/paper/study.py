"""What the experiments share: the two recipes, the representations and the tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from agents import NeuroDP, Result, evaluate
from benchmarks.paper.results import Number
from dragonfly_env import Task, wrappers
from dragonfly_env.codes import GaborCode
from dragonfly_env.codes.tiles import split_tiles
from dragonfly_env.envs import core_of
from dragonfly_env.features.source import Place

TILE = 10
OVERCOMPLETENESS = {"complete": 1.0, "overcomplete": 2.25}


@dataclass(frozen=True)
class Recipe:
    """The keywords of `GaborCode` and of `NeuroDP`."""

    name: str
    code_options: Mapping[str, Any]
    agent_options: Mapping[str, Any]

    def code(self, overcompleteness: float, seed: int) -> GaborCode:
        return GaborCode(overcompleteness, tile_size=TILE, seed=seed, **self.code_options)


PAPER = Recipe(
    "paper",
    {"method": "least_squares", "center": False},
    {"baseline": False, "step_size": "fixed", "shuffle": False, "partition_layout": "contiguous"},
)
PROJECT = Recipe("project", {}, {})
RECIPES = (PAPER, PROJECT)


@dataclass(frozen=True)
class Effort:
    """How much is measured."""

    tasks: int
    seeds: int
    draws: int
    """Of four tasks, for figure 9, shared out among the seeds."""
    overcompleteness: tuple[float, ...]
    """For figure 8."""
    partitions: tuple[int, ...]
    """For figures 10 and 11."""


FULL = Effort(
    tasks=8,
    seeds=5,
    draws=200,
    overcompleteness=(1, 2.25, 4, 16),
    partitions=tuple(2**power for power in range(2, 12)),
)
QUICK = Effort(tasks=4, seeds=1, draws=4, overcompleteness=(1, 2.25), partitions=(4, 32, 256, 512))


@dataclass(frozen=True)
class Arm:
    """One representation under one recipe and seed. The seed sets the dictionary and all draws."""

    recipe: Recipe
    representation: str
    seed: int
    env: wrappers.RegionObservation

    @property
    def n_features(self) -> int:
        return self.env.source.space.shape[0]

    def agent(self, **options: Any) -> NeuroDP:
        """The recipe's agent, with `options` in place of its own."""
        return NeuroDP(self.env, **self.options(**options))

    def options(self, **options: Any) -> dict[str, Any]:
        return {**self.recipe.agent_options, "seed": self.seed, **options}

    def play(self, agent: NeuroDP, task_indices: Sequence[int]) -> list[Result]:
        return [evaluate(agent, self.env, task_index=index) for index in task_indices]

    def number(self, quantity: str, value: Any, x: float | None = None) -> Number:
        return Number(quantity, self.recipe.name, self.representation, self.seed, x, float(value))


class Study:
    """Short tasks, and every arm on them. The arms keep their features between experiments."""

    def __init__(self, tasks: Sequence[Task], effort: Effort) -> None:
        self.tasks, self.effort = list(tasks), effort
        self.env = gym.make("DragonflyTrack-v0", task=self.tasks, disable_env_checker=True)
        self.scenarios = list(core_of(self.env).scenarios)

    @cached_property
    def arms(self) -> list[Arm]:
        return list(self._make_arms())

    def arm(self, recipe: Recipe, representation: str, seed: int = 0) -> Arm:
        wanted = recipe, representation, seed
        return next(a for a in self.arms if (a.recipe, a.representation, a.seed) == wanted)

    def some_tasks(self, count: int) -> list[int]:
        """The indices of up to `count` tasks, evenly spaced."""
        return sorted(set(np.linspace(0, len(self.tasks) - 1, count).round().astype(int).tolist()))

    def features(self, arm: Arm, count: int) -> np.ndarray:
        """The design matrix of up to `count` states, drawn from the tasks' last stages.

        Two stages never share weights, and under a still camera their regions would be near copies.
        """
        chosen = np.random.default_rng(arm.seed).permutation(len(self._places))[:count]
        return arm.env.source.gather([self._places[index] for index in chosen])

    def tiles(self, count: int, seed: int) -> np.ndarray:
        """Up to `count` tiles `(n, 10, 10)` of the tasks' first frames, as they are."""
        tiles = np.concatenate([split_tiles(task.frames[:1], TILE)[0] for task in self.tasks])
        chosen = np.random.default_rng(seed).permutation(len(tiles))[:count]
        return tiles[chosen].reshape(-1, TILE, TILE)

    @cached_property
    def _places(self) -> list[Place]:
        return [
            (scenario, len(task.targets) - 1, state)
            for scenario, task in zip(self.scenarios, self.tasks, strict=True)
            for state in scenario.model.reachable(len(task.targets) - 1).tolist()
        ]

    def _make_arms(self) -> Iterator[Arm]:
        env = self.env
        pixels = wrappers.PixelObservation(env, flatten=True)
        whitened, centered = wrappers.WhitenedObservation(env), wrappers.CenteredObservation(env)
        for recipe in RECIPES:
            for seed in range(self.effort.seeds):
                codes = {
                    name: wrappers.SparseCodeObservation(env, code=recipe.code(ratio, seed))
                    for name, ratio in OVERCOMPLETENESS.items()
                }
                noise = wrappers.NoiseObservation(env, seed=seed)
                shown: dict[str, wrappers.RegionObservation] = {
                    "pixels": pixels,
                    "whitened": whitened,
                    **codes,
                    "centered": centered,
                    "noise": noise,
                }
                yield from (Arm(recipe, name, seed, wrapped) for name, wrapped in shown.items())
