"""The settings of Stable-Baselines3's learners, in RL Zoo's form. docs/agents.md describes them.

`lin_3e-3` is a learning rate that falls linearly to 0, and `normalize` goes to `VecNormalize`.
One key is Dragonfly's own: in training, a reward below `min_reward` is raised to it.
"""

import copy
import pkgutil
from typing import Any

import gymnasium as gym

from dragonfly_env import InputError
from dragonfly_env.wrappers import RegionObservation

Settings = dict[str, Any]

_SHARED: Settings = {
    "n_timesteps": 100_000,
    "n_envs": 16,
    "normalize": {"norm_obs": True, "norm_reward": True},
}

# The optimum leaves the target before it darts. Only a policy that stays random finds that out.
_PPO: Settings = {
    "n_steps": 32,
    "batch_size": 128,
    "n_epochs": 6,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "learning_rate": "lin_3e-3",
    "ent_coef": 0.15,
}
_PPO_ON_IMAGES = {
    **_PPO,
    "n_epochs": 4,
    "gamma": 0.8,
    "gae_lambda": 0.5,
    "ent_coef": 0.05,
    "policy_kwargs": {"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
}

_DQN: Settings = {
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "batch_size": 128,
    "train_freq": 1,
    "gradient_steps": 2,
    "target_update_interval": 250,
    "gamma": 0.85,
    "learning_rate": "lin_4e-3",
    "exploration_fraction": 0.3,
    "exploration_final_eps": 0.3,
    "normalize": {"norm_obs": True, "norm_reward": False},
    "policy_kwargs": {"net_arch": [128, 128]},
}
_DQN_ON_IMAGES = {
    **_DQN,
    "buffer_size": 4000,
    "batch_size": 32,
    "gamma": 0.6,
    "learning_rate": "lin_2e-3",
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.03,
    "policy_kwargs": {"optimizer_kwargs": {"fused": True}},
}

_A2C: Settings = {
    "n_steps": 8,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "learning_rate": "lin_5e-3",
    "ent_coef": 0.15,
    "normalize_advantage": True,
}
_A2C_ON_IMAGES = {**_A2C, "gamma": 0.8, "gae_lambda": 0.5, "learning_rate": "lin_1e-3"}

# benchmarks/reference/tuning/sb3.csv logs the runs behind PPO's and DQN's settings for the scene.
_SCENE_EXTRACTOR = "agents.sb3:SceneExtractor"
_ON_SCENES: Settings = {
    "normalize": False,
    "min_reward": -6.0,
    "gamma": 0.7,
    "learning_rate": "lin_1e-3",
    "policy_kwargs": {
        "features_extractor_class": _SCENE_EXTRACTOR,
        "net_arch": [64, 64],
        "optimizer_kwargs": {"fused": True, "eps": 1e-5},
    },
}
_PPO_ON_SCENES = {**_PPO_ON_IMAGES, **_ON_SCENES, "n_timesteps": 150_000, "ent_coef": 0.02}
_DQN_ON_SCENES = {
    **_DQN,
    **_ON_SCENES,
    "buffer_size": 20_000,
    "gradient_steps": 1,
    "target_update_interval": 500,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.1,
}

# SB3's own CNN on the game's raw frames. Each pixel is standardized, and the weights decay.
_ON_RAW_FRAMES: Settings = {
    "n_timesteps": 400_000,
    "device": "auto",
    "gamma": 0.7,
    "normalize": {"norm_obs": True, "norm_reward": False},
    "policy_kwargs": {
        "normalize_images": False,
        "optimizer_class": "torch.optim:AdamW",
        "optimizer_kwargs": {"fused": True, "eps": 1e-5, "weight_decay": 0.2},
    },
}
_PPO_CNN = {
    **_PPO_ON_IMAGES,
    **_ON_RAW_FRAMES,
    "n_epochs": 3,
    "ent_coef": 0.02,
    "vf_coef": 1.0,
    "learning_rate": "lin_6e-4",
}
_DQN_CNN = {
    **_DQN_ON_IMAGES,
    **_ON_RAW_FRAMES,
    "n_envs": 32,
    "buffer_size": 5000,
    "batch_size": 96,
    "gradient_steps": 1,
    "target_update_interval": 1000,
    "exploration_final_eps": 0.1,
    "learning_rate": "lin_6e-4",
}

TUNED: dict[str, dict[str, Settings]] = {
    "ppo": {
        "state": _PPO,
        "features": _PPO_ON_IMAGES,
        "pixels": {**_PPO_ON_IMAGES, "learning_rate": "lin_1e-3"},
        "scene": _PPO_ON_SCENES,
    },
    "dqn": {
        "state": _DQN,
        "features": _DQN_ON_IMAGES,
        "pixels": _DQN_ON_IMAGES,
        "scene": _DQN_ON_SCENES,
    },
    "a2c": {
        "state": _A2C,
        "features": _A2C_ON_IMAGES,
        "pixels": _A2C_ON_IMAGES,
        "scene": {**_A2C_ON_IMAGES, **_ON_SCENES},
    },
    "ppo-cnn": {"scene": _PPO_CNN},
    "dqn-cnn": {"scene": _DQN_CNN},
}
"""By algorithm and kind of observation. MaskablePPO takes PPO's."""

_LARGEST_STATE = 64
_KINDS_OF_IDS = {
    "DragonflyTrack-v0": "state",
    "DragonflyTrackPixels-v0": "pixels",
    "DragonflyTrackScene-v0": "scene",
    "DragonflyTrackSparse-v0": "features",
    "DragonflyTrackOvercomplete-v0": "features",
}


def settings_for(algorithm: str, space: gym.Space[Any]) -> Settings:
    """A copy of the settings for this observation. A short plain vector counts as the state."""
    is_dict = isinstance(space, gym.spaces.Dict)
    shape = (space["region"] if isinstance(space, gym.spaces.Dict) else space).shape or ()
    if len(shape) == 3:
        kind = "scene" if _has_channels_first(shape) else "pixels"
        return _settings(algorithm, kind, "MultiInputPolicy" if is_dict else "CnnPolicy")
    if is_dict:
        return _settings(algorithm, "features", "MultiInputPolicy")
    is_state = gym.spaces.flatdim(space) <= _LARGEST_STATE
    return _settings(algorithm, "state" if is_state else "features", "MlpPolicy")


def zoo_config(algorithm: str) -> dict[str, Settings]:
    """The settings by env id, with the stage appended to regions, as the benchmark has it."""
    config = {}
    for env_id, kind in _KINDS_OF_IDS.items():
        policy = {"state": "MlpPolicy", "scene": "CnnPolicy"}.get(kind, "MultiInputPolicy")
        config[env_id] = settings = _settings(algorithm, kind, policy)
        if kind == "scene":
            clipping = {"min_reward": settings.pop("min_reward")}
            settings["env_wrapper"] = [{"gymnasium.wrappers.ClipReward": clipping}]
        if policy == "MultiInputPolicy":
            # Not through `env_kwargs`, which RL Zoo's `--env-kwargs` would replace.
            settings["env_wrapper"] = f"{__name__}._with_stage"
        if kind == "pixels":
            settings["vec_env_wrapper"] = "stable_baselines3.common.vec_env.VecTransposeImage"
    if f"{algorithm}-cnn" in TUNED:
        config["DragonflyTrackGame-v0"] = game = _settings(f"{algorithm}-cnn", "scene", "CnnPolicy")
        del game["device"]  # RL Zoo passes its own.
    for settings in config.values():
        _import_classes(settings.get("policy_kwargs", {}))
    return config


def _import_classes(policy_kwargs: Settings) -> None:
    """Replace `module:name` by the class. Settings hold text, so that results can store them."""
    for name in "features_extractor_class", "optimizer_class":
        if isinstance(policy_kwargs.get(name), str):
            policy_kwargs[name] = pkgutil.resolve_name(policy_kwargs[name])


def _with_stage(env: gym.Env) -> gym.Env:
    """`env` with the stage appended to its observation, unless something is already."""
    if isinstance(env.observation_space, gym.spaces.Dict):
        return env
    return RegionObservation(env, env.get_wrapper_attr("source"), append="stage")


def _settings(algorithm: str, kind: str, policy: str) -> Settings:
    tuned = TUNED[algorithm.removeprefix("maskable-")]
    if kind not in tuned:
        raise InputError(
            f"{algorithm} runs only on the scene, as in DragonflyTrackGame-v0. Elsewhere, use "
            f"{algorithm.removesuffix('-cnn')}."
        )
    settings = copy.deepcopy({**_SHARED, **tuned[kind], "policy": policy})
    if kind == "pixels":
        # Each pixel is standardized, as each feature is. Divided by 255, a sky shows too little.
        settings.setdefault("policy_kwargs", {})["normalize_images"] = False
    return settings


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image is laid out like the scene. A region has its few channels last."""
    return shape[2] > 4 and (shape[1] == shape[2] or shape[0] < shape[2])
