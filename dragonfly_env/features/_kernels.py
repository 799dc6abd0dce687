"""Shrinking a frame, and cutting a scene out of shrunk frames. Importing this loads Numba."""

import math

import numpy as np
from numba import types

from dragonfly_env.compiled import kernel

_copy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
# A little over a half, so that a tie goes the same way whatever the rounding error.
_HALF = 0.5 + 1e-6


def shrink(frame: np.ndarray, factor: float, margins: tuple[float, float], out: np.ndarray) -> None:
    """Fill uint8 `out`, `(channels, rows, columns)`, from a gray or RGB frame.

    Each pixel is the frame's mean over a square of side `factor`. The first square starts `margins`
    to the left of the frame and above it. Whatever lies beyond the frame counts as black.
    """
    _shrink(np.ascontiguousarray(frame).reshape(len(frame), -1), factor, *margins, out)


@kernel(fastmath=True)
def _shrink(
    lines: np.ndarray, factor: float, margin_x: float, margin_y: float, out: np.ndarray
) -> None:
    channels, rows, columns = out.shape
    height, width = len(lines), lines.shape[1] // channels
    sums = np.empty(lines.shape[1], np.float32)
    for row in range(rows):
        top, bottom = max(row * factor - margin_y, 0), (row + 1) * factor - margin_y
        sums[:] = 0
        for y in range(int(top), min(math.ceil(bottom), height)):
            _add_line(sums, lines[y], np.float32(min(y + 1, bottom) - max(y, top)))
        for channel in range(channels):
            line = sums[channel::channels]
            for column in range(columns):
                left = max(column * factor - margin_x, 0)
                right = min((column + 1) * factor - margin_x, width)
                first, last = min(int(left), width - 1), math.ceil(right) - 1
                total = np.float32(0)
                for x in range(np.uintp(first), np.uintp(last + 1)):
                    total += line[x]
                outside = (left - first) * line[first] + (last + 1 - right) * line[last]
                out[channel, row, column] = int((total - outside) / factor**2 + 0.5)


@kernel(fastmath=True)
def _add_line(sums: np.ndarray, line: np.ndarray, share: float) -> None:
    for i in range(len(sums)):
        sums[i] += share * np.float32(np.int32(line[i]))


@kernel
def cut(scenes: np.ndarray, jobs: np.ndarray, past: int, tick: int) -> None:
    """Copy windows of chunks into black `scenes`, `(n, frames, channels, size, size)`.

    Each job is a row of 13 numbers: the scene's place, its first frame, and the tracker's state;
    then a `Chunk.layout`; then the lattice, as its origin's `x` and `y` in the shrunk frames, its
    spacing there and its columns. Chunks come by address, since handing Numba one array for each
    scene would take longer than the copy. The caller must keep them alive.
    """
    _, count, channels, size, _ = scenes.shape
    for job in jobs:
        row, first, state = int(job[0]), int(job[1]), int(job[2])
        address, start, length, last = int(job[3]), int(job[4]), int(job[5]), int(job[6])
        rows, columns = int(job[7]), int(job[8])
        down, across = divmod(state, int(job[12]))
        left = math.floor(job[9] + across * job[11] - size / 2 + _HALF)
        top = math.floor(job[10] + down * job[11] - size / 2 + _HALF)
        x, y = max(left, 0), max(top, 0)
        width, height = min(left + size, columns) - x, min(top + size, rows) - y
        for place in range(count):
            frame = min(max(first + place, 0), last) - start
            if not 0 <= frame < length or width <= 0:
                continue
            for channel in range(channels):
                source = address + ((frame * channels + channel) * rows + y) * columns + x
                plane = (row * count + place) * channels + channel
                goal = np.intp(scenes.ctypes.data) + (plane * size + y - top) * size + x - left
                for line in range(height):
                    _copy(goal + line * size, source + line * columns, width)  # type: ignore[arg-type]
        if tick:
            scenes[row, :, :, :2] = 0
            scenes[row, :, :, :2, : tick * (last - first - past)] = 255
