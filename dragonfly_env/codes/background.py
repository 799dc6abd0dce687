"""Taking the background out of a scene's frames. Importing this loads Numba."""

import numpy as np

from dragonfly_env.codes.registration import align, sample
from dragonfly_env.utils.compiled import kernel

# The surroundings of a pixel reach this share of the picture's side, either way.
_SURROUNDINGS = 1 / 12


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
        frames, places = _distinct(scenes[n], top, bottom, left, right)
        aligned, shifts = frames.copy(), np.zeros((len(frames), 2))
        if register is not None:
            shifts = align(frames, aligned)
        background = _background(aligned, reach)
        behind = np.empty_like(background)
        for t in range(len(places)):
            frame, (down, across) = frames[places[t]], shifts[places[t]]
            sample(background, -down, -across, frame, behind)
            for y in range(len(frame)):
                row, seen, still = out[n, t, top + y, left:], frame[y], behind[y]
                for x in range(len(seen)):
                    row[x] = seen[x] - still[x]


@kernel
def _distinct(
    scene: np.ndarray, top: int, bottom: int, left: int, right: int
) -> tuple[np.ndarray, np.ndarray]:
    """A window of each frame that isn't a repeat, and each frame's place among those."""
    frames = np.empty((len(scene), bottom - top, right - left), np.float32)
    places, count = np.empty(len(scene), np.intp), 0
    for t in range(len(scene)):
        if t == 0 or _differ(scene[t].reshape(-1), scene[t - 1].reshape(-1)):
            for y in range(bottom - top):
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
