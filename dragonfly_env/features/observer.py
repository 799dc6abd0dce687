"""Whole observations: a source's features, with the stage or the state appended on request."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.features.source import FeatureSource, Place, StateSource
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import one_of


class Observer:
    """Computes the observation that an env would give in any state, whether visited or not.

    It takes a source's features, and adds the stage or the state observation if `append` asks.
    """

    def __init__(
        self, source: FeatureSource, state_space: gym.spaces.Box, append: str | None = None
    ) -> None:
        self.source = source
        self._states = StateSource(state_space)
        self._append = one_of("append", append, [None, "stage", "state"])
        self.space: gym.Space[Any] = source.space
        if append is not None:
            appended = state_space if append == "state" else gym.spaces.Box(0, 1, (1,), np.float32)
            self.space = gym.spaces.Dict({"region": source.space, append: appended})

    def one(self, scenario: Scenario, stage: int, state: int) -> Any:
        """Return the observation of one state."""
        features = self.source.one(scenario, stage, state)
        return self._join(features, scenario.observe(stage, state)) if self._append else features

    def batch(self, scenario: Scenario, stage: int, states: np.ndarray) -> Any:
        """Return the stacked observations of `states` at one stage."""
        features = self.source.batch(scenario, stage, states)
        return self._join(features, scenario.observe(stage, states)) if self._append else features

    def gather(self, places: Sequence[Place]) -> Any:
        """Return the stacked observations of any number of `(scenario, stage, state)` triples."""
        features = self.source.gather(places)
        return self._join(features, self._states.gather(places)) if self._append else features

    def _gather_columns(self, *columns: Any) -> Any:
        features = self.source._gather_columns(*columns)
        return (
            self._join(features, self._states._gather_columns(*columns))
            if self._append
            else features
        )

    def _join(self, features: np.ndarray, state_observation: np.ndarray) -> dict[str, np.ndarray]:
        if self._append == "stage":
            return {"region": features, "stage": state_observation[..., :1].copy()}
        return {"region": features, "state": state_observation}


def observer_of(env: gym.Env) -> Observer:
    """Return the observer of the outermost Dragonfly wrapper, or of the env if it has none."""
    observer: Observer = env.get_wrapper_attr("observer")
    return observer
