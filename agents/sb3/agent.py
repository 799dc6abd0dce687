"""Stable-Baselines3's learners as agents, on the native vector env, and callbacks for its log."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from agents.hyperparameters import has_channels_first, import_classes, is_tile_map, settings_for
from agents.sb3.tile_network import TileNetwork
from agents.values import Diagnosis, diagnose
from dragonfly_env.envs import TrackEnv
from dragonfly_env.envs.base import Stack
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import ConvergenceWarning, InputError, one_of, whole_number
from dragonfly_env.vector import VectorTrackEnv

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "dqn": DQN, "a2c": A2C, "maskable-ppo": MaskablePPO}
ALGORITHMS |= {"ppo-cnn": PPO, "dqn-cnn": DQN}

MAX_REPLAY_BYTES = GIB
"""A replay buffer is shortened until its observations fit in this, or four times it for tiles."""

_SMALLEST_CNN_INPUT = 36


class SB3Agent:
    """One of SB3's algorithms, with the settings of `agents.hyperparameters` for this observation.

    It acts by its policy's likeliest action. As SB3 always does, it seeds the global generators of
    Python, NumPy and torch.

    Args:
        env: any Dragonfly env. Training is quickest on a `DragonflyTrack-v0` that is bare, or in
            one of Dragonfly's observation wrappers.
        algorithm: `"ppo"`, `"dqn"`, `"a2c"` or `"maskable-ppo"`. `"ppo-cnn"` and `"dqn-cnn"` are
            the first two for the scene alone. There they use a GPU if there is one.
        overrides: SB3's keywords, or those of `agents.hyperparameters`, in place of the tuned ones.

    Attributes:
        model: SB3's own object. It takes observations as `prepare` gives them.
    """

    depends_on_state_only = True

    def __init__(
        self, env: gym.Env, *, algorithm: str = "ppo", seed: int = 0, **overrides: Any
    ) -> None:
        one_of("algorithm", algorithm, ALGORITHMS)
        settings = _resolve(settings_for(algorithm, env.observation_space), overrides)
        self._default_steps = settings.pop("n_timesteps")
        self._envs = NativeVecEnv(env, settings.pop("n_envs"))
        normalize = {"gamma": settings["gamma"], **settings.pop("normalize")}
        self._normalizer = VecNormalize(self._envs, **normalize)
        if "buffer_size" in settings:
            capacity = _replay_capacity(self._normalizer.observation_space)
            settings["buffer_size"] = min(settings["buffer_size"], capacity)
        if (policy := settings["policy_kwargs"]).get("features_extractor_class") is TileNetwork:
            policy["features_extractor_kwargs"] = {"atoms": env.get_wrapper_attr("code").atoms}
        settings.setdefault("device", "cpu")
        self.model = ALGORITHMS[algorithm](env=self._normalizer, seed=seed, **settings)
        # SB3's default logger makes a temporary folder for each model, and leaves it behind.
        self.model.set_logger(Logger(None, []))
        # SB3 gives env i the seed `seed + i`, so neighboring seeds would share most of their envs.
        self._envs.seed(seed * self._envs.num_envs)

    def learn(
        self, steps: int | None = None, *, progress: Callable[[int], None] | None = None
    ) -> "SB3Agent":
        """Train for `steps` env steps, rounded up to a multiple of the number of envs.

        Each call runs the whole learning-rate schedule, so train in one call. `progress` is called
        regularly with the number of steps so far, and may evaluate the agent.
        """
        steps = self._default_steps if steps is None else whole_number("steps", steps)
        model, before = self.model, self.model.policy.parameters_to_vector()
        rollout = model.train_freq.frequency if hasattr(model, "train_freq") else model.n_steps

        def goes_on(*_: Any) -> bool:
            if progress:
                progress(model.num_timesteps)
            # SB3 would finish its rollout. It trains on one only if the last step lets it go on.
            return model.num_timesteps < steps or not model.num_timesteps % (rollout * model.n_envs)

        model.learn(steps, callback=goes_on, log_interval=None)
        if steps and np.array_equal(before, model.policy.parameters_to_vector()):
            warnings.warn(
                f"{steps:,} steps changed no weight. One call of learn() must take more steps "
                "than a rollout has, or than DQN's learning_starts.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Make the folder `path`, with SB3's own `model.zip` and `vec_normalize.pkl`."""
        Path(path).mkdir(parents=True, exist_ok=True)
        self.model.save(Path(path, "model.zip"))
        self._normalizer.save(str(Path(path, "vec_normalize.pkl")))

    def load(self, path: str | os.PathLike[str]) -> "SB3Agent":
        """Take on what `save` wrote. SB3's files are pickles, so load only those that you trust."""
        self._normalizer = VecNormalize.load(str(Path(path, "vec_normalize.pkl")), self._envs)
        self.model = self.model.load(Path(path, "model.zip"), self._normalizer, self.model.device)
        self.model.set_logger(Logger(None, []))
        return self

    def prepare(self, observations: Any) -> Any:
        """Convert one of the env's observations, or a batch, to what `model` was trained on."""
        return self._normalizer.normalize_obs(self._envs.convert(observations))

    def act(self, observation: Any, info: Mapping[str, Any]) -> int:
        """Return the policy's action. Only MaskablePPO reads `info`, for the action mask."""
        return int(self.predict(observation, action_masks=info.get("action_mask"))[0])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, None]:
        """Return the actions for one of the env's observations or a batch, as SB3's models do."""
        masks = {"action_masks": action_masks} if isinstance(self.model, MaskablePPO) else {}
        return self.model.predict(self.prepare(observation), deterministic=deterministic, **masks)


