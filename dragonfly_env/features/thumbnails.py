"""A task's frames at the scene's resolution, and the caches that hold them.

The scene is cut from these, so no frame is ever kept at full size.
"""

import importlib
import math
import os
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.utils.cache import GIB, LRUCache, digest, disk_cache
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.progress import progress

scene_cache = LRUCache[np.ndarray](GIB // 2, keep_newest=True)
"""The shrunk frames that this process used last for scenes. Set `max_bytes` to change its bound."""

# Part of every key. Raise it with any change to how frames are read, drawn or shrunk.
_VERSION = 2
_CHUNK_BYTES = 2**23
_MAX_FRAME_BYTES = 2**27
_BATCH_TASKS = 32
_PASSES_KEPT = 16

# Paused passes over long footage, by process, name and the next chunk that each will make.
_passes: dict[tuple[int, str, int], Iterator[Any]] = {}


class Thumbnails:
    """The frames of `footage`, each side divided by `factor`. They are kept in chunks, so that a
    long video needn't fit in memory.

    Args:
        anchor: a point `(x, y)` of the frames, on which a corner of a shrunk pixel is to fall.

    Attributes:
        margins: the black that is added to the left and at the top for that, in the frames' pixels.
    """

    def __init__(
        self, footage: Footage, factor: float, anchor: tuple[float, float], color: bool
    ) -> None:
        self.footage, self.factor, self.color = footage, factor, color
        self.count, height, width = footage.shape
        # The rounding keeps an anchor that is on a corner already from gaining a whole pixel.
        left, top = (round(-place / factor, 9) % 1 * factor for place in anchor)
        self.margins = left, top
        self.rows = math.ceil((top + height) / factor)
        self.columns = math.ceil((left + width) / factor)
        self.frame_shape = (3 if color else 1, self.rows, self.columns)
        frame_bytes = math.prod(self.frame_shape)
        if frame_bytes > _MAX_FRAME_BYTES:
            raise InputError(
                f"this scene would enlarge frames of {width}×{height} to {self.columns}×"
                f"{self.rows}. Give a smaller size, a larger span or a larger region_size."
            )
        self.nbytes = self.count * frame_bytes
        self.chunk_length = min(self.count, max(1, _CHUNK_BYTES // frame_bytes))
        self.name = f"{footage.key} {factor!r} {left!r} {top!r} {color}"

    def key(self, chunk: int) -> str:
        """A chunk's key in the disk cache, which covers all that its pixels depend on."""
        return digest("thumbnails", _VERSION, self.name, self.chunk_length, chunk, _versions())

    def load(self, number: int, others: Iterable["Thumbnails"]) -> np.ndarray:
        """A chunk, `(frames, channels, rows, columns)`, from the disk cache or else made anew."""
        frames = disk_cache.get(self.key(number))
        if frames is None:
            fits = self.nbytes <= scene_cache.max_bytes / 2
            frames = self._make_all(number, others) if fits else self._make_up_to(number)
        return self._keep(number, frames)

    def _make_all(self, number: int, others: Iterable["Thumbnails"]) -> np.ndarray:
        """Make a chunk. The rest of this footage goes to the caches on the way, and so do as many
        of `others` as fit in memory, if the disk lacks them."""
        batch, room = [self], scene_cache.max_bytes / 2 - self.nbytes
        for other in others:
            is_wanted = len(batch) < _BATCH_TASKS and other.name != self.name
            if is_wanted and other.nbytes <= room and not other.is_stored():
                batch.append(other)
                room -= other.nbytes
        total = sum(each.count for each in batch)
        for owner, made, whole in progress(_make(batch), "Preparing scenes", total):
            if whole is not None and owner is self and made == number:
                frames = whole
            elif whole is not None:
                owner._keep(made, whole)
        return frames

    def _make_up_to(self, number: int) -> np.ndarray:
        """Make a chunk of footage that is too long for memory, and pause there. An episode then
        costs one pass, even if the disk keeps nothing."""
        # A forked process must not share its parent's open video.
        place = os.getpid(), self.name
        paused = (_passes.pop((*place, start), None) for start in range(number, 0, -1))
        making = next(filter(None, paused), None) or _make([self])
        frames = next(whole for _, made, whole in making if made == number and whole is not None)
        if (number + 1) * self.chunk_length < self.count:
            _passes[(*place, number + 1)] = making
            for oldest in list(_passes)[:-_PASSES_KEPT]:
                _passes.pop(oldest, None)
        return frames

    def _keep(self, number: int, frames: np.ndarray) -> np.ndarray:
        block = kernels().BLOCK
        padded = np.zeros(frames.size + 2 * block, np.uint8)
        chunk = padded[block:-block].reshape(frames.shape)
        chunk[:] = frames
        return scene_cache.put((self.name, number), chunk)

    def is_stored(self) -> bool:
        """Whether the disk cache has every chunk."""
        chunks = range(math.ceil(self.count / self.chunk_length))
        return all(self.key(chunk) in disk_cache for chunk in chunks)


def group(thumbnails: Iterable[Thumbnails]) -> dict[Hashable, list[Thumbnails]]:
    """The distinct thumbnails, by their footage's `batch_key`."""
    groups = defaultdict(list)
    for each in {each.name: each for each in thumbnails}.values():
        groups[each.footage.batch_key].append(each)
    return groups


def store(thumbnails: Iterable[Thumbnails], workers: int) -> None:
    """Put whatever the disk cache lacks into it, with several processes if that is worth it."""
    batches = [
        members[first : first + _BATCH_TASKS]
        for members in group(each for each in thumbnails if not each.is_stored()).values()
        for first in range(0, len(members), _BATCH_TASKS)
    ]
    # A process takes as long to start as a few batches take to make.
    workers = min(workers, len(batches) // 4)
    done: Iterable[None] = map(_store, batches)
    if workers > 1:
        from joblib import Parallel, delayed, parallel_config

        with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=2):
            pool = Parallel(workers, return_as="generator_unordered")
            done = pool(delayed(_store)(batch) for batch in batches)
    deque(progress(done, "Preparing scenes", len(batches)), maxlen=0)


def _store(batch: Sequence[Thumbnails]) -> None:
    deque(_make(batch), maxlen=0)


def _make(batch: Sequence[Thumbnails]) -> Iterator[tuple[Thumbnails, int, np.ndarray | None]]:
    """For each frame, yield its owner, its chunk's number, and the chunk if that is now whole."""
    stages, chunks, first = [0] * len(batch), {}, batch[0]
    footages = [each.footage for each in batch]
    for place, frame in footages[0].stream_batch(footages, color=first.color, shrink=first.factor):
        owner = batch[place]
        number, row = divmod(stages[place], owner.chunk_length)
        if row == 0:
            length = min(owner.chunk_length, owner.count - stages[place])
            chunks[place] = np.empty((length, *owner.frame_shape), np.uint8)
        lines = np.ascontiguousarray(frame).reshape(len(frame), -1)
        kernels().shrink(lines, owner.factor, owner.margins, chunks[place][row])
        stages[place] += 1
        whole = chunks.pop(place) if row + 1 == len(chunks[place]) else None
        if whole is not None:
            disk_cache.put(owner.key(number), whole)
        yield owner, number, whole


@cache
def kernels() -> Any:
    """Return the module of kernels, which is imported at first use since Numba is slow to load."""
    return importlib.import_module("dragonfly_env.features.kernels")


@cache
def _versions() -> tuple[str, str]:
    """OpenCV decodes and draws the frames, and NumPy's generators lay out the riverbanks."""
    import cv2

    return cv2.__version__, np.__version__
