"""Puts a built-in task's frames together: the background, its looks, the dragonfly and noise."""

import itertools
import math
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.builtin.insects import headings, idle_headings, paint_dragonfly
from dragonfly_env.builtin.looks import LOOKS
from dragonfly_env.builtin.riverbank import Riverbank
from dragonfly_env.frames import Footage
from dragonfly_env.utils.files import existing_path
from dragonfly_env.utils.hashing import digest, integer_key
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


# The noise is uniform, within this many gray levels either way.
_NOISE = 3.0

# Rendering streams a task anew in each episode. A riverbank takes about 20 MB.
_riverbank = lru_cache(maxsize=2)(Riverbank)


class Take:
    """What one task adds to a background: its looks, and the dragonfly."""

    def __init__(
        self, flight: np.ndarray, looks: Mapping[str, float], scenery: int, is_live: bool
    ) -> None:
        # A live frame may depend on the flight only up to its own stage.
        seed = integer_key(scenery if is_live else flight.tolist())
        pasts = [integer_key(flight[: end + 1]) for end in range(_STAGES)] if is_live else []
        self.flight = flight
        self.headings = idle_headings(seed) if is_live else headings(flight)
        self.looks = [LOOKS[name](amount, seed, pasts) for name, amount in looks.items()]
        self.brightness = math.prod(look.brightness for look in self.looks)
        self.suits_gray = all(look.suits_gray for look in self.looks)


def film(
    takes: Sequence[Take],
    scenery: int,
    backdrop: Footage | None,
    *,
    color: bool,
    start: int = 0,
    shrink: float | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each take's number and its next frame, drawing their common background only once.

    Args:
        shrink: how many times the frames are about to be shrunk, if they are. The background then
            gets its noise, and turns gray if the looks allow, once for all takes.
    """
    is_shared = shrink is not None
    in_gray = [is_shared and not color and take.suits_gray for take in takes]
    if is_lit := any(take.brightness for take in takes):
        pictures = _backgrounds(scenery, backdrop, start, is_shared)
    else:
        pictures = itertools.repeat(np.zeros((*FRAME_SHAPE[1:], 3), np.uint8))
    for stage, picture in zip(range(_STAGES)[start:], pictures, strict=False):
        bases = {gray: _gray(picture) if gray else picture.copy() for gray in set(in_gray)}
        for base in bases.values() if is_shared and is_lit else ():
            _add_noise(base, stage, scenery)
        for number, take in enumerate(takes):
            frame = bases[in_gray[number]].copy()
            for look in take.looks:
                frame = look.apply(frame, stage)
            target, heading = take.flight[stage], take.headings[stage]
            sharp = (shrink or 1) < 4
            paint_dragonfly(frame, target, heading, stage=stage, seed=scenery, sharp=sharp)
            if not is_shared:
                _add_noise(frame, stage, scenery, take.brightness)
            yield number, frame if color or in_gray[number] else _gray(frame)


def _backgrounds(
    scenery: int, backdrop: Footage | None, start: int, is_shared: bool
) -> Iterator[np.ndarray]:
    """The RGB pictures from stage `start` on. A short backdrop is played over and over."""
    if backdrop is None:
        return map(_riverbank(scenery).at, range(_STAGES)[start:])
    if is_shared and backdrop.shape[0] > 1:  # One pass serves many tasks, so no frame is kept.
        return (picture for _ in range(_STAGES) for picture in backdrop.stream(color=True))
    # Through the frame cache, so that all the tasks over one background decode it once.
    pictures = backdrop.load(color=True)
    return (pictures[stage % len(pictures)] for stage in range(_STAGES)[start:])


def _gray(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _add_noise(frame: np.ndarray, stage: int, scenery: int, scale: float = 1.0) -> None:
    height, width = frame.shape[:2]
    bits = np.random.PCG64([stage, scenery])
    noise = bits.random_raw(height * width // 8).view(np.uint8).reshape(height, width)
    if frame.ndim == 3:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    cv2.addWeighted(frame, 1, noise, 2 * scale * _NOISE / 255, -scale * _NOISE, dst=frame)
