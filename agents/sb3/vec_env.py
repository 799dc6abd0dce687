"""The native vector env behind Stable-Baselines3's own vector interface."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from dragonfly_env.vector import VectorTrackEnv

_SMALLEST_CNN_INPUT = 36


class NativeVecEnv(VecEnv):
    """`n_envs` episodes of `env`, which share its encoder and its cache.

    It gives what a `DummyVecEnv` would, but that the infos are empty (nothing truncates, so no
    learner needs a terminal observation), and that images suit SB3's CNN: channels come first, and
    small ones are enlarged.
    """

    def __init__(self, env: gym.Env, n_envs: int) -> None:
        self._envs = VectorTrackEnv(env, num_envs=n_envs, autoreset_mode=AutoresetMode.SAME_STEP)
        self._actions = np.zeros(n_envs, np.int64)
        space = self._envs.single_observation_space
        parts = dict(space) if isinstance(space, gym.spaces.Dict) else {}
        self._zoom = 0
        if len(shape := parts.get("region", space).shape or ()) == 3:
            self._zoom = math.ceil(_SMALLEST_CNN_INPUT / shape[0])
            side = shape[0] * self._zoom
            image = gym.spaces.Box(0, 255, (shape[2], side, side), np.uint8)
            space = gym.spaces.Dict({**parts, "region": image}) if parts else image
        super().__init__(n_envs, space, self._envs.single_action_space)

    def convert(self, observation: Any) -> Any:
        """An observation of the env, or a batch of them, as this gives it."""
        if not self._zoom:
            return observation
        if isinstance(observation, dict):
            return {**observation, "region": self.convert(observation["region"])}
        return np.moveaxis(observation, -1, -3).repeat(self._zoom, -2).repeat(self._zoom, -1)

    def reset(self) -> Any:
        observations, _ = self._envs.reset(seed=self._seeds)
        self._reset_seeds()
        return self.convert(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, _, _ = self._envs.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        return self.convert(observations), rewards.astype(np.float32), terminated, infos

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        answers = getattr(self._envs, method_name)(*args, **kwargs)
        return [answers[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
