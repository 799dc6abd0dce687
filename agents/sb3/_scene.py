"""A small CNN for the scene."""

from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

# What moves covers few pixels, so a scene less its mean is faint.
_GAIN = 8.0


class SceneCNN(BaseFeaturesExtractor):
    """A features extractor for the scene: three small convolutions and one linear layer.

    Anything that `append` adds to the scene is passed on beside the features.

    Args:
        features_dim: the width of the linear layer.
        remove_shared: first take from each pixel its mean over the frames, which leaves what moves.
        color: whether each frame has three channels.
    """

    def __init__(
        self,
        observation_space: gym.Space[Any],
        features_dim: int = 128,
        *,
        remove_shared: bool = True,
        color: bool = False,
    ) -> None:
        space: Any = observation_space
        parts = dict(space) if isinstance(space, gym.spaces.Dict) else {"region": space}
        shape: Any = parts.pop("region").shape
        super().__init__(space, features_dim + sum(map(gym.spaces.flatdim, parts.values())))
        self._appended = list(parts)
        self._frame_channels = 3 if color else 1
        self._remove_shared = remove_shared and shape[0] > self._frame_channels
        convolutions = nn.Sequential(
            *(nn.Conv2d(shape[0], 16, 5, stride=3), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()),
            nn.Flatten(),
        )
        with torch.no_grad():
            width = convolutions(torch.zeros(1, *shape)).shape[1]
        self.layers = nn.Sequential(
            convolutions, nn.Linear(width, features_dim), nn.LayerNorm(features_dim), nn.ReLU()
        )

    def forward(self, observations: Any) -> torch.Tensor:
        scenes = observations["region"] if isinstance(observations, dict) else observations
        if self._remove_shared:
            frames = scenes.unflatten(1, (-1, self._frame_channels))
            scenes = _GAIN * (frames - frames.mean(dim=1, keepdim=True)).flatten(1, 2)
        appended = [observations[name].flatten(1) for name in self._appended]
        return torch.cat([self.layers(scenes), *appended], dim=1)
