"""The random baseline."""

from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.envs import core_of
from dragonfly_env.utils.errors import whole_number


class RandomAgent:
    """Picks actions uniformly at random, with a generator of its own."""

    def __init__(self, env: gym.Env, *, seed: int = 0) -> None:
        self._n_actions = core_of(env).model.n_actions
        self._rng = np.random.default_rng(whole_number("seed", seed))

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """Return a random action, which may be a blocked one."""
        return int(self._rng.integers(self._n_actions))
