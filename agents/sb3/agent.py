"""Stable-Baselines3's learners as agents."""

import copy
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import is_vectorized_observation
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from agents.hyperparameters import Settings, import_classes, is_tile_map, settings_for
from agents.sb3.tile_network import TileNetwork
from agents.sb3.vec_env import NativeVecEnv
from dragonfly_env import ConvergenceWarning
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import InputError, one_of, whole_number

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "dqn": DQN, "a2c": A2C, "maskable-ppo": MaskablePPO}
ALGORITHMS |= {"ppo-cnn": PPO, "dqn-cnn": DQN}

MAX_REPLAY_BYTES = GIB
"""A replay buffer is shortened until its observations fit in this, or four times it for tiles."""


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
        self._space = env.observation_space
        self._default_steps = settings.pop("n_timesteps")
        self._envs = NativeVecEnv(env, settings.pop("n_envs"))
        normalize = {"gamma": settings["gamma"], **settings.pop("normalize")}
        self._normalizer = VecNormalize(self._envs, **normalize)
        if "buffer_size" in settings:
            capacity = _replay_capacity(self._normalizer)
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
        before = self.model.policy.parameters_to_vector()
        self.model.learn(steps, callback=_Budget(steps, progress), log_interval=None)
        if steps and np.array_equal(before, self.model.policy.parameters_to_vector()):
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
        """Convert a batch of the env's observations to what `model` was trained on."""
        return self._normalizer.normalize_obs(self._envs.convert(observations))

    def act(self, observation: Any, info: Mapping[str, Any]) -> int:
        """Return the policy's action. Only MaskablePPO reads `info`, for the action mask."""
        masks = {"action_masks": info["action_mask"]} if isinstance(self.model, MaskablePPO) else {}
        return int(self.predict(observation, **masks)[0])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        **masks: Any,
    ) -> tuple[np.ndarray, None]:
        """Return the actions for one of the env's observations or a batch, as SB3's models do."""
        is_batch = is_vectorized_observation(observation, self._space)
        if not is_batch and isinstance(observation, dict):
            observation = {key: part[np.newaxis] for key, part in observation.items()}
        elif not is_batch:
            observation = observation[np.newaxis]
        seen = self.prepare(observation)
        actions, _ = self.model.predict(seen, deterministic=deterministic, **masks)
        return actions if is_batch else actions[0], None


class _Budget(BaseCallback):
    """Stops at the last step, where SB3 would go on to the end of a rollout."""

    def __init__(self, steps: int, progress: Callable[[int], None] | None) -> None:
        super().__init__()
        self._steps, self._progress = steps, progress

    def _on_step(self) -> bool:
        if self._progress:
            self._progress(self.num_timesteps)
        model: Any = self.model
        rollout = model.train_freq.frequency if hasattr(model, "train_freq") else model.n_steps
        # SB3 trains on a rollout only if its last step lets it go on.
        return self.num_timesteps < self._steps or self.n_calls % rollout == 0


def _resolve(tuned: Settings, overrides: Settings) -> Settings:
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


def _replay_capacity(envs: VecEnv) -> int:
    """Each transition holds two observations, in the type that SB3 sees them in."""
    space = envs.observation_space
    parts: Any = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    size = sum(int(np.prod(part.shape)) * part.dtype.itemsize for part in parts)
    return MAX_REPLAY_BYTES * (4 if is_tile_map(space) else 1) // (2 * size)
