"""The native vector env behind Stable-Baselines3's own vector interface."""

import copy
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import VecEnv

from agents.hyperparameters import has_channels_first, is_tile_map
from dragonfly_env.envs import TrackEnv
from dragonfly_env.envs.stack import stack_of
from dragonfly_env.vector import VectorTrackEnv

_SMALLEST_CNN_INPUT = 36


class NativeVecEnv(VecEnv):
    """`n_envs` episodes of `env`, which share its encoder and its cache.

    It gives what a `DummyVecEnv` would, with two differences. The infos hold only what a learner
    needs after a time limit. Images suit SB3's CNN: channels come first, and small ones are
    enlarged. An env that the native vector env can't serve, such as the chase, is copied instead.
    """

    def __init__(self, env: gym.Env, n_envs: int) -> None:
        self._envs: Any = _vectorize(env, n_envs)
        self.envs = getattr(self._envs, "envs", [env] * n_envs)
        self._actions = np.zeros(n_envs, np.int64)
        # VecNormalize changes the space that it is given.
        space = copy.deepcopy(env.observation_space)
        parts = dict(space) if isinstance(space, gym.spaces.Dict) else {}
        self._zoom, self._channel_axis = 0, -1
        picture: Any = parts.get("region", space)
        if len(shape := picture.shape or ()) == 3 and not is_tile_map(space):
            self._channel_axis = -3 if has_channels_first(shape) else -1
            sides = shape[1:] if has_channels_first(shape) else shape[:2]
            self._zoom = math.ceil(_SMALLEST_CNN_INPUT / min(sides))
            bounds = self.convert(picture.low), self.convert(picture.high)
            image = gym.spaces.Box(*bounds, dtype=picture.dtype)
            space = gym.spaces.Dict({**parts, "region": image}) if parts else image
        super().__init__(n_envs, space, self._envs.single_action_space)

    def convert(self, observation: Any) -> Any:
        """An observation of the env, or a batch of them, as this gives it."""
        if not self._zoom:
            return observation
        if isinstance(observation, dict):
            return {**observation, "region": self.convert(observation["region"])}
        images, zoom = np.moveaxis(observation, self._channel_axis, -3), self._zoom
        return (
            np.ascontiguousarray(images) if zoom == 1 else images.repeat(zoom, -2).repeat(zoom, -1)
        )

    def reset(self) -> Any:
        observations, _ = self._envs.reset(seed=self._seeds)
        self._reset_seeds()
        return self.convert(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self._envs.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in np.flatnonzero(truncated & ~terminated):
            last = self.convert(info["final_obs"][env])
            infos[env] = {"TimeLimit.truncated": True, "terminal_observation": last}
        return self.convert(observations), rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [self.envs[i].get_wrapper_attr(attr_name) for i in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        for index in self._get_indices(indices):
            self.envs[index].set_wrapper_attr(attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        if isinstance(self._envs, SyncVectorEnv):
            return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]
        answers = getattr(self._envs, method_name)(*args, **kwargs)
        return [answers[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _vectorize(env: gym.Env, n_envs: int) -> gym.vector.VectorEnv:
    stack, mode = stack_of(env), AutoresetMode.SAME_STEP
    # A subclass may have a step() of its own, which the native vector env would never call.
    if type(stack.core) is TrackEnv and not stack.others and not stack.max_episode_steps:
        return VectorTrackEnv(env, num_envs=n_envs, autoreset_mode=mode)
    shared = {id(part): part for part in (stack.observer.source, stack.core.scenarios)}
    return SyncVectorEnv([lambda: copy.deepcopy(env, dict(shared))] * n_envs, autoreset_mode=mode)
