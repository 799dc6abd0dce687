"""Whether unnamed numbers look like what they would be read as."""

import numpy as np

from dragonfly_env.footage.tracks.record import Track
from dragonfly_env.footage.tracks.table import counts_frames

# Fewer rows show no pattern.
FEWEST_ROWS = 4
# A column that rises by exactly 1 for this long counts frames, wherever it starts.
_SURE_COUNT = 50


def doubt_of_boxes(rows: np.ndarray) -> str:
    """Why four columns don't look like x,y,w,h, or "" if they do."""
    if 0 < np.isnan(rows).all(axis=0).sum() < 4:
        return "one of the box's columns holds no numbers"
    name, start, end, parent = rows.T
    is_lineage = (np.diff(name) > 0).all() and (start <= end).all() and (parent < name).all()
    if is_lineage and parent[0] == 0 < end[0]:
        return "the rows look like lifetimes (label, first frame, last frame, parent)"
    is_one_side_negative = (rows[:, 2:] < 0).sum(axis=1) == 1
    if is_one_side_negative.sum() >= max(2, len(rows) / 10):
        return "w or h is often negative"
    rows = rows[(rows[:, 2:] > 0).all(axis=1) & ~np.isnan(rows).any(axis=1)]
    if len(rows) < FEWEST_ROWS:
        return ""
    first, second, sizes = rows[:, 0], rows[:, 1], rows[:, 2:]
    if counts_frames(first - first[0] * (len(rows) >= _SURE_COUNT)):
        return "x looks like a frame number"
    if sizes[:, 1].max() <= 1 and sizes[:, 0].min() > 2:
        return "h looks like a confidence or a flag"
    width, height = np.median(sizes, axis=0)
    if min(width, height) <= 3 and max(width, height) > max(15, 10 * min(width, height)):
        return f"the boxes would be {width:g}×{height:g} pixels"
    if is_time(first) and second.min() > 2.7:
        return "x looks like a time"
    if _are_frame_and_id(first, second) or _are_frame_and_id(second, first):
        return "x and y look like a frame number and an id"
    sides = sizes - rows[:, :2]
    if (sides > 0).all() and sides.std(axis=0).sum() < sizes.std(axis=0).sum() / 2 - 0.1:
        return "the boxes look like two corners (x1,y1,x2,y2)"
    return ""


def is_time(column: np.ndarray) -> bool:
    """Whether `column` starts near 0 and rises in small, even steps."""
    steps = np.diff(column)
    return bool(column[0] < 1 and steps.min() > 0.8 * steps.max() > 0 and steps.max() < 0.3)


def _are_frame_and_id(frames: np.ndarray, ids: np.ndarray) -> bool:
    """Whether each of a few small whole numbers in `ids` has its own count of frames."""
    names = np.unique(ids)
    is_small = names.max() <= len(names) and (names == np.floor(names)).all()
    return bool(is_small) and all(counts_frames(frames[ids == name]) for name in names)


def move_apart(track: Track) -> bool:
    """Whether a box changes its shape more than its place, as one between two animals does."""
    if track.sizes is None or track.is_labeled.sum() < FEWEST_ROWS:
        return False
    centers, sides = track.points[track.is_labeled], track.sizes[track.is_labeled]
    width, height = sides.mean(axis=0)
    diagonal = np.hypot(width, height)
    # A box that only grows or shrinks keeps the direction of its diagonal.
    distortion = (sides @ (height, -width)).std() / diagonal
    is_restless = sides.std(axis=0).sum() > centers.std(axis=0).sum()
    return bool(is_restless and distortion > max(3, diagonal / 50))
