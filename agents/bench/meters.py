"""Counting what an agent spends: seconds and env steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from agents import Agent
from agents.evaluation import _now
from dragonfly_env.features import Observer, observer_of


class Stopwatch:
    """Wall-clock and CPU seconds since it was made, but for its pauses."""

    def __init__(self) -> None:
        self._start = _now()

    def read(self) -> np.ndarray:
        """`[seconds, cpu_seconds]`."""
        return _now() - self._start

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What happens within isn't counted."""
        began = _now()
        yield
        self._start += _now() - began


class TimedAgent:
    """Times an episode from the first action to the last. It keeps the agent's other members."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._watch: Stopwatch | None = None
        self.spent = np.zeros(2)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "agent"), name)

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """The agent's action."""
        self._watch = self._watch or Stopwatch()
        action = self.agent.act(observation, info)
        self.spent = self._watch.read()
        return action


class StepCounter(gym.Wrapper):
    """Counts the calls of `step`. It changes nothing, so a native vector env may skip it."""

    only_watches = True

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.steps = 0

    @property
    def observer(self) -> Observer:
        """The observer of the env within."""
        return observer_of(self.env)

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)

    @contextmanager
    def standing_for(self, env: gym.Env) -> Iterator[None]:
        """Wrap `env` during the block, so that the agent's `env` is the one being played."""
        own, self.env = self.env, env
        try:
            yield
        finally:
            self.env = own

    def action_masks(self) -> np.ndarray:
        """Which actions are not blocked."""
        return self.env.get_wrapper_attr("action_masks")()
