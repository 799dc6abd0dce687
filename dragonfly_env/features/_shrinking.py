"""Area averaging by any factor. Importing this loads Numba."""

import math

import numpy as np

from dragonfly_env.compiled import kernel


def shrink(frame: np.ndarray, factor: float, out: np.ndarray) -> None:
    """Fill uint8 `out`, `(channels, rows, columns)`, from a gray or RGB frame.

    Pixel `(i, j)` is the frame's mean over the square of side `factor` whose top left corner is
    `(i·factor, j·factor)`. Whatever of that square lies beyond the frame counts as black.
    """
    _shrink(np.ascontiguousarray(frame).reshape(len(frame), -1), factor, out)


@kernel(fastmath=True)
def _shrink(lines: np.ndarray, factor: float, out: np.ndarray) -> None:
    channels, rows, columns = out.shape
    height, width = len(lines), lines.shape[1] // channels
    sums = np.empty(lines.shape[1], np.float32)
    for row in range(rows):
        top, bottom = row * factor, (row + 1) * factor
        sums[:] = 0
        for y in range(int(top), min(math.ceil(bottom), height)):
            _add_line(sums, lines[y], np.float32(min(y + 1, bottom) - max(y, top)))
        for channel in range(channels):
            line = sums[channel::channels]
            for column in range(columns):
                left, right = column * factor, min((column + 1) * factor, width)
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
