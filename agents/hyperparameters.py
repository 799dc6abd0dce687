"""The settings of Stable-Baselines3's learners, in RL Zoo's form. docs/agents.md describes them.

`lin_3e-3` is a learning rate that falls linearly to 0, and `normalize` goes to `VecNormalize`.
"""

import copy
import pkgutil
from typing import Any

import gymnasium as gym

from agents.representations import Sight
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

# These were tuned on the game, where the weights must decay.
_ON_SCENES: Settings = {
    "n_timesteps": 400_000,
    "device": "auto",
    "gamma": 0.7,
    "normalize": {"norm_obs": True, "norm_reward": False},
    "policy_kwargs": {
        "optimizer_class": "torch.optim:AdamW",
        "optimizer_kwargs": {"fused": True, "eps": 1e-5, "weight_decay": 0.2},
    },
}
_PPO_ON_SCENES = {
    **_PPO_ON_IMAGES,
    **_ON_SCENES,
    "n_epochs": 3,
    "ent_coef": 0.02,
    "vf_coef": 1.0,
    "learning_rate": "lin_6e-4",
}
_DQN_ON_SCENES = {
    **_DQN_ON_IMAGES,
    **_ON_SCENES,
    "n_envs": 32,
    "buffer_size": 5000,
    "batch_size": 96,
    "gradient_steps": 1,
    "target_update_interval": 1000,
    "exploration_final_eps": 0.1,
    "learning_rate": "lin_6e-4",
}
_TILE_POLICY = {"features_extractor_class": "agents.sb3:TileNetwork", "net_arch": []}
_ON_TILES = {"normalize": False, "policy_kwargs": _ON_SCENES["policy_kwargs"] | _TILE_POLICY}

TUNED: dict[str, dict[str, Settings]] = {
    "ppo": {
        "state": _PPO,
        "features": _PPO_ON_IMAGES,
        "pixels": {**_PPO_ON_IMAGES, "learning_rate": "lin_1e-3"},
        "scene": _PPO_ON_SCENES,
        "tiles": {**_PPO_ON_SCENES, **_ON_TILES, "learning_rate": "lin_1e-3"},
    },
    "dqn": {
        "state": _DQN,
        "features": _DQN_ON_IMAGES,
        "pixels": _DQN_ON_IMAGES,
        "scene": _DQN_ON_SCENES,
        "tiles": {**_DQN_ON_SCENES, **_ON_TILES, "learning_rate": "lin_3e-3"},
    },
    "a2c": {
        "state": _A2C,
        **dict.fromkeys(["features", "pixels", "scene"], _A2C_ON_IMAGES),
        "tiles": {**_A2C_ON_IMAGES, **_ON_TILES},
    },
}
"""By algorithm and kind of observation. MaskablePPO takes PPO's."""

_LARGEST_STATE = 64


def settings_for(algorithm: str, space: gym.Space[Any]) -> Settings:
    """A copy of the settings for this observation. A short plain vector counts as the state."""
    is_dict = isinstance(space, gym.spaces.Dict)
    shape = (space["region"] if isinstance(space, gym.spaces.Dict) else space).shape or ()
    if is_tile_map(space):
        kind = "tiles"
    elif len(shape) == 3:
        kind = "scene" if has_channels_first(shape) else "pixels"
    else:
        kind = "features" if is_dict or gym.spaces.flatdim(space) > _LARGEST_STATE else "state"
    if algorithm.endswith("-cnn") and kind != "scene":
        raise InputError(
            f"{algorithm} runs only on the scene, as in DragonflyTrackGame-v0. Elsewhere, use "
            f"{algorithm.removesuffix('-cnn')}."
        )
    by_kind = TUNED[algorithm.removeprefix("maskable-").removesuffix("-cnn")]
    is_picture = kind in ("pixels", "scene")
    policy = "MultiInputPolicy" if is_dict else "CnnPolicy" if is_picture else "MlpPolicy"
    settings = copy.deepcopy({**_SHARED, **by_kind[kind], "policy": policy})
    if is_picture:
        # Each pixel is standardized, as each feature is. Divided by 255, a sky shows too little.
        settings.setdefault("policy_kwargs", {})["normalize_images"] = False
    return settings


def zoo_config(algorithm: str) -> dict[str, Settings]:
    """The settings by env id, with the stage appended to regions, as the benchmark has it."""
    config = {}
    for env_id in [name for name in gym.registry if name.startswith("DragonflyTrack")]:
        env = gym.make(env_id)
        is_region = Sight.of(env) is Sight.REGION
        space = (_with_stage(env) if is_region else env).observation_space
        config[env_id] = settings = settings_for(algorithm, space)
        settings.pop("device", None)  # RL Zoo passes its own.
        import_classes(settings.get("policy_kwargs", {}))
        if is_region:
            # Not through `env_kwargs`, which RL Zoo's `--env-kwargs` would replace.
            settings["env_wrapper"] = f"{__name__}._with_stage"
        if is_region and len(env.observation_space.shape or ()) == 3:
            settings["vec_env_wrapper"] = "stable_baselines3.common.vec_env.VecTransposeImage"
    return config


def import_classes(policy_kwargs: Settings) -> None:
    """Replace `module:name` by the class. Settings hold text, so that results can store them."""
    for name in "features_extractor_class", "optimizer_class":
        if isinstance(policy_kwargs.get(name), str):
            policy_kwargs[name] = pkgutil.resolve_name(policy_kwargs[name])


def _with_stage(env: gym.Env) -> gym.Env:
    """`env` with the stage appended to its observation, unless something is already."""
    if isinstance(env.observation_space, gym.spaces.Dict):
        return env
    return RegionObservation(env, env.get_wrapper_attr("source"), append="stage")


def is_tile_map(space: gym.Space[Any]) -> bool:
    """Whether it is a `SparseCode`'s map of the scene: floats, with more channels than rows."""
    shape = space.shape or ()
    return len(shape) == 3 and space.dtype == "float32" and shape[1] == min(shape) < max(shape)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image is laid out like the scene. A region has its few channels last."""
    return shape[2] > 4 and (shape[1] == shape[2] or shape[0] < shape[2])
