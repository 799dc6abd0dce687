"""Puts a built-in task's frames together: the background, its looks, the dragonfly and noise."""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np

from dragonfly_env.builtin.dragonfly import headings, paint_dragonfly
from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.builtin.looks import LOOKS, checked_looks
from dragonfly_env.builtin.riverbank import Riverbank
from dragonfly_env.frames import Footage
from dragonfly_env.utils.hashing import integer_key

# The noise is uniform, within this many gray levels either way.
_NOISE = 3.0
_STAGES = FRAME_SHAPE[0]

# Rendering streams a task anew in each episode. A riverbank takes about 20 MB.
_riverbank = lru_cache(maxsize=2)(Riverbank)


class _Take:
    """What one task adds to a background: its looks, which its flight seeds, and the dragonfly."""

    def __init__(self, flight: np.ndarray, looks: Mapping[str, float]) -> None:
        seed = integer_key(flight.tolist())
        self.flight, self.headings = flight, headings(flight)
        self.looks = [LOOKS[name](amount, seed) for name, amount in checked_looks(looks).items()]
        self.brightness = math.prod(look.brightness for look in self.looks)
        self.suits_gray = all(look.suits_gray for look in self.looks)


def film(
    flight: np.ndarray,
    scenery: int,
    backdrop: Footage | None,
    *,
    color: bool,
    start: int,
    **looks: float,
) -> Generator[np.ndarray, None, None]:
    """Yield the frames from `start` on. None depends on those before it."""
    for _, frame in _film([_Take(flight, looks)], scenery, backdrop, color=color, start=start):
        yield frame


def _film(
    takes: Sequence[_Take],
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
