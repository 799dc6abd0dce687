"""The interface of a feature source, and the two sources that need no frame."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import whole_number
from dragonfly_env.utils.hashing import integer_key

Place = tuple[Scenario, int, int]
"""A scenario, a stage and a state."""


class FeatureSource(ABC):
    """Computes the features of any state, without affecting an episode.

    Each result is a new array.

    Attributes:
        space: the Gymnasium space of one state's features.
        fingerprint: a text that identifies the features to saved agents and results. It is equal
            for two sources that give the same features, on any machine.
        shows_future: whether the features show the env's `preview` stages ahead.
        span: the side, in regions, of the square around the tracker that the features show. It is
            None if they come from no picture.
    """

    space: gym.spaces.Box
    fingerprint: str
    shows_future: bool = False
    span: float | None = None

    @property
    def legacy_fingerprint(self) -> str:
        """The fingerprint that files in version 1 of the stored formats have for this source."""
        return self.fingerprint

    @abstractmethod
    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        """Return the features of one state."""

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        """Return the stacked features of any number of `(scenario, stage, state)` triples."""
        features = np.empty((len(places), *self.space.shape), self.space.dtype)
        for row, place in enumerate(places):
            features[row] = self.one(*place)
        return features

    def _gather_columns(
        self, scenarios: Sequence[Scenario], stages: np.ndarray, states: np.ndarray
    ) -> np.ndarray:
        """`gather` for the vector env, which holds its places as columns."""
        return self.gather(list(zip(scenarios, stages.tolist(), states.tolist(), strict=True)))

    def batch(self, scenario: Scenario, stage: int, states: Any) -> np.ndarray:
        """Return the stacked features of `states` at one stage."""
        return self.gather([(scenario, stage, state) for state in np.asarray(states).tolist()])

    def is_stationary(self, scenario: Scenario) -> bool:
        """Whether a state's features are the same at every stage."""
        return scenario.is_still


class StateSource(FeatureSource):
    """Gives the state observation, as the env without wrappers does."""

    shows_future = True

    def __init__(self, space: gym.spaces.Box) -> None:
        self.space = space
        self.fingerprint = f"state size={space.shape[0]}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return scenario.observe(stage, state)

    def batch(self, scenario: Scenario, stage: int, states: Any) -> np.ndarray:
        return scenario.observe(stage, np.asarray(states))

    def is_stationary(self, scenario: Scenario) -> bool:
        return scenario.model.horizon is None


class NoiseSource(FeatureSource):
    """Gives a fixed random vector, uniform on [−1, 1], for each region of each frame.

    The vector doesn't depend on what the region shows.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.space = gym.spaces.Box(-1, 1, (whole_number("size", size, 1),), np.float32)
        self._seed = whole_number("seed", seed)
        self.fingerprint = f"noise size={size} seed={seed}"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        stage = 0 if scenario.is_still else int(stage)
        rng = np.random.default_rng(
            integer_key(self._seed, scenario.regions_key, stage, int(state))
        )
        return 2 * rng.random(self.space.shape, np.float32) - 1
