"""Where a task's frames come from, and the cache that holds them once they are needed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dragonfly_env.utils.cache import GIB, LRUCache, digest
from dragonfly_env.utils.errors import InputError

frame_cache = LRUCache[np.ndarray](2 * GIB, keep_newest=True)
"""The frames of the tasks that this process used last. Set `max_bytes` to change its bound."""


class FrameCacheWarning(UserWarning):
    """An env's tasks have more frames than `frame_cache` can hold. The message names the fixes."""


class Footage(ABC):
    """The source of a task's frames, which draws or decodes them only when they are needed.

    It is immutable, and can be pickled. The *kept* frames are those of the source that the task
    uses, after any stride.
    """

    shape: tuple[int, int, int]
    """The number of kept frames, their height and their width."""

    frame_numbers: np.ndarray
    """Each kept frame's number in its source."""

    fps: float | None = None
    """The source's frame rate, before any stride, where it is known."""

    clip_name: str | None = None
    """The name of the clip that the frames are from, in a data set. It doesn't affect the key."""

    renderer: str = ""
    """The library and version that draw the frames, if any. Another may give other pixels."""

    max_bytes: int = 4 * GIB
    """The largest array of frames that `load` will make, in bytes."""

    @property
    @abstractmethod
    def key(self) -> str:
        """A digest that identifies the pixels, in any process and under any file name."""

    @abstractmethod
    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        """Yield the kept frames from `start` on, in constant memory: uint8, gray or RGB."""

    def load(self, *, color: bool = False) -> np.ndarray:
        """Return all kept frames as one read-only array, which `frame_cache` then holds."""
        if (frames := frame_cache.get((self.key, color))) is None:
            self.check_size(color=color)
            frames = np.empty((*self.shape, 3) if color else self.shape, np.uint8)
            for index, frame in enumerate(self.stream(color=color)):
                frames[index] = frame
            frame_cache.put((self.key, color), frames)
        return frames

    def check_size(self, *, color: bool = False) -> None:
        """Raise `InputError` if the frames would take more than `max_bytes`. No frame is made."""
        count, height, width = self.shape
        needed = Footage.cached_bytes(self, color)
        if needed > self.max_bytes:
            raise InputError(
                f"{count} frames of {width}×{height} take {needed / GIB:.3g} GiB, and max_bytes "
                f"is {self.max_bytes / GIB:.3g} GiB. Keep fewer (frame_stride, first_frame, "
                "stop_frame), shrink them (downscale), or raise max_bytes."
            )

    @property
    def batch_key(self) -> Hashable:
        """Equal for footage that `stream_batch` makes more quickly together than apart."""
        return self.key

    def stream_batch(
        self, batch: Sequence[Any], *, color: bool, shrink: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a place in `batch` and that footage's next frame, until all have ended.

        The frames are about to be shrunk `shrink` times, so finer detail may be left out.
        """
        for frame in self.stream(color=color):
            for number in range(len(batch)):
                yield number, frame

    def cached_bytes(self, color: bool) -> int:
        """What `load` adds to the frame cache."""
        return math.prod(self.shape) * (3 if color else 1)


class ArrayFootage(Footage):
    """Frames that are in memory already: uint8 `(N, H, W)`, or `(N, H, W, 3)` in RGB."""

    def __init__(self, frames: Any) -> None:
        try:
            frames = np.array(frames, order="C")
        except ValueError as error:
            raise InputError("frames must all have the same size") from error
        is_rgb = frames.ndim == 4 and frames.shape[3] == 3
        if frames.dtype != np.uint8 or not (frames.ndim == 3 or is_rgb):
            raise InputError(
                "frames must be uint8, of shape (N, H, W) or (N, H, W, 3), "
                f"not {frames.dtype} of shape {frames.shape}"
            )
        self._frames = frames
        self.shape = (frames.shape[0], frames.shape[1], frames.shape[2])
        self.frame_numbers = np.arange(len(frames))

    @cached_property
    def key(self) -> str:
        return digest(self._frames)

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        import cv2

        conversion = cv2.COLOR_GRAY2RGB if color else cv2.COLOR_RGB2GRAY
        for frame in self._frames[start:]:
            yield frame.copy() if color == (frame.ndim == 3) else cv2.cvtColor(frame, conversion)

    def load(self, *, color: bool = False) -> np.ndarray:
        if color != (self._frames.ndim == 4):
            return super().load(color=color)
        self._frames.flags.writeable = False
        return self._frames

    def cached_bytes(self, color: bool) -> int:
        return 0 if color == (self._frames.ndim == 4) else super().cached_bytes(color)
