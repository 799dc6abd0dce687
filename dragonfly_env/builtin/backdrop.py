"""The user's own photograph or video, in place of the riverbank."""

import os
from collections.abc import Generator
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.frames import Footage
from dragonfly_env.utils.files import existing_path
from dragonfly_env.utils.hashing import digest
from dragonfly_env.video import Clip, open_video
from dragonfly_env.video.images import SUFFIXES

_STAGES, _HEIGHT, _WIDTH = FRAME_SHAPE
_VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}


class Backdrop(Footage):
    """A file's first frames, as many as a built-in task can show, made to cover its frame.

    From a folder of videos, `scenery` picks one.
    """

    def __init__(self, path: str | os.PathLike[str], scenery: int = 0) -> None:
        source = open_video(_pick(existing_path("background", path), scenery)).source
        self._clip = Clip(source, range(min(source.count, _STAGES)))
        self.frame_numbers = self._clip.frame_numbers
        self.shape = (len(self.frame_numbers), _HEIGHT, _WIDTH)

    @cached_property
    def key(self) -> str:
        return digest("backdrop", self._clip.key)

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        for picture in self._clip.stream(color=color, start=start):
            yield _cover(picture)


def _pick(path: Path, scenery: int) -> Path:
    """One of a folder's videos. A folder that has mostly images is itself one video."""
    files = [file for file in path.glob("[!.]*") if file.is_file()]
    videos = sorted((f for f in files if f.suffix.lower() in _VIDEO_SUFFIXES), key=lambda f: f.name)
    images = sum(file.suffix.lower() in SUFFIXES for file in files)
    return videos[scenery % len(videos)] if len(videos) > images else path


def _cover(picture: np.ndarray) -> np.ndarray:
    """The largest middle part that has the frame's proportions, at the frame's size."""
    height, width = picture.shape[:2]
    scale = min(height / _HEIGHT, width / _WIDTH)
    rows, columns = round(scale * _HEIGHT), round(scale * _WIDTH)
    top, left = (height - rows) // 2, (width - columns) // 2
    return cv2.resize(
        picture[top : top + rows, left : left + columns],
        (_WIDTH, _HEIGHT),
        interpolation=cv2.INTER_AREA if scale > 1 else cv2.INTER_CUBIC,
    )
