"""Your own agent in the benchmark: tabular Q-learning. From the checkout's top folder:

    dragonfly-track bench --agents greedy,exact-dp,examples.own_agent:QLearning --seeds 3

Only `__init__(env)` and `act` are required.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np


class QLearning:
    """Keeps a value for each action in each task, stage and state that it has met."""

    given = "the stage, the state and rewards: no model"
    reads_features = False

    def __init__(self, env: gym.Env, *, seed: int = 0) -> None:
        self.env = env
        self.seed = seed
        # No reward is positive, so zeros are optimistic, and that is all the exploration it needs.
        self.values: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(5))

    def learn(self, steps: int, progress: Callable[[int], None]) -> None:
        """Take `steps` env steps. Telling `progress` of them draws the learning curve."""
        observation, info = self.env.reset(seed=self.seed)
        for step in range(1, steps + 1):
            action, values = self.act(observation, info), self._values(info)
            observation, reward, terminated, _, info = self.env.step(action)
            # Moves are certain, so the learning rate can be 1.
            values[action] = float(reward) + self._values(info).max()
            if terminated:
                observation, info = self.env.reset()
            progress(step)

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """The action that has looked best so far."""
        return int(self._values(info).argmax())

    def _values(self, info: dict[str, Any]) -> np.ndarray:
        return self.values[info["task_key"], info["stage"], info["state"]]
