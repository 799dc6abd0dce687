"""From a path to its frames, and a selection of them that may be scaled down."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import existing_path
from dragonfly_env.utils.hashing import digest
from dragonfly_env.video.images import SUFFIXES, ArrayFile, Images, TiffStack, list_images
from dragonfly_env.video.movie import Movie
from dragonfly_env.video.source import Frames, Source, Stamp, stamp

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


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

    @property
    def batch_key(self) -> Hashable:
        return self.source.digest, self.shape[1:]

    def stream_batch(
        self, batch: Sequence["Clip"], *, color: bool, shrink: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        """A video is decoded from its start, so one pass serves all the clips of it."""
        users = defaultdict(list)
        for place, clip in enumerate(batch):
            for number in clip.frame_numbers.tolist():
                users[number].append(place)
        numbers = sorted(users)
        frames = Clip(self.source, numbers, downscale=self.downscale).stream(color=color)
        for number, frame in zip(numbers, frames, strict=True):
            yield from ((place, frame) for place in users[number])


def open_video(path: str | os.PathLike[str]) -> Clip:
    """All frames of a video file, a folder of images, a TIFF stack, a .npy array or one image."""
    found = existing_path("video", path)
    try:
        files = tuple(list_images(found)) if found.is_dir() else (found,)
        source = _survey(found, files, tuple(map(stamp, files)))
    except OSError as error:
        raise InputError(f"{error.filename} can't be read: {error.strerror}") from error
    return Clip(source, range(source.count))


@lru_cache(maxsize=64)
def _survey(path: Path, files: tuple[Path, ...], stamps: tuple[Stamp, ...]) -> Source:
    """Open a source. That reads the whole file, so it is kept while the files' `stamps` hold."""
    if path.is_dir():
        return Images(path, files)
    with path.open("rb") as stream:
        head = stream.read(8)
    if head.startswith(b"\x93NUMPY"):
        return ArrayFile(path, files)
    if head.startswith(_TIFF_SIGNATURES):
        return TiffStack(path, files)
    return Images(path, files) if path.suffix.lower() in SUFFIXES else Movie(path, files)
