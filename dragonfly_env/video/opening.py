"""From a path to the source that reads it."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import existing_path
from dragonfly_env.video.clip import Clip
from dragonfly_env.video.images import SUFFIXES, Images, list_images
from dragonfly_env.video.movie import Movie
from dragonfly_env.video.source import Source, Stamp, stamp
from dragonfly_env.video.stacks import ArrayFile, TiffStack

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_video(path: str | os.PathLike[str]) -> Clip:
    """All frames of a video file, a folder of images, a TIFF stack, a .npy array or one image."""
    found = existing_path("video", path)
    try:
        files = tuple(list_images(found)) if found.is_dir() else (found,)
        source = _survey(found, files, tuple(map(stamp, files)))
    except OSError as error:
        raise InputError(f"{error.filename} can't be read: {error.strerror}") from error
    return Clip(source, range(source.count))


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """A photograph, or a video's first frame: uint8 `(H, W, 3)` in RGB."""
    [image] = open_video(existing_path("image", path)).source.read([0], color=True)
    return image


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
