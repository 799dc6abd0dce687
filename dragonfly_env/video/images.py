"""A folder of images, or a single one."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env.utils.errors import InputError
from dragonfly_env.video.source import Frames, Source

SUFFIXES = frozenset(
    {".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"}
    | {".webp"}
)

# Where OTB, LaSOT, MOTChallenge and VOT keep a sequence's images.
IMAGE_FOLDERS = ("img", "img1", "color")
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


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
            yield frame if frame.ndim == 2 else frame[..., 2::-1]
