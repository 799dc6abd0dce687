"""Finding how far a background has shifted between frames. Importing this loads Numba.

The shift is a translation: a search at half resolution, and then Lucas and Kanade's refinement.
"""

import math

import numpy as np

from dragonfly_env.utils.compiled import kernel

# In half-resolution pixels, either way.
_SEARCH = 4
# A difference counts only up to this, so that a small bright mover can't outvote the background.
_MISMATCH = np.float32(6 / 255)
# A shift must mend this share of the picture. On a blank sky, it would otherwise follow the target.
_LEAST_GAIN = 0.03
_REFINEMENTS = 3
# In the refinement, a pixel that differs by 16 gray levels counts half.
_DISTRUST = np.float32((255 / 16) ** 2)
_SETTLED = 0.08


@kernel
def align(frames: np.ndarray, aligned: np.ndarray) -> np.ndarray:
    """Shift each of `(frames, rows, columns)` onto the middle one, into `aligned`, a copy of them.

    Returns each frame's shift `(down, across)`.
    """
    reference, shifts = frames[len(frames) // 2], np.zeros((len(frames), 2))
    coarse_reference = _halved(reference)
    for t in range(len(frames)):
        if t != len(frames) // 2:
            down, across = _search(coarse_reference, _halved(frames[t]))
            down, across = _refine(reference, frames[t], 2 * down, 2 * across, aligned[t])
            gain = _mismatch(reference, frames[t]) - _mismatch(reference, aligned[t])
            if gain > _LEAST_GAIN * _MISMATCH * reference.size:
                shifts[t, 0], shifts[t, 1] = down, across
            else:
                sample(frames[t], 0.0, 0.0, frames[t], aligned[t])
    return shifts


@kernel(fastmath=True)
def _mismatch(first: np.ndarray, second: np.ndarray) -> np.float32:
    a, b, total = first.reshape(-1), second.reshape(-1), np.float32(0)
    for i in range(len(a)):
        total += min(abs(a[i] - b[i]), _MISMATCH)
    return total


@kernel(fastmath=True)
def _halved(frame: np.ndarray) -> np.ndarray:
    out = np.empty((frame.shape[0] // 2, frame.shape[1] // 2), np.float32)
    for y in range(len(out)):
        upper, lower, row = frame[2 * y], frame[2 * y + 1], out[y]
        for x in range(len(row)):
            row[x] = np.float32(0.25) * (
                upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
            )
    return out


@kernel(fastmath=True)
def _search(reference: np.ndarray, frame: np.ndarray) -> tuple[float, float]:
    """The shift at which `frame` best matches `reference`."""
    rows, columns = reference.shape
    reach = min(_SEARCH, rows // 4, columns // 4)
    # The rows are compared as one flat run, under a mask of the columns that every shift has.
    first, length = reach * columns + reach, (rows - 2 * reach) * columns - 2 * reach
    mask = np.empty(max(length, 0), np.float32)
    for i in range(length):
        mask[i] = i % columns < columns - 2 * reach
    fixed, moving = reference.reshape(-1)[first:], frame.reshape(-1)
    side = 2 * reach + 1
    costs = np.empty((side, side), np.float32)
    for row in range(side):
        for column in range(side):
            shifted, total = moving[row * columns + column :], np.float32(0)
            for i in range(length):
                total += mask[i] * min(abs(shifted[i] - fixed[i]), _MISMATCH)
            costs[row, column] = total
    row, column = divmod(int(costs.argmin()), side)
    if costs[reach, reach] - costs[row, column] <= _LEAST_GAIN * _MISMATCH * mask.sum():
        row = column = reach
    return _dip(costs[:, column].copy(), row) - reach, _dip(costs[row], column) - reach


@kernel
def _dip(costs: np.ndarray, least: int) -> float:
    """The bottom of the V through the least cost and its two neighbors."""
    if not 0 < least < len(costs) - 1:
        return float(least)
    before, after = costs[least - 1] - costs[least], costs[least + 1] - costs[least]
    if min(before, after) < 0 or before == after:
        return float(least)
    return least + (before - after) / (2 * max(before, after))


@kernel(fastmath=True)
def _refine(
    reference: np.ndarray, frame: np.ndarray, down: float, across: float, aligned: np.ndarray
) -> tuple[float, float]:
    """Improve a shift by robust Gauss-Newton steps, and fill `aligned` with the shifted frame."""
    rows, columns = reference.shape
    sample(frame, down, across, reference, aligned)
    for _ in range(_REFINEMENTS):
        yy = xx = np.float32(_MISMATCH**2)
        xy = along_y = along_x = np.float32(0)
        for y in range(1, rows - 1):
            above, below, left = reference[y - 1, 1:], reference[y + 1, 1:], reference[y]
            here, right, seen = left[1:], left[2:], aligned[y, 1:]
            for x in range(columns - 2):
                slope_y = np.float32(0.5) * (below[x] - above[x])
                slope_x = np.float32(0.5) * (right[x] - left[x])
                error = seen[x] - here[x]
                trust = np.float32(1) / (np.float32(1) + error * error * _DISTRUST)
                yy += trust * slope_y * slope_y
                xx += trust * slope_x * slope_x
                xy += trust * slope_x * slope_y
                along_y += trust * slope_y * error
                along_x += trust * slope_x * error
        determinant = xx * yy - xy * xy
        if not determinant > 0:
            break
        step_y = min(max(float((xx * along_y - xy * along_x) / determinant), -1.0), 1.0)
        step_x = min(max(float((yy * along_x - xy * along_y) / determinant), -1.0), 1.0)
        if abs(step_y) + abs(step_x) < _SETTLED:
            break
        down, across = down - step_y, across - step_x
        sample(frame, down, across, reference, aligned)
    return down, across


@kernel(fastmath=True)
def sample(
    picture: np.ndarray, down: float, across: float, fallback: np.ndarray, out: np.ndarray
) -> None:
    """`out[y, x] = picture[y + down, x + across]`, bicubic. Near the edges it is `fallback`."""
    rows, columns = picture.shape
    if down == 0 and across == 0:
        source, copy = picture.reshape(-1), out.reshape(-1)
        for i in range(len(copy)):
            copy[i] = source[i]
        return
    top, left = math.floor(down) - 1, math.floor(across) - 1
    a, b, c, d = _cubic_weights(down - top - 1)
    e, f, g, h = _cubic_weights(across - left - 1)
    first, stop = max(0, -left), min(columns, columns - left - 3)
    line = np.empty(columns, np.float32)
    for y in range(rows):
        row, kept = out[y], fallback[y]
        for x in range(columns):
            row[x] = kept[x]
        if 0 <= y + top < rows - 3 and first < stop:
            near = picture[y + top : y + top + 4]
            p, q, r, s = near[0], near[1], near[2], near[3]
            for x in range(columns):
                line[x] = a * p[x] + b * q[x] + c * r[x] + d * s[x]
            row, taps = row[first:stop], line[first + left :]
            for x in range(len(row)):
                row[x] = e * taps[x] + f * taps[x + 1] + g * taps[x + 2] + h * taps[x + 3]


@kernel(fastmath=True)
def _cubic_weights(t: float) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Catmull and Rom's weights of four pixels, for a point `t` past the second."""
    return (
        np.float32(((2 - t) * t - 1) * t / 2),
        np.float32(((3 * t - 5) * t * t + 2) / 2),
        np.float32(((4 - 3 * t) * t + 1) * t / 2),
        np.float32((t - 1) * t * t / 2),
    )
