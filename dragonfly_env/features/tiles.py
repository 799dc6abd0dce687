"""The feature source that shows the scene as a map of its tiles' sparse codes."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.codes import SparseCode
from dragonfly_env.codes.tiles import split_tiles
from dragonfly_env.features.scene import CLOCK_STEPS, SceneSource, check_size
from dragonfly_env.features.source import FeatureSource, Place
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.cache import LRUCache
from dragonfly_env.utils.errors import whole_number

_STAGES_A_BLOCK = 32
# Coding whole frames stops paying when a frame is this many times as large as the scene.
_LARGEST_FRAME = 32


class TileCodeSource(FeatureSource):
    """Gives the code of each tile of a scene that has no clock and has its channels first.

    If the scene moves by whole tiles, whole frames are coded, in blocks of stages, and a state's
    map is a crop of them. Otherwise each state's scene is coded. Both are cached.
    """

    shows_future = True

    def __init__(
        self, pictures: SceneSource, code: SparseCode, *, clock: bool, cache_bytes: int
    ) -> None:
        self.pictures, self.code, self.clock, self.span = pictures, code, clock, pictures.span
        self.cache = LRUCache[Any](whole_number("cache_bytes", cache_bytes), keep_newest=True)
        self._side = math.ceil(pictures.size / code.tile_size)
        self._depth = pictures.space.shape[0] * code.atoms
        move = pictures.size / pictures.span / code.tile_size
        self._move = int(move) if move.is_integer() and pictures.size % code.tile_size == 0 else 0
        shape = check_size((self._depth + clock, self._side, self._side), np.float32)
        self.space = gym.spaces.Box(-max(code.bound, 1), max(code.bound, 1), shape, np.float32)
        self.fingerprint = f"code={code.fingerprint} {pictures.fingerprint}" + " clock" * clock

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return self.gather([(scenario, stage, state)])[0]

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        # With a tile's channels side by side in memory, a crop is a few long copies.
        side, depth = self._side, self._depth
        maps = np.empty((len(places), side, side, depth + self.clock), np.float32)
        for out, (scenario, stage, state) in zip(maps, places, strict=True):
            codes, top, left = self._codes_around(scenario, stage, state)
            inside = codes[max(top, 0) : top + side, max(left, 0) : left + side]
            (height, width, _), y, x = inside.shape, max(-top, 0), max(-left, 0)
            out.fill(0)  # Beyond the frame a tile is black, and its code is zero.
            out[y : y + height, x : x + width, :depth] = inside
            out[..., depth:] = min(((scenario.model.horizon or 1) - 1 - stage) / CLOCK_STEPS, 1)
        return maps.transpose(0, 3, 1, 2)

    def _codes_around(self, scenario: Any, stage: int, state: int) -> tuple[np.ndarray, int, int]:
        """A map of the codes of the frames that are shown, and the scene's top and left in it."""
        lattice, move, size = scenario.task.lattice, self._move, self.code.tile_size
        if not 0 < len(lattice) * move**2 <= _LARGEST_FRAME * self._side**2:
            if (codes := self.cache.get(key := (scenario.regions_key, stage, state))) is None:
                codes = self._encode(self.pictures.one(scenario, stage, state))
                self.cache.keep(key, codes, codes.nbytes)
            return codes, 0, 0
        block, turn = divmod(stage, _STAGES_A_BLOCK)
        if (entry := self.cache.get((scenario.regions_key, block))) is None:
            stages = range(scenario.model.horizon)[stage - turn :][:_STAGES_A_BLOCK]
            frames, (corner, *_) = self.pictures.whole_frames(scenario, stages)
            before = -corner % size
            after = -(before + frames.shape[1:]) % size
            codes = self._encode(np.pad(frames, [(0, 0), *zip(before, after, strict=True)]))
            entry = codes, *((corner + before) // size).tolist()
            self.cache.keep((scenario.regions_key, block), entry, codes.nbytes)
        (codes, top, left), (down, across) = entry, divmod(state, lattice.columns)
        first = turn * self._depth // self.pictures.frames
        return codes[..., first : first + self._depth], top + move * down, left + move * across

    def _encode(self, pictures: np.ndarray) -> np.ndarray:
        """Map `(channels, height, width)` to `(rows, columns, channels × atoms)`."""
        size = self.code.tile_size
        tiles = split_tiles(pictures, size).swapaxes(0, 1).copy()
        distinct, places = np.unique(tiles.view(f"V{tiles[0, 0].nbytes}"), return_inverse=True)
        codes = self.code(distinct.view(np.float32).reshape(-1, size, size))[places]
        return codes.reshape(math.ceil(pictures.shape[1] / size), -1, codes.size // len(tiles))
