"""A small network for a map of the scene's tiles."""

import torch
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class TileNetwork(BaseFeaturesExtractor):
    """Reads the map that a `SparseCode` with this many `atoms` gives of the scene.

    Each tile's code is mapped to 24 units. Their positive part, and their absolute difference from
    the frames' mean, are each standardized, so that the code's scale hardly matters. One 3×3
    convolution of each frame follows, and then 128 units, which see the clock too.
    """

    def __init__(self, space: Box, atoms: int) -> None:
        super().__init__(space, features_dim=128)
        side, self._channel_axis = space.shape[1], 3 if space.shape[0] == space.shape[1] else 1
        self._frames, clock = divmod(max(space.shape), atoms)
        self.tiles = nn.Linear(atoms, 24)
        self.frame = nn.Sequential(nn.GroupNorm(2, 48), nn.Conv2d(48, 8, 3, padding=1), nn.ReLU())
        self.joint = nn.Sequential(nn.Linear(self._frames * 8 * side**2 + clock, 128), nn.ReLU())

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        maps, depth = maps.movedim(self._channel_axis, 3), self._frames * self.tiles.in_features
        units = self.tiles(maps[..., :depth].unflatten(3, (self._frames, -1)).movedim(3, 1))
        parts = torch.cat([units.relu(), (units - units.mean(1, keepdim=True)).abs()], dim=4)
        frames = self.frame(parts.flatten(0, 1).movedim(3, 1)).reshape(len(maps), -1)
        return self.joint(torch.cat([frames, maps[:, 0, 0, depth:]], dim=1))
