"""A selection of a video's frames, which may be scaled down."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.hashing import digest
from dragonfly_env.video.source import Frames, Source


class Clip(Footage):
    """The frames of `source` with these `numbers`, each side divided by `downscale`."""

    def __init__(
        self,
        source: Source,
        numbers: Sequence[int],
        *,
        downscale: float = 1.0,
        max_bytes: int = Footage.max_bytes,
    ) -> None:
        height, width = round(source.height / downscale), round(source.width / downscale)
        if not height * width:
            raise InputError(
                f"downscale {downscale:g} leaves nothing of a {source.width}×{source.height} frame"
            )
        self.source = source
        self.downscale = downscale
        self.shape = (len(numbers), height, width)
        self.frame_numbers = np.array(numbers)
        self.fps = source.fps
        self.max_bytes = max_bytes

    @cached_property
    def key(self) -> str:
        content = self.source.digest + self.source.decoding
        return digest(content, self.frame_numbers.astype("<i8"), self.shape)

    def stream(self, *, color: bool = False, start: int = 0) -> Frames:
        _, height, width = self.shape
        for frame in self.source.read(self.frame_numbers[start:].tolist(), color=color):
            if frame.shape[:2] != (height, width):
                frame = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
            yield frame
