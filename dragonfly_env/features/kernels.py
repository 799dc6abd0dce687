"""Shrinking a frame, and cutting a scene out of frames or their codes. This loads Numba."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dragonfly_env.codes.simd import intrinsic
from dragonfly_env.utils.compiled import kernel

BLOCK = 32
"""`cut` moves this many bytes at once, so it may read that far before a chunk or past it."""

# A little over a half, so that a tie goes the same way whatever the rounding error.
HALF = 0.5 + 1e-6


@kernel(fastmath=True)
def shrink(lines: np.ndarray, factor: float, margins: tuple[float, float], out: np.ndarray) -> None:
    """Fill uint8 `out`, `(channels, rows, columns)`, from a frame with each line's bytes in a row.

    Each pixel is the frame's mean over a square of side `factor`. The first square starts `margins`
    to the left of the frame and above it. Whatever lies beyond the frame counts as black.
    """
    margin_x, margin_y = margins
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
def cut(
    scenes: np.ndarray,
    layouts: np.ndarray,
    stages: np.ndarray,
    states: np.ndarray,
    past: int,
    tick: int,
) -> None:
    """Copy a window of one chunk into each of `scenes`, `(n, frames, channels, size, size)`.

    Frames that the chunk lacks are left as they are. Chunks come by address, since handing Numba
    one array for each scene would take longer than the copy. The caller must keep them alive.

    Args:
        layouts: 10 numbers for each scene. They are the chunk's address, first frame and length,
            the footage's last frame, a frame's rows and columns, and then the lattice: its
            origin's `x` and `y` in the shrunk frames, its spacing there and its columns.
        tick: the pixels of the clock's bar for each step left, or 0 for no clock.
    """
    _, count, channels, size, _ = scenes.shape
    is_inside, bar = np.empty(size, np.uint8), np.empty(size, np.uint8)
    for row in range(len(scenes)):
        job = layouts[10 * row :]
        address, start, length, last = int(job[0]), int(job[1]), int(job[2]), int(job[3])
        rows, columns = int(job[4]), int(job[5])
        if not length:
            continue
        down, across = divmod(states[row], int(job[9]))
        left = math.floor(job[6] + across * job[8] - size / 2 + HALF)
        top = math.floor(job[7] + down * job[8] - size / 2 + HALF)
        for x in range(size):
            is_inside[x] = 255 * (0 <= left + x < columns)
            bar[x] = 255 * (x < tick * (last - stages[row]))
        for place in range(count):
            frame = min(max(stages[row] - past + place, 0), last) - start
            for channel in range(channels if 0 <= frame < length else 0):
                plane = scenes[row, place, channel]
                source = address + (frame * channels + channel) * rows * columns
                _cut_plane(plane, source, rows, columns, top, left, is_inside)
                for line in range(min(size, 2) if tick else 0):
                    for x in range(size):
                        plane[line, x] = bar[x]


@kernel
def cut_one(
    scene: np.ndarray, layout: bytes, stage: int, state: int, channels: int, past: int, tick: int
) -> None:
    """`cut` for a single env, which would take longer to make these arrays than to be cut."""
    size = scene.shape[-1]
    scenes = scene.reshape(1, -1, channels, size, size)
    cut(scenes, np.frombuffer(layout, np.float64), np.full(1, stage), np.full(1, state), past, tick)


@kernel(inline="always")
def _cut_plane(
    plane: np.ndarray, source: int, rows: int, columns: int, top: int, left: int, mask: np.ndarray
) -> None:
    """`plane[y, x] = frame[top + y, left + x]` where that is inside the frame, and else 0."""
    size, goal, masks = len(plane), np.intp(plane.ctypes.data), np.intp(mask.ctypes.data)
    first, stop = min(max(-top, 0), size), min(max(rows - top, 0), size)
    flat = plane.reshape(-1)
    flat[: first * size] = 0
    flat[stop * size :] = 0
    source += top * columns + left
    width = BLOCK if size >= BLOCK else 1
    for block in range(0, size, width):
        x = min(block, size - width)  # The last block overlaps the one before.
        if left + x + width <= 0 or left + x >= columns:
            plane[first:stop, x : x + width] = 0
        elif width == BLOCK:
            for y in range(first, stop):
                _copy_block(goal + y * size + x, source + y * columns + x, masks + x)
        else:
            for y in range(first, stop):
                _copy_byte(goal + y * size + x, source + y * columns + x, masks + x)


@kernel
def crop_codes(out: np.ndarray, codes: np.ndarray, corner: Any, depth: int, clock: float) -> None:
    """Fill `out` with `depth` channels of `codes` from `corner` on, and then with the clock."""
    for y, x in np.ndindex(out.shape[:2]):
        row, column, goal = corner[0] + y, corner[1] + x, out[y, x]
        if 0 <= row < codes.shape[0] and 0 <= column < codes.shape[1]:
            tile = codes[row, column, corner[2] : corner[2] + depth]
            for channel in range(len(tile)):  # Numba copies a slice more slowly.
                goal[channel] = tile[channel]
        else:  # Beyond the frame a tile is black, and its code is zero.
            goal[:] = 0
        goal[depth:] = clock


def _masked_copy(width: int) -> Any:
    """A function of three addresses: `goal[:width] = source[:width] & mask[:width]`."""

    def generate(context: Any, builder: Any, signature: Any, addresses: Any) -> Any:
        pointer = ir.VectorType(ir.IntType(8), width).as_pointer()
        goal, source, mask = (builder.inttoptr(address, pointer) for address in addresses)
        masked = builder.and_(builder.load(source, align=1), builder.load(mask, align=1))
        builder.store(masked, goal, align=1)
        return context.get_dummy_value()

    signature = types.none(types.intp, types.intp, types.intp)
    return intrinsic(lambda context, goal, source, mask: (signature, generate))


_copy_block, _copy_byte = _masked_copy(BLOCK), _masked_copy(1)
