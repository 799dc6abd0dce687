"""The default region size and stride of `load_task`, and the jumps that `inspect` reports."""

import math

import numpy as np

TILE_SIZE = 10
SHARE_OF_SHORT_STEPS = 0.9


def choose_region_size(sizes: np.ndarray | None, width: int, height: int) -> tuple[int, str]:
    """A region size that is a multiple of `TILE_SIZE`, and the reason for it.

    `sizes` holds the width and height of each of the target's boxes, or is None without boxes.
    """
    sides = np.empty(0) if sizes is None else sizes.max(axis=1)
    sides = sides[sides > 0]
    if len(sides):
        tiles = math.ceil(round(np.percentile(sides, 95) / TILE_SIZE, 6))
        reason = "the 95th percentile of the boxes' longer side, rounded up to whole tiles"
    else:
        tiles = round(math.sqrt(width * height) / 10 / TILE_SIZE)
        reason = "about a tenth of the frame"
    side = max(tiles, 1) * TILE_SIZE
    return (side, reason) if side <= min(width, height) else (min(width, height), "all that fits")


def step_lengths(points: np.ndarray) -> np.ndarray:
    """The distance from each point to the next."""
    return np.hypot(*np.diff(points, axis=0).T)


def choose_stride(points: np.ndarray, region_size: int) -> int:
    """The largest stride at which 90% of steps are at most one region, with two steps or more."""
    points, chosen = np.floor(points + 0.5), 1
    for stride in range(1, (len(points) - 1) // 2 + 1):
        share = np.mean(step_lengths(points[::stride]) <= region_size)
        if share >= SHARE_OF_SHORT_STEPS:
            chosen = stride
        elif share < 0.5:
            # From here on, steps are short only where the target has come back round.
            break
    return chosen


def find_jumps(points: np.ndarray, region_size: int) -> np.ndarray:
    """The steps that look like cuts: longer than a region, and five times those around them."""
    steps = step_lengths(points)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 5, mode="reflect"), 11)
    long = np.flatnonzero(steps > region_size)
    return long[steps[long] > 5 * np.median(around[long], axis=1)]
