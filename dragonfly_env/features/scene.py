"""Feature sources that show the tracker's surroundings, in this frame and those to come."""

import math
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, final

import gymnasium as gym
import numpy as np

from dragonfly_env.codes import SparseCode
from dragonfly_env.codes.threads import default_threads
from dragonfly_env.codes.tiles import split_tiles
from dragonfly_env.features.source import FeatureSource, Place
from dragonfly_env.features.thumbnails import Thumbnails, group, kernels, scene_cache, store
from dragonfly_env.scenario import Scenario
from dragonfly_env.task import Task
from dragonfly_env.utils.cache import LRUCache
from dragonfly_env.utils.errors import InputError, flag, real_number, whole_number

_MAX_SIZE = 1024
_MAX_SPAN = 1000
_MAX_PAST = 1000
_MAX_BYTES = 2**26
_TASKS_KEPT = 2**14
_CLOCK_STEPS = 32
_STAGES_A_BLOCK = 32
# Coding whole frames stops paying when a frame is this many times as large as the scene.
_LARGEST_FRAME = 32
# What `cut` needs to know of a scene. All zeros stand for a scene that is cut already.
_LAYOUT = struct.Struct("10d")
_NOT_WHOLE = (lambda: None, bytes(_LAYOUT.size))


@final
class SceneSource(FeatureSource):
    """Gives the scene's pixels for a `DragonflyTrack` env's `scenarios`, which set the `preview`.

    `SceneObservation` explains the options. To change the pixels, wrap this in another source.
    """

    shows_future = True

    def __init__(
        self, scenarios: Any, *, size: int, span: float, past: int, color: bool, clock: bool = False
    ) -> None:
        self._scenarios = scenarios
        self.size = whole_number("size", size, 1, _MAX_SIZE)
        self.span: float = real_number("span", span, 0, _MAX_SPAN, above_minimum=True)
        self.past = whole_number("past", past, 0, _MAX_PAST)
        self.color = flag("color", color)
        self.clock = flag("clock", clock)
        self.tick = max(1, self.size // _CLOCK_STEPS) if self.clock else 0
        self.frames: int = self.past + 1 + scenarios[0].preview
        self.channels = 3 if color else 1
        shape = _check_size((self.frames * self.channels, self.size, self.size), np.uint8)
        self.space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.fingerprint = (
            f"scene size={size} span={span:g} past={past} frames={self.frames} color={self.color}"
        ) + " clock" * self.clock
        self._known: dict[Hashable, tuple[Thumbnails, tuple[float, ...]]] = {}
        # The tasks that are one chunk, for as long as `scene_cache` keeps it.
        self._whole: dict[Hashable, tuple[Callable[[], Any], bytes]] = {}
        for task in scenarios.sample_tasks:
            self.thumbnails(task)  # It refuses frames that would be enlarged too far.

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_whole": {}}

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        reference, layout = self._whole.get(scenario.regions_key, _NOT_WHOLE)
        if (_chunk := reference()) is None:
            return self.gather([(scenario, stage, state)])[0]
        scene = np.empty(self.space.shape, np.uint8)
        kernels().cut_one(scene, layout, stage, state, self.channels, self.past, self.tick)
        return scene

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        stages, states = (np.array([place[i] for place in places], np.int64) for i in (1, 2))
        return self.gather_columns([place[0] for place in places], stages, states)

    def gather_columns(self, scenarios: Sequence[Scenario], stages: Any, states: Any) -> np.ndarray:
        shape = (len(scenarios), self.frames, self.channels, self.size, self.size)
        scenes, whole, chunks = np.empty(shape, np.uint8), self._whole, []
        layouts: list[bytes] = []
        for scenario in scenarios:
            reference, layout = whole.get(scenario.regions_key, _NOT_WHOLE)
            if (chunk := reference()) is None:
                row, layout = slice(len(layouts), len(layouts) + 1), _NOT_WHOLE[1]
                self._load_and_cut(scenes[row], scenario, stages[row], states[row])
            chunks.append(chunk)  # It must live until it is cut, whatever the cache drops.
            layouts.append(layout)
        self._cut(scenes, b"".join(layouts), stages, states)
        return scenes.reshape(len(scenarios), *self.space.shape)

    def _load_and_cut(self, scene: np.ndarray, scenario: Scenario, stage: Any, state: Any) -> None:
        """Cut one scene from each chunk that it spans."""
        thumbnails, lattice = self._known.get(scenario.regions_key) or self._add_task(scenario)
        ends = stage.item() - self.past, stage.item() - self.past + self.frames - 1
        length = thumbnails.chunk_length
        first, last = (min(max(end, 0), thumbnails.count - 1) // length for end in ends)
        for number in range(first, last + 1):
            chunk = self._chunk(thumbnails, number)
            place = chunk.ctypes.data, number * length, len(chunk), thumbnails.count - 1
            layout = _LAYOUT.pack(*place, *chunk.shape[2:], *lattice)
            self._cut(scene, layout, stage, state)
        if length == thumbnails.count:
            self._whole[scenario.regions_key] = weakref.ref(chunk), layout

    def _chunk(self, thumbnails: Thumbnails, number: int) -> np.ndarray:
        if (chunk := scene_cache.get((thumbnails.name, number))) is None:
            chunk = thumbnails.load(number, self._groups.get(thumbnails.footage.batch_key, []))
        return chunk

    def whole_frames(self, scenario: Scenario, stages: range) -> tuple[np.ndarray, np.ndarray]:
        """The channels of all frames that these stages show, and each state's top left in them."""
        thumbnails, (x, y, spacing, columns) = self._add_task(scenario)
        shown = stages.start - self.past + np.arange(len(stages) + self.frames - 1)
        places = np.divmod(shown.clip(0, thumbnails.count - 1), thumbnails.chunk_length)
        frames = [self._chunk(thumbnails, n)[row] for n, row in np.transpose(places).tolist()]
        middles = np.column_stack(np.divmod(np.arange(scenario.model.n_states), columns)) * spacing
        corners = np.floor(middles + np.array([y, x]) - self.size / 2 + kernels().HALF)
        return np.concatenate(frames), corners.astype(int)

    def _cut(self, scenes: np.ndarray, layouts: bytes, stages: Any, states: Any) -> None:
        kernels().cut(scenes, np.frombuffer(layouts), stages, states, self.past, self.tick)

    def prepare(self, workers: int | None = None) -> None:
        """Fill the disk cache for all of the env's tasks."""
        workers = default_threads() if workers is None else whole_number("workers", workers, 1)
        tasks = map(self._scenarios.task_at, range(len(self._scenarios)))
        store(map(self.thumbnails, tasks), workers)

    @cached_property
    def _groups(self) -> dict[Hashable, list[Thumbnails]]:
        return group(map(self.thumbnails, self._scenarios.sample_tasks))

    def thumbnails(self, task: Task) -> Thumbnails:
        """A task's frames at the scene's resolution. None is made yet."""
        side = self.span * task.region_size
        # With pixels laid out from one scene's corner, that scene is centered exactly. So are all
        # of them, if a move is a whole number of pixels.
        x, y = _first_middle(task)
        anchor = x - side / 2, y - side / 2
        return Thumbnails(task.footage, side / self.size, anchor, self.color)

    def _add_task(self, scenario: Any) -> tuple[Thumbnails, tuple[float, ...]]:
        """Store and return a task's thumbnails, and its lattice in their pixels."""
        thumbnails, lattice = self.thumbnails(scenario.task), scenario.task.lattice
        (x, y), (left, top) = _first_middle(scenario.task), thumbnails.margins
        scaled = [length / thumbnails.factor for length in (left + x, top + y, lattice.spacing)]
        if len(self._known) >= _TASKS_KEPT:
            self._known.clear()
            self._whole.clear()
        self._known[scenario.regions_key] = known = thumbnails, (*scaled, lattice.columns)
        return known


class ChannelsLast(FeatureSource):
    """Gives another source's scenes, as views with the channels moved to the last axis."""

    shows_future = True

    def __init__(self, pictures: FeatureSource) -> None:
        self.pictures, self.span, space = pictures, pictures.span, pictures.space
        if len(space.shape) != 3:
            raise InputError("channels_last=True needs channels, and this encoder gives a vector")
        low, high = (bound.transpose(1, 2, 0) for bound in (space.low, space.high))
        self.space = gym.spaces.Box(low, high, dtype=low.dtype.type)
        self.fingerprint = f"{pictures.fingerprint} channels_last"

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return self.pictures.one(scenario, stage, state).transpose(1, 2, 0)

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        return self.pictures.gather(places).transpose(0, 2, 3, 1)


def _check_size(shape: tuple[int, ...], dtype: type) -> tuple[int, ...]:
    """Return a scene's shape, or refuse it."""
    if math.prod(shape) * np.dtype(dtype).itemsize > _MAX_BYTES:
        raise InputError(
            f"a scene of shape {shape} exceeds the limit of {_MAX_BYTES // 2**20} MiB. Give a "
            "smaller size, past or preview."
        )
    return shape


def _first_middle(task: Task) -> tuple[float, float]:
    """The top left region's middle, which is half a pixel past its position if its side is odd."""
    (x, y), shift = task.lattice.origin, task.region_size % 2 / 2
    return float(x + shift), float(y + shift)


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
        shape = _check_size((self._depth + clock, self._side, self._side), np.float32)
        self.space = gym.spaces.Box(-max(code.bound, 1), max(code.bound, 1), shape, np.float32)
        self.fingerprint = f"code={code.fingerprint} {pictures.fingerprint}" + " clock" * clock

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return self.gather([(scenario, stage, state)])[0]

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        # With a tile's channels side by side in memory, a crop is a few long copies.
        side, depth, crop = self._side, self._depth, kernels().crop_codes
        maps = np.empty((len(places), side, side, depth + self.clock), np.float32)
        for out, (scenario, stage, state) in zip(maps, places, strict=True):
            clock = min(((scenario.model.horizon or 1) - 1 - stage) / _CLOCK_STEPS, 1.0)
            crop(out, *self._codes_around(scenario, stage, state), depth, clock)
        return maps.transpose(0, 3, 1, 2)

    def _codes_around(self, scenario: Any, stage: int, state: int) -> tuple[np.ndarray, Any]:
        """A map of codes, and the row, the column and the channel at which the scene's begin."""
        lattice, move, size = scenario.task.lattice, self._move, self.code.tile_size
        if not 0 < len(lattice) * move**2 <= _LARGEST_FRAME * self._side**2:
            if (codes := self.cache.get(key := (scenario.regions_key, stage, state))) is None:
                codes = self.cache.put(key, self._encode(self.pictures.one(scenario, stage, state)))
            return codes, (0, 0, 0)
        number, turn = divmod(stage, _STAGES_A_BLOCK)
        if (block := self.cache.get((scenario.regions_key, number))) is None:
            stages = range(scenario.model.horizon)[stage - turn :][:_STAGES_A_BLOCK]
            frames, (corner, *_) = self.pictures.whole_frames(scenario, stages)
            before = -corner % size
            after = -(before + frames.shape[1:]) % size
            codes = self._encode(np.pad(frames, [(0, 0), *zip(before, after, strict=True)]))
            top, left = ((corner + before) // size).tolist()
            block = SimpleNamespace(codes=codes, top=top, left=left, nbytes=codes.nbytes)
            self.cache.put((scenario.regions_key, number), block)
        down, across = divmod(state, lattice.columns)
        first = turn * self._depth // self.pictures.frames
        return block.codes, (block.top + move * down, block.left + move * across, first)

    def _encode(self, pictures: np.ndarray) -> np.ndarray:
        """Map `(channels, height, width)` to `(rows, columns, channels × atoms)`."""
        size = self.code.tile_size
        tiles = split_tiles(pictures, size).swapaxes(0, 1).copy()
        distinct, places = np.unique(tiles.view(f"V{tiles[0, 0].nbytes}"), return_inverse=True)
        codes = self.code(distinct.view(np.float32).reshape(-1, size, size))[places]
        return codes.reshape(math.ceil(pictures.shape[1] / size), -1, codes.size // len(tiles))
