"""A fixed input stage for the scene, which finds what moves."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from agents.hyperparameters import _has_channels_first
from dragonfly_env.utils.errors import InputError, flag

_ENERGY_SIDE = 32
_MAP_SIDE = 16
_BLUR = 1 / 32  # A standard deviation, as a share of the scene's side.
# Added to a frame's energy (in gray levels to the fourth power), so a still frame gives zeros.
_ENERGY_FLOOR = 100.0
_GAIN = 2.0


class SceneExtractor(BaseFeaturesExtractor):
    """A features extractor that turns each frame of the scene into a 16×16 map of what moves.

    It has no weights: all learning is left to the policy's `net_arch`. Each pixel's median over
    the frames is subtracted. The rest is squared, blurred, squared again, and divided by its sum
    over the frame. That is pooled to 16×16, and twice its square root is the map. Anything that
    `append` adds to the scene follows the maps.

    Args:
        observation_space: that of a `SceneObservation`. Leave SB3's `normalize_images` on.
        motion: False gives a control with the same number of features: each frame in gray, pooled
            to 16×16, less its own mean. A scene of one frame shows no motion, and always gets this.
        color: whether each frame has three channels.
    """

    _blur: torch.Tensor
    _pool: torch.Tensor

    def __init__(
        self, observation_space: gym.Space[Any], *, motion: bool = True, color: bool = False
    ) -> None:
        space: Any = observation_space
        parts = dict(space) if isinstance(space, gym.spaces.Dict) else {"region": space}
        shape: tuple[int, ...] = parts.pop("region", space).shape or ()
        channels = 3 if flag("color", color) else 1
        if len(shape) != 3 or not _has_channels_first(shape) or shape[0] % channels:
            raise InputError(
                f"SceneExtractor needs a scene with {channels} channel(s) for each frame, of shape "
                f"(channels, size, size), not {space}"
            )
        frames = shape[0] // channels
        appended = sum(map(gym.spaces.flatdim, parts.values()))
        super().__init__(space, frames * _MAP_SIDE**2 + appended)
        self._appended, self._frames = list(parts), frames
        self._motion = flag("motion", motion) and frames > 1
        self.register_buffer("_blur", _gaussians(shape[-1], _ENERGY_SIDE), persistent=False)
        self.register_buffer("_pool", _gaussians(_ENERGY_SIDE, _MAP_SIDE), persistent=False)

    def forward(self, observations: Any) -> torch.Tensor:
        scenes = observations["region"] if isinstance(observations, dict) else observations
        frames = scenes.unflatten(1, (self._frames, -1))
        maps = self._motion_maps(frames) if self._motion else self._brightness_maps(frames)
        parts = [_GAIN * maps, *(observations[name] for name in self._appended)]
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def _motion_maps(self, frames: torch.Tensor) -> torch.Tensor:
        change = _gray((frames - _median(frames)).square_())
        energy = (255**2 * _resample(change, self._blur)).square()
        shares = energy / (energy.sum(dim=(2, 3), keepdim=True) + _ENERGY_FLOOR)
        return (_resample(shares, self._pool) * (_ENERGY_SIDE / _MAP_SIDE) ** 2).sqrt()

    def _brightness_maps(self, frames: torch.Tensor) -> torch.Tensor:
        maps = _resample(_gray(frames), self._pool @ self._blur)
        return maps - maps.mean(dim=(2, 3), keepdim=True)


class VecExtracted(VecEnvWrapper):
    """Applies an extractor without weights once per env step, and not at every gradient step."""

    def __init__(self, envs: VecEnv, extractor: SceneExtractor) -> None:
        super().__init__(envs, gym.spaces.Box(-np.inf, np.inf, (extractor.features_dim,)))
        self._extractor = extractor

    def extract(self, observation: Any) -> np.ndarray:
        """The features of one observation of the wrapped envs."""
        if isinstance(observation, dict):
            return self._extract_batch({key: part[None] for key, part in observation.items()})[0]
        return self._extract_batch(observation[None])[0]

    def reset(self) -> np.ndarray:
        return self._extract_batch(self.venv.reset())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self.extract(info["terminal_observation"])
        return self._extract_batch(observations), rewards, dones, infos

    def _extract_batch(self, batch: Any) -> np.ndarray:
        if isinstance(batch, dict):
            tensors: Any = {key: torch.tensor(part) for key, part in batch.items()}
        else:
            tensors = torch.tensor(batch)
        return self._extractor(preprocess_obs(tensors, self.venv.observation_space)).numpy()


def _median(frames: torch.Tensor) -> torch.Tensor:
    """Over the second axis, by odd-even sorting, which is quick for a few large frames."""
    ranked, count = list(frames.split(1, dim=1)), frames.shape[1]
    for sweep in range(count):
        for low in range(sweep % 2, count - 1, 2):
            first, second = ranked[low : low + 2]
            ranked[low : low + 2] = first.minimum(second), first.maximum(second)
    return (ranked[(count - 1) // 2] + ranked[count // 2]) / 2


def _gray(frames: torch.Tensor) -> torch.Tensor:
    return frames.squeeze(2) if frames.shape[2] == 1 else frames.mean(dim=2)


def _resample(pictures: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return weights @ (pictures @ weights.T)


def _gaussians(length: int, count: int) -> torch.Tensor:
    """`(count, length)`: weights that blur a row, and sample it at evenly spaced points."""
    gaps = (torch.arange(length) + 0.5) / length - (torch.arange(count)[:, None] + 0.5) / count
    weights = torch.softmax(-0.5 * (gaps / _BLUR) ** 2, dim=1)
    return weights * (weights > 1e-6)  # Products of the tails would be slow subnormal numbers.
