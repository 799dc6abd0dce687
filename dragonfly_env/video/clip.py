"""From a path to a clip of its frames, and the readers of images, TIFF stacks and arrays."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import existing_path, reading
from dragonfly_env.video.movie import Movie
from dragonfly_env.video.source import LARGE_PIXELS, Frames, Source, Stamp, stamp

SUFFIXES = {".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".pgm", ".pnm", ".ppm"}
# Where OTB, LaSOT, MOTChallenge and VOT keep a sequence's images.
IMAGE_FOLDERS = ("img", "img1", "color")
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def list_images(folder: Path) -> list[Path]:
    """The images of `folder`, in natural order: 2 before 10."""
    for place in (folder, *(folder / name for name in IMAGE_FOLDERS)):
        files = [f for f in place.iterdir() if not f.name.startswith(".")] if place.is_dir() else []
        if images := [file for file in files if file.suffix.lower() in SUFFIXES and file.is_file()]:
            return _in_natural_order(images)
    raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))})")


def _in_natural_order(files: list[Path]) -> list[Path]:
    """0.25 comes before 0.5. But where there is a 1.10, what follows the point is a count."""
    is_count = any(re.search(r"\d\.\d+0(?!\d)|\d\.\d+\.\d", file.stem) for file in files)
    number = re.compile(r"(\d+)") if is_count else _NUMBER

    def key(file: Path) -> tuple[list[str | Decimal], str]:
        parts = number.split(file.stem.casefold())
        return [Decimal(part) if i % 2 else part for i, part in enumerate(parts)], file.name

    return sorted(files, key=key)


def _pattern(file: Path) -> str:
    return _NUMBER.sub("#", file.stem.casefold())


class Images(Source):
    """One frame a file. Where most files form a numbered series, the others are strays."""

    _layout = ""

    def __init__(self, path: Path, files: Iterable[Path]) -> None:
        files = list(files)
        (pattern, size), *others = Counter(map(_pattern, files)).most_common()
        if others and size > 1 and others[0][1] > max(1, size / 2):
            raise InputError(
                f"{path} holds more than one series of images ({pattern}, {others[0][0]}). "
                "Give the frames a folder of their own."
            )
        if others and size > 1 and 2 * size >= len(files):
            strays = [file.name for file in files if _pattern(file) != pattern]
            files = [file for file in files if _pattern(file) == pattern]
            named = ", ".join(strays[:3]) + (", …" if len(strays) > 3 else ".")
            self.notes += (f"Images outside the series {pattern} were left out: {named}",)
        [(stem, copies)] = Counter(file.stem for file in files).most_common(1)
        if copies > 1:
            raise InputError(f"{path} holds image {stem} in {copies} formats. Keep one.")
        super().__init__(path, files)

    def survey(self) -> None:
        self.count = len(self.files)
        self.names = tuple(file.name for file in self.files)
        numbers = [re.findall(r"\d+", file.stem)[-1:] for file in self.files]
        steps = np.diff([float(*number) for number in numbers])
        if 0 < (steps > 1).sum() < (steps == 1).sum():
            first = int((steps > 1).argmax()) + 1
            self.lose(first, f"has images whose numbers skip some after {self.names[first - 1]}")
        self.survey_pixels()

    def decode(self, numbers: Iterable[int]) -> Frames:
        for file in (self.files[number] for number in numbers):
            # `imread` can't open non-ASCII paths on Windows. The flags keep depth and obey EXIF.
            flags, frame = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR, None
            with suppress(cv2.error):
                frame = cv2.imdecode(np.fromfile(file, np.uint8), flags)
            if frame is None:
                raise InputError(f"{file} is damaged, or is not an image that OpenCV can decode")
            layout = f"{frame.shape[1]}×{frame.shape[0]} {frame.dtype}"
            self._layout = self._layout or layout
            if layout != self._layout:
                raise InputError(f"{file} is {layout}, and the first image is {self._layout}")
            yield frame if frame.ndim == 2 else frame[..., 2::-1]


class ArrayFile(Source):
    """A .npy file of `(N, H, W)`, or `(N, H, W, C)` with gray, RGB or RGBA channels."""

    def survey(self) -> None:
        frames = self._map()
        has_channels = frames.ndim == 4 and frames.shape[3] <= 4
        is_stack = frames.ndim == 3 and frames.shape[2] > 4
        if not frames.size or not (is_stack or has_channels):
            raise InputError(f"{self.path} has shape {frames.shape}, not (N, H, W) or (N, H, W, 3)")
        self.count = len(frames)
        self.survey_pixels()

    def decode(self, numbers: Iterable[int]) -> Frames:
        for number in numbers:
            # A map for each frame, so that those already read don't stay resident.
            yield np.array(self._map()[number])

    def _map(self) -> np.ndarray:
        with reading(self.path, "an array of frames"):
            return np.load(self.path, mmap_mode="r", allow_pickle=False)


class TiffStack(Source):
    """A TIFF with a page a frame, or with one page that stands for all frames of a stack."""

    def survey(self) -> None:
        with self._open() as tiff:
            page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
            if page.size > LARGE_PIXELS:
                raise InputError(f"{self.path} has frames of over {LARGE_PIXELS:,} values")
            promised = self._promised_frames(tiff)
            self._offset = None
            has_one_page = imagej or self._only_series(tiff).is_truncated
            if promised > len(tiff.pages) and page.is_contiguous and has_one_page:
                self._offset = page.dataoffsets[0]
                self.count = min(promised, (tiff.filehandle.size - self._offset) // page.nbytes)
            else:
                last = tiff.pages[-1]
                is_cut = last.dataoffsets[-1] + last.databytecounts[-1] > tiff.filehandle.size
                self.count = len(tiff.pages) - is_cut
                promised = max(promised, len(tiff.pages))
            if self.count < promised:
                self.fall_short_of(promised)
            interval = imagej.get("finterval", 0)
            in_seconds = interval and imagej.get("tunit", "sec") in ("s", "sec")
            self.fps = 1 / interval if in_seconds else imagej.get("fps") or None
        self.survey_pixels()

    def decode(self, numbers: Iterable[int]) -> Frames:
        with self._open() as tiff:
            first = tiff.pages.first
            for number in numbers:
                page = tiff.pages[number] if self._offset is None else first
                if (page.shape, page.dtype) != (first.shape, first.dtype):
                    raise InputError(f"page {number} of {self.path} differs in size or type")
                if self._offset is None:
                    frame = page.asarray()
                else:
                    tiff.filehandle.seek(self._offset + number * first.nbytes)
                    dtype = first.dtype.newbyteorder(tiff.byteorder)
                    frame = tiff.filehandle.read_array(dtype, first.size).reshape(first.shape)
                yield _displayed(frame, first)

    def _only_series(self, tiff: Any) -> Any:
        """The first series of pages, unless the others are recordings of their own."""
        stacks = [own for own in tiff.series if own.size > own.keyframe.size]
        if len(tiff.series) > 1 and stacks:
            if tiff.is_ome or any(own.is_truncated for own in stacks):
                raise InputError(
                    f"{self.path} holds {len(tiff.series)} series of images, such as the positions "
                    "of a microscope's stage. Save the one that you tracked as a file of its own."
                )
            # A recording that is written in batches has a series for each.
            self.notes += (f"The {len(tiff.series)} series of {self.path.name} were joined.",)
        return tiff.series[0]

    def _promised_frames(self, tiff: Any) -> int:
        if imagej := tiff.imagej_metadata:
            sizes = {axis: imagej.get(axis, 1) for axis in ("frames", "slices", "channels")}
        else:
            sizes = tiff.series[0].sizes
            sizes = {axis: sizes[axis] for axis in sizes.keys() - {"height", "width", "sample"}}
        if len(long := [f"{size} {axis}" for axis, size in sorted(sizes.items()) if size > 1]) > 1:
            raise InputError(
                f"{self.path} is a hyperstack ({' × '.join(long)}). Save one channel and one "
                "slice, or their projection."
            )
        return max(math.prod(sizes.values()), (imagej or {}).get("images", 1))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import tifffile

        with reading(self.path, "a TIFF stack"), tifffile.TiffFile(self.path) as tiff:
            try:
                yield tiff
            except (ValueError, ImportError) as error:
                if "imagecodecs" not in str(error):
                    raise
                extra = "needs an extra for its compression: pip install 'dragonfly-env[tiff]'"
                raise InputError(f"{self.path} {extra}") from error


def _displayed(frame: np.ndarray, page: Any) -> np.ndarray:
    """The frame as a viewer shows it, with channels last."""
    if page.axes[0] == "S":
        return np.moveaxis(frame, 0, -1)
    if page.photometric.name == "PALETTE" and frame.dtype == np.uint8:
        return (page.colormap.T >> 8).astype(np.uint8)[frame]
    if page.photometric.name == "MINISWHITE" and frame.dtype.kind in "bu":
        return ~frame
    return frame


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
