"""Counting what an agent spends: seconds and env steps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from agents import Agent
from dragonfly_env.features import observer_of


def _now() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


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
    """Times an episode from the first action to the last, so the answer key isn't counted."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._watch: Stopwatch | None = None
        self.spent = np.zeros(2)

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """The agent's action."""
        self._watch = self._watch or Stopwatch()
        action = self._agent.act(observation, info)
        self.spent = self._watch.read()
        return action


class StepCounter(gym.Wrapper):
    """Counts the calls of `step`. It changes no observation, so it hands on the observer."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observer = observer_of(env)
        self.steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)

    @contextmanager
    def standing_for(self, env: gym.Env) -> Iterator[None]:
        """Show `env` to an agent that looks at its own, while it is scored on that one."""
        own, self.env = self.env, env
        yield
        self.env = own

    def action_masks(self) -> np.ndarray:
        """Which actions are not blocked."""
        return self.env.get_wrapper_attr("action_masks")()
