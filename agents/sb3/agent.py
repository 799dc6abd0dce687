"""Stable-Baselines3's learners as agents."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import is_vectorized_observation
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from agents.hyperparameters import Settings, settings_for
from agents.sb3.scene import SceneExtractor, VecExtracted
from agents.sb3.settings import resolve
from agents.sb3.vec_env import NativeVecEnv
from dragonfly_env import ConvergenceWarning
from dragonfly_env.features import SceneSource, observer_of
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import InputError, flag, one_of, whole_number

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "dqn": DQN, "a2c": A2C, "maskable-ppo": MaskablePPO}
ALGORITHMS |= {"ppo-cnn": PPO, "dqn-cnn": DQN}

MAX_REPLAY_BYTES = GIB
"""A replay buffer is shortened until its observations fit in this."""


class SB3Agent:
    """One of SB3's algorithms, with the settings of `agents.hyperparameters` for this observation.

    It acts by its policy's likeliest action. As SB3 always does, it seeds the global generators of
    Python, NumPy and torch.

    Args:
        env: any Dragonfly env. Training is quickest on a `DragonflyTrack-v0` that is bare, or in
            one of Dragonfly's observation wrappers.
        algorithm: `"ppo"`, `"dqn"`, `"a2c"` or `"maskable-ppo"`. On the scene, these read it
            through `SceneExtractor`. `"ppo-cnn"` and `"dqn-cnn"` are SB3's own `CnnPolicy` on the
            raw frames, tuned for the game. They use a GPU if there is one.
        motion: False replaces the scene's features extractor, `SceneExtractor`, with an
            experimental control: small gray frames from which the background isn't removed.
        overrides: settings in place of the tuned ones, in RL Zoo's form, or a `device`. Given
            `policy_kwargs` keep the tuned `normalize_images` and `features_extractor_class`, unless
            they set them.

    Attributes:
        model: SB3's own object. It takes observations as `prepare` gives them.
    """

    depends_on_state_only = True

    def __init__(
        self,
        env: gym.Env,
        *,
        algorithm: str = "ppo",
        seed: int = 0,
        motion: bool = True,
        **overrides: Any,
    ) -> None:
        one_of("algorithm", algorithm, ALGORITHMS)
        settings = resolve(settings_for(algorithm, env.observation_space), overrides)
        self._space = env.observation_space
        self._default_steps = settings.pop("n_timesteps")
        self._envs = NativeVecEnv(env, settings.pop("n_envs"), settings.pop("min_reward", None))
        self._extracted = _extract_per_step(env, self._envs, settings, motion)
        normalize = {"gamma": settings["gamma"], **settings.pop("normalize")}
        self._normalizer = VecNormalize(self._extracted or self._envs, **normalize)
        if "buffer_size" in settings:
            capacity = _replay_capacity(self._normalizer)
            settings["buffer_size"] = min(settings["buffer_size"], capacity)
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

    def prepare(self, observations: Any) -> Any:
        """Convert a batch of the env's observations to what `model` was trained on."""
        observations = self._envs.convert(observations)
        if self._extracted:
            observations = self._extracted._extract_batch(observations)
        return self._normalizer.normalize_obs(observations)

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


def _extract_per_step(
    env: gym.Env, envs: VecEnv, settings: Settings, motion: bool
) -> VecExtracted | None:
    """Move `SceneExtractor`, if `settings` name it, out of the policy and into the envs."""
    policy = settings["policy_kwargs"]
    if policy.get("features_extractor_class") is not SceneExtractor:
        if not flag("motion", motion):
            raise InputError("motion=False is only for the scene, with its default extractor")
        return None
    del policy["features_extractor_class"]
    settings["policy"] = "MlpPolicy"
    source = observer_of(env).source
    options = {"motion": motion, "color": isinstance(source, SceneSource) and source.color}
    options.update(policy.pop("features_extractor_kwargs", None) or {})
    return VecExtracted(envs, SceneExtractor(envs.observation_space, **options))


def _replay_capacity(envs: VecEnv) -> int:
    """Each transition holds two observations, in the type that SB3 sees them in."""
    space = envs.observation_space
    parts: Any = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    size = sum(int(np.prod(part.shape)) * part.dtype.itemsize for part in parts)
    return MAX_REPLAY_BYTES // (2 * size)
