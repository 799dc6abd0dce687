"""What OpenCV doesn't report of a video file: a mirrored picture, and frames that were lost."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

Matrix = tuple[int, int, int, int]
"""The signs a, b, c, d that show a stored pixel (x, y) at (a·x + c·y, b·x + d·y)."""

_UPRIGHT: Matrix = (1, 0, 0, 1)
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_VIDEO_CHUNK = re.compile(rb"\d\dd[bc]")
# With more uneven steps than this share, the rate varies.
_MOST_UNEVEN = 0.05
# A decoder holds back at most this many frames to reorder them.
_REORDER_DEPTH = 16


def display_matrix(path: Path) -> Matrix:
    """How an MP4 or MOV file asks that its first video track be turned or mirrored."""
    with path.open("rb") as stream:
        spans = [(0, path.stat().st_size)]
        for name in (b"moov", b"trak", b"tkhd"):
            spans = [inner for span in spans for inner in _boxes(stream, *span, name)]
        for start, stop in spans:
            if stop - start >= 84:
                # A track's header ends with a 3×3 matrix and a size, which is 0 for sound.
                stream.seek(stop - 44)
                a, b, _, c, d, *_, width, _ = np.sign(
                    np.frombuffer(stream.read(44), ">i4")
                ).tolist()
                if width:
                    is_right_angle = (a and d and not (b or c)) or (b and c and not (a or d))
                    return (a, b, c, d) if is_right_angle else _UPRIGHT
    return _UPRIGHT


def _boxes(stream: BinaryIO, start: int, stop: int, name: bytes) -> Iterator[tuple[int, int]]:
    """Where the content of each box called `name` starts and stops."""
    while start + 16 <= stop:
        stream.seek(start)
        size, kind, long_size = struct.unpack(">I4sQ", stream.read(16))
        size, header = (long_size, 16) if size == 1 else (size or stop - start, 8)
        if not header <= size <= stop - start or not kind.isascii():
            return
        if kind == name:
            yield start + header, start + size
        start += size


def displayed(frame: np.ndarray, matrix: Matrix) -> np.ndarray:
    """The frame as `matrix` shows it."""
    a, b, c, d = matrix
    return np.ascontiguousarray(frame[::d, ::a] if a else frame.swapaxes(0, 1)[::b, ::c])


def frames_before_break(path: Path) -> int | None:
    """How many frames of an AVI file precede the first place at which its chunks break off."""
    with path.open("rb") as stream:
        if stream.read(12)[8:] != b"AVI ":
            return None
        frames = 0
        while len(header := stream.read(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            if not _CHUNK_NAME.fullmatch(name):
                return frames
            frames += bool(size and _VIDEO_CHUNK.fullmatch(name))
            stream.seek(4 if name in (b"RIFF", b"LIST") else size + size % 2, 1)
    return None


def find_loss(milliseconds: np.ndarray) -> tuple[int, int] | None:
    """Where a steady run of timestamps first skips frames, and how many it skips in all."""
    # The frames that are flushed from a decoder at the end may have no time, which reads as 0.
    times = milliseconds[: len(np.trim_zeros(milliseconds, "b"))]
    ordered = np.sort(times)
    steps = np.diff(ordered)
    if len(steps) < 3 or not np.median(steps) > 0:
        return None
    skipped = np.rint(steps / np.median(steps)) - 1
    if np.count_nonzero(skipped) > max(1, _MOST_UNEVEN * len(steps)):
        return None
    # A late frame that the next one makes up for is no loss.
    lasting = np.minimum.accumulate(skipped.cumsum()[::-1])[::-1]
    if lasting[-1] < 1:
        return None
    first = int((lasting > 0).argmax()) + 1
    misplaced = np.flatnonzero(times[:first] != ordered[:first])
    return int(misplaced[misplaced >= first - _REORDER_DEPTH].min(initial=first)), int(lasting[-1])
