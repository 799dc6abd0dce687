"""Taking the background out of a scene's frames. Importing this loads Numba.

Under a moving camera the frames are first aligned. The shift is a translation: a search at half
resolution, and then Lucas and Kanade's refinement.
"""

import math

import numpy as np

from dragonfly_env.utils.compiled import kernel

# The surroundings of a pixel reach this share of the picture's side, either way.
_SURROUNDINGS = 1 / 12
# The search's reach, in half-resolution pixels, either way.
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
def subtract_backgrounds(scenes: np.ndarray, register: bool | None, out: np.ndarray) -> None:
    """Fill zeros `out` with each frame of `(n, frames, rows, columns)` less its background.

    `register` is True or None, since Numba leaves out the code that a None rules out.
    """
    reach = max(1, int(_SURROUNDINGS * scenes.shape[2]))
    for n in range(len(scenes)):
        # The black beyond the footage stays in place, and so does the dim line along its edge.
        top, bottom = _lit(scenes[n, 0])
        left, right = _lit(scenes[n, 0].T)
        if min(bottom - top, right - left) <= 0:
            continue
        frames, places = _distinct(scenes[n], top, left, (bottom - top, right - left))
        aligned, shifts = frames.copy(), np.zeros((len(frames), 2))
        if register is not None:
            shifts = _align(frames, aligned)
        background = _background(aligned, reach)
        behind = np.empty_like(background)
        for t in range(len(places)):
            frame, (down, across) = frames[places[t]], shifts[places[t]]
            _sample(background, -down, -across, frame, behind)
            for y in range(len(frame)):
                row, seen, still = out[n, t, top + y, left:], frame[y], behind[y]
                for x in range(len(seen)):
                    row[x] = seen[x] - still[x]


@kernel
def _distinct(scene: np.ndarray, top: int, left: int, shape: tuple) -> tuple[np.ndarray, ...]:
    """A window of each frame that isn't a repeat, and each frame's place among those."""
    frames = np.empty((len(scene), *shape), np.float32)
    places, count = np.empty(len(scene), np.intp), 0
    for t in range(len(scene)):
        if t == 0 or _differ(scene[t].reshape(-1), scene[t - 1].reshape(-1)):
            for y in range(shape[0]):
                row, line = frames[count, y], scene[t, top + y, left:]
                for x in range(len(row)):
                    row[x] = line[x]
            count += 1
        places[t] = count - 1
    return frames[:count], places


@kernel
def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    for i in range(len(first)):  # noqa: SIM110 (Numba has no generator expressions)
        if first[i] != second[i]:
            return True
    return False


@kernel(fastmath=True)
def _background(frames: np.ndarray, reach: int) -> np.ndarray:
    """Of the values between each pixel's quartiles, the nearest to its surroundings' mean.

    A plain median would take a target that hovers for the background. This sorts `frames`.
    """
    count, rows = len(frames), frames.reshape(len(frames), -1)
    for turn in range(count):
        for first in range(turn % 2, count - 1, 2):
            low, high = rows[first], rows[first + 1]
            for i in range(len(low)):
                a, b = low[i], high[i]
                low[i], high[i] = min(a, b), max(a, b)
    quarter = (count + 1) // 4
    low, high = rows[quarter], rows[count - 1 - quarter]
    background = _box_mean(frames[(count - 1) // 2], reach)
    flat = background.reshape(-1)
    for i in range(len(flat)):
        flat[i] = min(max(flat[i], low[i]), high[i])
    return background


@kernel(fastmath=True)
def _box_mean(picture: np.ndarray, reach: int) -> np.ndarray:
    """The mean of each pixel's square of side `2·reach + 1`, with the picture's edges repeated."""
    rows, columns = picture.shape
    out, padded = np.zeros_like(picture), np.zeros(columns + 2 * reach, np.float32)
    sums, share = padded[reach:], np.float32(1 / (2 * reach + 1) ** 2)
    for y in range(-2 * reach, rows):
        entering = picture[min(max(y + reach, 0), rows - 1)]
        leaving, has_left = picture[max(y - reach - 1, 0)], np.float32(y > 0)
        for x in range(columns):
            sums[x] += entering[x] - has_left * leaving[x]
        if y >= 0:
            padded[:reach], padded[reach + columns :] = sums[0], sums[columns - 1]
            row = out[y]
            for shift in range(2 * reach + 1):
                shifted = padded[shift:]
                for x in range(columns):
                    row[x] += share * shifted[x]
    return out


@kernel
def _lit(frame: np.ndarray) -> tuple[int, int]:
    """The range of rows that surely lie wholly within the footage."""
    first, stop = 0, len(frame)
    while first < stop and not frame[first].any():
        first += 1
    while first < stop and not frame[stop - 1].any():
        stop -= 1
    return first + 1, stop - 1


@kernel
def _align(frames: np.ndarray, aligned: np.ndarray) -> np.ndarray:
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
                _sample(frames[t], 0.0, 0.0, frames[t], aligned[t])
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
            total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
            row[x] = np.float32(0.25) * total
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
    _sample(frame, down, across, reference, aligned)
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
        _sample(frame, down, across, reference, aligned)
    return down, across


@kernel(fastmath=True)
def _sample(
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
