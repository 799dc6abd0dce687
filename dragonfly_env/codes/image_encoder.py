"""`ImageEncoder`, which makes an encoder of scenes from a model of single pictures."""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes import motion
from dragonfly_env.codes.image_models import Shape, image_model
from dragonfly_env.codes.motion import by_color
from dragonfly_env.codes.spot_check import Reader, check_model
from dragonfly_env.codes.tiles import finite_array, gray_levels
from dragonfly_env.utils.cache import GIB, LRUCache
from dragonfly_env.utils.errors import InputError, flag, one_of, whole_number

_MAX_GRID = 14
_LEAST_CHANNELS = 8
_FRAMES_AT_ONCE = 64


class ImageEncoder:
    """An encoder for the scene that runs an ordinary image model on each frame.

    It first checks the model: the same picture must give the same map twice, and a spot that moves
    must change the map where the spot is. That finds the map in the model's output, or else an
    `InputError` names the fix. Of a classifier, it takes the last map before the pooling.

    Args:
        model: a function or a torch module. A function gets one float32 NumPy picture in [0, 1],
            `(rows, columns)` or `(rows, columns, 3)`. A module, such as one from timm or
            transformers, gets a batch `(n, channels, rows, columns)` on its own device, in
            evaluation mode. Either returns a vector or a feature map for each picture, and a
            module may also return a vision transformer's tokens or its library's output object.
        layer: the name of the torch submodule whose output to take, such as `"layer2"`.
        remove_shared: when to remove what a scene's frames share, which is its background.
            `"after"` subtracts the median of the frames' features, and gives a map of where they
            differ from it, as `MotionEnergy` does for pixels. `"before"` subtracts the background
            from the pixels, and `"never"` leaves it. Both then give the model's own features.
        size: the side to which frames are resized. By default they keep theirs, rounded up to whole
            patches, unless the model takes only the size that it was built for.
        rgb: whether the model takes three channels or one. By default a module gets what its first
            convolution takes, and a function gets the frames as they are.
        mean: pictures are given as `(picture − mean) / std`. By default a function gets them
            unchanged, a model of timm or transformers with its own constants, and other modules
            with ImageNet's.
        std: one number or one for each color, as `mean` is.
        max_features: the most features of a scene. To fit, maps are pooled to a coarser grid, and
            their channels are mixed by one fixed random projection, the same in every cell.
        cache_bytes: the bound on the cache of the model's outputs. Consecutive scenes share frames,
            and each is encoded once, until the model's weights change.
    """

    def __init__(
        self,
        model: Any,
        *,
        layer: str | None = None,
        remove_shared: str = "after",
        size: int | None = None,
        rgb: bool | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        max_features: int = 4096,
        cache_bytes: int = GIB,
    ) -> None:
        for name, constants in (("mean", mean), ("std", std)):
            if constants is not None and finite_array(name, constants).size not in (1, 3):
                raise InputError(f"{name} must be one number or three, not {constants!r}")
        if std is not None and np.min(std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}")
        self._model = image_model(model, layer, mean, std)
        self.remove_shared = one_of("remove_shared", remove_shared, ("after", "before", "never"))
        self._size = None if size is None else whole_number("size", size, 1, 4096)
        self._rgb = self._model.rgb if rgb is None else flag("rgb", rgb)
        self._max_features = whole_number("max_features", max_features, 1)
        self._cache = LRUCache[np.ndarray](whole_number("cache_bytes", cache_bytes))
        self._readers: dict[tuple[int, ...], Reader] = {}
        self._color = False

    def for_scene(self, *, color: bool) -> "ImageEncoder":
        """This encoder for scenes in color or in gray. `SceneObservation` calls it."""
        encoder = copy.copy(self)
        encoder._color = flag("color", color)
        return encoder

    @property
    def version(self) -> int:
        """A number that changes when the model's weights do. Caches of its features go by it."""
        return self._model.version()

    def __call__(self, scenes: ArrayLike) -> np.ndarray:
        """Encode scenes `(n, channels, size, size)`, in [0, 1] or uint8, as float32 `(n, p)`."""
        scenes = gray_levels("scenes", scenes, "n", "channels", "rows", "columns")
        frames = by_color(scenes) if self._color else scenes[:, :, np.newaxis]
        if self.remove_shared != "never" and frames.shape[1] < 2:
            raise InputError(
                "one frame shares nothing with others: give the env a preview, or use "
                "remove_shared='never'"
            )
        if self.remove_shared == "before":
            moving = [motion.remove_shared(channel) for channel in np.moveaxis(frames, 2, 0)]
            frames = (0.5 + np.stack(moving, axis=2)).clip(0, 1)
        if (shape := frames.shape[2:]) not in self._readers:
            # Only "after" needs a function's output to be a picture. It may be a spectrum, say.
            trusts = self.remove_shared != "after"
            self._readers[shape] = self.check(shape[0], (shape[2], shape[2]), trusts=trusts)
        reader, version = self._readers[shape], self.version
        step = max(1, _FRAMES_AT_ONCE // frames.shape[1])
        parts = np.split(frames, range(step, len(frames), step))
        return np.concatenate([self._features(self._maps(reader, version, part)) for part in parts])

    def _maps(self, reader: Reader, version: int, frames: np.ndarray) -> np.ndarray:
        """The model's output for each frame, as `(n, frames, channels, rows, columns)`."""
        pictures = frames.reshape(-1, *frames.shape[2:])
        # The cache never leaves this process, so Python's hash will do, and it is fast.
        keys = [(version, hash(picture.tobytes())) for picture in pictures]
        maps: dict[Any, Any] = {key: self._cache.get(key) for key in keys}
        if missing := {key: row for row, key in enumerate(keys) if maps[key] is None}:
            for key, output in zip(missing, reader(pictures[list(missing.values())]), strict=True):
                maps[key] = self._cache.put(key, output.copy())
        stacked = np.stack([maps[key] for key in keys])
        return stacked.reshape(*frames.shape[:2], *stacked.shape[1:])

    def check(self, channels: int, shape: Shape, cell: int = 0, trusts: bool = False) -> Reader:
        """Check the model on frames with these channels and shape, and return its map's reader."""
        if self._rgb is not None:
            channels = 3 if self._rgb else 1
        shapes = [(self._size, self._size)] if self._size else self._model.shapes_for(shape)
        return check_model(self._model, channels, shapes, cell, trusts)

    def _features(self, maps: np.ndarray) -> np.ndarray:
        count, frames, channels, side, _ = maps.shape
        room = max(1, self._max_features // frames)
        if self.remove_shared == "after":
            for scene in maps:  # One scene's maps stay in the CPU's cache.
                scene -= _median(scene)
            if side > 1:
                energy = np.einsum("ntcyx,ntcyx->ntyx", maps, maps)[:, :, np.newaxis]
                places = motion.attend(motion.normalize(energy))
                return motion.pool(places, min(side, _MAX_GRID, math.isqrt(room)))
        grid = min(side, _MAX_GRID, math.isqrt(room // min(channels, _LEAST_CHANNELS)) or 1)
        if grid < side:
            maps = motion.pool(maps, grid)
        cells = maps.reshape(count, frames, channels, grid**2)
        if channels * grid**2 > room:
            cells = _projection(room // grid**2, channels) @ cells
        return cells.reshape(count, -1)


def _median(maps: np.ndarray) -> np.ndarray:
    """The median over the frames. For so few, swapping whole maps is faster than `np.median`."""
    ordered = list(maps)
    for turn in range(len(ordered)):
        for low in range(turn % 2, len(ordered) - 1, 2):
            pair = ordered[low : low + 2]
            ordered[low : low + 2] = np.minimum(*pair), np.maximum(*pair)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[-middle - 1]) / 2


@lru_cache(maxsize=4)
def _projection(outputs: int, inputs: int) -> np.ndarray:
    matrix = np.random.default_rng(0).standard_normal((outputs, inputs), np.float32)
    return matrix / np.float32(math.sqrt(inputs))