def _resolve(tuned: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """SB3's keywords, from the `tuned` settings with `overrides` in their place."""
    settings = {**tuned, **copy.deepcopy(overrides)}
    if isinstance(normalize := settings["normalize"], bool):
        settings["normalize"] = {"norm_obs": normalize, "norm_reward": normalize}
    for name in "normalize", "policy_kwargs":
        if not isinstance(settings.setdefault(name, {}), dict):
            raise InputError(f"{name} must be a dict, not {settings[name]!r}")
    import_classes(policy := settings["policy_kwargs"])
    if "normalize_images" not in overrides.get("policy_kwargs", {}):
        # SB3 must divide a picture by 255 only if VecNormalize hasn't standardized it.
        policy["normalize_images"] = not settings["normalize"].get("norm_obs", True)
    for name, text in settings.items():
        if isinstance(text, str) and text.startswith("lin_"):
            settings[name] = partial(_fall_linearly, float(text.removeprefix("lin_")))
    return settings


def _fall_linearly(first: float, remaining: float) -> float:
    return first * max(remaining, 0)


def _replay_capacity(space: Any) -> int:
    """Each transition holds two observations, in the type that SB3 sees them in."""
    parts: Any = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    size = sum(int(np.prod(part.shape)) * part.dtype.itemsize for part in parts)
    return MAX_REPLAY_BYTES * (4 if is_tile_map(space) else 1) // (2 * size)


class NativeVecEnv(DummyVecEnv):
    """`n_envs` episodes of `env`, which share its encoder and its cache.

    It gives what a `DummyVecEnv` would, with two differences. The infos hold only what a learner
    needs after a time limit. Images suit SB3's CNN: channels come first, and small ones are
    enlarged. An env that the native vector env can't serve, such as the chase, is copied instead.
    """

    def __init__(self, env: gym.Env, n_envs: int) -> None:
        stack, mode = Stack(env), AutoresetMode.SAME_STEP
        # A subclass may have a step() of its own, which the native vector env would never call.
        if type(stack.core) is TrackEnv and not stack.others and not stack.max_episode_steps:
            self._envs: Any = VectorTrackEnv(env, num_envs=n_envs, autoreset_mode=mode)
        else:
            shared = {id(part): part for part in (stack.observer.source, stack.core.scenarios)}
            copies = [lambda: copy.deepcopy(env, dict(shared))] * n_envs
            self._envs = SyncVectorEnv(copies, autoreset_mode=mode)
        self.envs = getattr(self._envs, "envs", [env] * n_envs)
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
        VecEnv.__init__(self, n_envs, space, self._envs.single_action_space)

    def convert(self, observation: Any) -> Any:
        """An observation of the env, or a batch of them, as this gives it."""
        if not self._zoom:
            return observation
        if isinstance(observation, dict):
            return {**observation, "region": self.convert(observation["region"])}
        images, zoom = np.moveaxis(observation, self._channel_axis, -3), self._zoom
        enlarged = images.repeat(zoom, -2).repeat(zoom, -1) if zoom > 1 else images
        return np.ascontiguousarray(enlarged)

    def reset(self) -> Any:
        observations, _ = self._envs.reset(seed=self._seeds)
        self._reset_seeds()
        return self.convert(observations)

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self._envs.step(self.actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in np.flatnonzero(truncated & ~terminated):
            last = self.convert(info["final_obs"][env])
            infos[env] = {"TimeLimit.truncated": True, "terminal_observation": last}
        return self.convert(observations), rewards.astype(np.float32), terminated | truncated, infos

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        if isinstance(self._envs, SyncVectorEnv):
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        answers = getattr(self._envs, method_name)(*args, **kwargs)
        return [answers[index] for index in self._get_indices(indices)]

    def close(self) -> None:
        self._envs.close()


class RegretCallback(BaseCallback):
    """Logs `rollout/ep_regret_mean`, in px², for training envs that are wrapped in `RegretInfo`.

    As for Stable-Baselines3's `ep_rew_mean`, the mean is over the latest `stats_window_size`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._regrets: list[float] = []

    def _on_step(self) -> bool:
        if self.parent is not None:
            raise InputError("RegretCallback must see every step: don't put it in another callback")
        for info, is_done in zip(self.locals["infos"], self.locals["dones"], strict=True):
            if "episode_regret" not in info:
                raise InputError("RegretCallback needs each env wrapped in wrappers.RegretInfo")
            if is_done:
                self._regrets.append(info["episode_regret"])
                latest = self._regrets[-self.model._stats_window_size :]
                self.logger.record("rollout/ep_regret_mean", sum(latest) / len(latest))
        return True


class DiagnosisCallback(BaseCallback):
    """Logs the figures of `diagnose` during training, as `diagnosis/bias` and so on.

    It measures when training starts, between rollouts once `every` more env steps have passed, and
    when training ends. Inside another callback, such as `EveryNTimesteps`, it measures at the start
    and whenever that one calls it. The churn is that since the measurement before.

    Args:
        env: one env with the tasks to measure on, and the observations that the model trains on.
            It is never stepped.
        every: the env steps between measurements.
        weights: as for `diagnose`.
        task_indices: as for `diagnose`. The time that a measurement takes grows with their number.

    Attributes:
        history: a row for each measurement, with its figures and the env steps so far, as `steps`.
        latest: the last `Diagnosis`.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        every: int = 10_000,
        weights: str = "occupancy",
        task_indices: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self._every = whole_number("every", every, 1)
        self._diagnose = partial(diagnose, env, weights=weights, task_indices=task_indices)
        self.history: list[dict[str, float]] = []
        self.latest: Diagnosis | None = None

    def _on_training_start(self) -> None:
        self._measure()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps // self._every > self.history[-1]["steps"] // self._every:
            self._measure()

    def _on_step(self) -> bool:
        if self.parent is not None:  # A parent passes on no event but its own.
            self._measure()
        return True

    def _on_training_end(self) -> None:
        self._measure()

    def _measure(self) -> None:
        self.latest = self._diagnose(self.model, earlier=self.latest)
        figures, steps = self.latest.as_dict(), self.model.num_timesteps
        self.history.append({"steps": steps, **figures})
        for name, figure in figures.items():
            self.logger.record(f"diagnosis/{name}", figure)
        self.logger.record("time/total_timesteps", steps, exclude="tensorboard")
        self.logger.dump(steps)
