"""The one rule for "not seen", which holds in every format."""

import re
from numbers import Real
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import _truth, is_number, rough_number, words_of
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.record import Track
from dragonfly_env.utils.errors import InputError

Marker = tuple[float, float] | str | None
"""What `missing=` names: a position, or a word that stands in place of a number."""

SEEN_WORDS = ("visible", "visibility", "vis", "exist", "exists", "present", "detected", "found")
UNSEEN_WORDS = ("missing", "absent", "absence", "lost", "outside", "invisible", "outofview")

_HIDDEN_WORDS = (*UNSEEN_WORDS, "occluded", "occlusion", "hidden", "invalid", "outofframe")
# The name of a column that may say whether the target was seen, with its words run together.
_FLAG = re.compile(
    rf"(?:is)?(not|non|un)?(?:({'|'.join(_HIDDEN_WORDS)})|{'|'.join(SEEN_WORDS)}|seen|valid|inview)"
)
_NEAR_PIXELS = 8


def check_marker(missing: Any) -> Marker:
    """Return the `missing=` option as a position or a word, or refuse it."""
    if isinstance(missing, str) and is_number(missing):
        missing = rough_number(missing)
    if missing is None or isinstance(missing, str):
        return missing
    if isinstance(missing, np.ndarray):
        missing = missing.tolist()
    pair = missing if isinstance(missing, tuple | list) else (missing, missing)
    if len(pair) != 2 or any(isinstance(v, bool) or not isinstance(v, Real) for v in pair):
        raise InputError(f"missing must be a number, a position (x, y) or a word, not {missing!r}")
    return float(pair[0]), float(pair[1])


def without_markers(track: Track, marker: Marker) -> Track:
    """Remove the positions that are infinite, that are (-1, -1), or that are `marker`."""
    track = track.without(~np.isfinite(track.points).all(axis=1) | (track.points == -1).all(axis=1))
    # A box that slides over the frame's corner may really start at (-1, -1).
    track = track.without(jumps_to(track, (-1, -1)))
    if isinstance(marker, tuple):
        is_marked = _is_at(track, marker)
        note = f"Positions at ({marker[0]:g}, {marker[1]:g}) count as not seen: {is_marked.sum()}."
        track = track.without(is_marked).noting(note)
    return track


def jumps_to(track: Track, position: tuple[float, float], pixel: float = 1) -> np.ndarray:
    """Which rows are in a run at exactly `position` that begins or ends with a jump.

    `pixel` is a pixel's length in the track's unit.
    """
    is_stray = _is_at(track, position)
    if not is_stray.any():
        return is_stray
    rows = np.flatnonzero(track.is_labeled)
    if track.frames is not None:
        rows = rows[np.argsort(track.frames[rows], kind="stable")]
    is_there, steps = is_stray[rows], np.hypot(*np.diff(track.points[rows], axis=0).T)
    usual = steps[~is_there[1:] & ~is_there[:-1]]
    far = max(3 * np.median(usual) if len(usual) else 0, _NEAR_PIXELS * pixel)
    is_edge = is_there[1:] != is_there[:-1]
    runs, jumps = np.cumsum(np.r_[False, is_edge]), np.flatnonzero(is_edge & (steps > far))
    is_stray[rows] &= np.isin(runs, [runs[jumps], runs[jumps + 1]])
    return is_stray


def _is_at(track: Track, position: tuple[float, float]) -> np.ndarray:
    written = track.points
    if track.gives_corner and track.sizes is not None:
        written = written - np.nan_to_num(track.sizes) / 2
    return np.asarray(np.isclose(written, position, rtol=1e-9, atol=1e-9).all(axis=1))


def unseen_value(name: str) -> bool | None:
    """The value with which a column of this name marks a target as not seen, if it is a flag."""
    words = words_of(name)
    runs = ("".join(words[i : i + n]) for n in (4, 3, 2, 1) for i in range(len(words)))
    match = next(filter(None, map(_FLAG.fullmatch, runs)), None)
    return match and bool(match[1]) != bool(match[2])


def without_flagged(track: Track, columns: Columns, place: int, name: str) -> Track:
    """Remove the rows that a column such as `visible` or `missing` marks as not seen."""
    meanings = {cell: _truth(cell) for cell in set(columns.cells[place])}
    values = np.array([meanings[cell] for cell in columns.cells[place]], float)
    if ((values > 0) & (values < 1)).any() or np.isnan(values).all():
        # MOT's visibility is the share that shows, and a hidden object's box is still right.
        return track.noting(f"{name[:80]!r} is not true or false, so it makes no gaps.")
    is_unseen = values > 0 if unseen_value(name) else values == 0
    if not is_unseen.any():
        return track
    return track.without(is_unseen).noting(f"Rows that {name[:80]!r} marks as not seen are gaps.")
