"""Puts a built-in task's frames together: the background, its looks, the dragonfly and noise."""

import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from random import Random
from typing import Any

import cv2
import numpy as np

from dragonfly_env.builtin import insects
from dragonfly_env.builtin.flights import FRAME_SHAPE, REGION_SIZE
from dragonfly_env.builtin.riverbank import Riverbank
from dragonfly_env.frames import Footage
from dragonfly_env.utils.cache import digest, integer_key
from dragonfly_env.utils.files import existing_path
from dragonfly_env.video import Clip, open_video
from dragonfly_env.video.clip import SUFFIXES

_STAGES, _HEIGHT, _WIDTH = FRAME_SHAPE
_VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}
# The noise is uniform, within this many gray levels either way.
_NOISE = 3.0
# A hand-held camera: a slow drift, a sway and a tremor. Each has a period in frames and a size.
_SWAYS = ((19.0, 1.0), (9.0, 0.6), (4.0, 0.25))

# Rendering streams a task anew in each episode. A riverbank takes about 20 MB.
_riverbank = lru_cache(maxsize=2)(Riverbank)


class Backdrop(Footage):
    """A file's first frames, as many as a built-in task can show, made to cover its frame.

    From a folder of videos, `scenery` picks one. One that has mostly images is itself a video.
    """

    def __init__(self, path: str | os.PathLike[str], scenery: int = 0) -> None:
        path = existing_path("background", path)
        names = sorted(file.name for file in path.glob("[!.]*") if file.is_file())
        videos = [name for name in names if Path(name).suffix.lower() in _VIDEO_SUFFIXES]
        if len(videos) > sum(Path(name).suffix.lower() in SUFFIXES for name in names):
            path /= videos[scenery % len(videos)]
        source = open_video(path).source
        self._clip = Clip(source, range(min(source.count, _STAGES)))
        self.frame_numbers = self._clip.frame_numbers
        self.shape = (len(self.frame_numbers), _HEIGHT, _WIDTH)

    @cached_property
    def key(self) -> str:
        return digest("backdrop", self._clip.key)

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        for picture in self._clip.stream(color=color, start=start):
            # The largest middle part that has the frame's proportions.
            height, width = picture.shape[:2]
            scale = min(height / _HEIGHT, width / _WIDTH)
            rows, columns = round(scale * _HEIGHT), round(scale * _WIDTH)
            middle = picture[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns]
            method = cv2.INTER_AREA if scale > 1 else cv2.INTER_CUBIC
            yield cv2.resize(middle, (_WIDTH, _HEIGHT), interpolation=method)


class Take:
    """What one task does to a background: its looks, as in `Task.builtin`, and the dragonfly."""

    def __init__(self, flight: np.ndarray, scenery: int, is_live: bool, **looks: Any) -> None:
        # A live frame may depend on the flight only up to its own stage.
        seed = integer_key(scenery if is_live else flight.tolist())
        pasts = [integer_key(flight[: end + 1]) for end in range(_STAGES)] if is_live else []
        self.clutter = looks.get("clutter", 1)
        self._flight, self._scenery = flight, scenery
        self._headings = insects.idle_headings(seed) if is_live else insects.headings(flight)
        self._shifts = _sway(looks["shake"], seed + 1) if "shake" in looks else []
        self._distractors = list(insects.draw_distractors(looks.get("distractors", 0), seed, pasts))

    def frame(self, background: np.ndarray, stage: int, *, sharp: bool) -> np.ndarray:
        """A new frame, from this stage's gray or RGB background."""
        frame = background.copy() if self.clutter else np.zeros_like(background)
        if 0 < self.clutter < 1:
            cv2.convertScaleAbs(frame, dst=frame, alpha=self.clutter)
        if self._shifts:
            right, down = self._shifts[stage]
            top, bottom, left, far = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)
            kept = frame[bottom : _HEIGHT - top, far : _WIDTH - left]
            # The picture's mirror image fills the strip that the move uncovers.
            border = cv2.BORDER_REFLECT | cv2.BORDER_ISOLATED
            frame = cv2.copyMakeBorder(kept, top, bottom, left, far, border)
        for sprites, positions, angles in self._distractors:
            insects.paint(frame, sprites[stage], positions[stage], angles[stage])
        sprite = insects.dragonfly_sprite(self._scenery, stage, sharp=sharp)
        insects.paint(frame, sprite, self._flight[stage], self._headings[stage])
        return frame


def _sway(regions: float, seed: int) -> list[list[int]]:
    """For each stage, whole pixels to the right and down, with this root mean square."""
    random, shifts = Random(seed).random, np.zeros((_STAGES, 2))
    for axis in shifts.T:
        for period, share in _SWAYS:
            turns = np.arange(_STAGES) / (period * (0.8 + 0.4 * random())) + random()
            axis += share * np.sin(2 * np.pi * turns)
    shifts -= shifts.mean(axis=0)
    scaled = shifts * (regions * REGION_SIZE) / np.sqrt((shifts**2).sum(axis=1).mean())
    return np.rint(scaled).astype(np.int64).tolist()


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
            gets its noise, and turns gray, once for all takes.
    """
    is_shared, is_lit = shrink is not None, any(take.clutter for take in takes)
    stages = range(_STAGES)[start:]
    pictures: Iterator[np.ndarray]
    if not is_lit:
        pictures = itertools.repeat(np.zeros((_HEIGHT, _WIDTH, 3), np.uint8))
    elif backdrop is None:
        pictures = map(_riverbank(scenery).at, stages)
    elif is_shared and backdrop.shape[0] > 1:  # One pass serves many tasks, so no frame is kept.
        pictures = (picture for _ in stages for picture in backdrop.stream(color=True))
    else:  # Through the frame cache, so that all the tasks over one background decode it once.
        pictures = itertools.islice(itertools.cycle(backdrop.load(color=True)), start, None)

    for stage, picture in zip(stages, pictures, strict=False):
        if is_shared:
            picture = picture.copy() if color else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
            if is_lit:
                _add_noise(picture, stage, scenery)
        for number, take in enumerate(takes):
            frame = take.frame(picture, stage, sharp=(shrink or 1) < 4)
            if not is_shared:
                _add_noise(frame, stage, scenery, take.clutter)
                frame = frame if color else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
            yield number, frame


def _add_noise(frame: np.ndarray, stage: int, scenery: int, scale: float = 1.0) -> None:
    bits = np.random.PCG64([stage, scenery])
    noise: Any = bits.random_raw(_HEIGHT * _WIDTH // 8).view(np.uint8).reshape(_HEIGHT, _WIDTH)
    if frame.ndim == 3:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    cv2.addWeighted(frame, 1, noise, 2 * scale * _NOISE / 255, -scale * _NOISE, dst=frame)
