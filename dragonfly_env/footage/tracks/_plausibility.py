"""Whether unnamed numbers look like what they would be read as.

Each `doubt_of_` function returns the reason that they don't, or "" if they do.
"""

import numpy as np

from dragonfly_env.footage.tracks.table import counts_frames

CORNERS = "they look like two corners (x1,y1,x2,y2)"

# Fewer rows show no pattern.
_FEWEST_ROWS = 4
# A column that rises by exactly 1 for this long counts frames, wherever it starts.
_SURE_COUNT = 50


def doubt_of_boxes(rows: np.ndarray) -> str:
    """Why four columns don't look like x,y,w,h."""
    is_one_side_negative = (rows[:, 2:] < 0).sum(axis=1) == 1
    if is_one_side_negative.sum() >= max(2, len(rows) / 10):
        return "the last two are often negative, which a size can't be"
    rows = rows[(rows[:, 2:] > 0).all(axis=1) & ~np.isnan(rows).any(axis=1)]
    if len(rows) < _FEWEST_ROWS:
        return ""
    first, second, sizes = rows[:, 0], rows[:, 1], rows[:, 2:]
    if counts_frames(first - first[0] * (len(rows) >= _SURE_COUNT)):
        return "the first looks like a frame number"
    if sizes[:, 1].max() <= 1 and sizes[:, 0].min() > 2:
        return "the last looks like a confidence or a flag"
    width, height = np.median(sizes, axis=0)
    if min(width, height) <= 3 and max(width, height) > max(15, 10 * min(width, height)):
        return f"they would make boxes of {width:g}×{height:g} pixels"
    steps = np.diff(first)
    if (
        first[0] < 1
        and steps.min() > 0.8 * steps.max() > 0
        and steps.max() < 0.3 < second.min() / 9
    ):
        return "the first looks like a time"
    if _are_frame_and_id(first, second) or _are_frame_and_id(second, first):
        return "the first two look like a frame number and an id"
    sides = sizes - rows[:, :2]
    if (sides > 0).all() and sides.std(axis=0).sum() < sizes.std(axis=0).sum() / 2 - 0.1:
        return CORNERS
    return ""


def _are_frame_and_id(frames: np.ndarray, ids: np.ndarray) -> bool:
    """Whether each of a few small whole numbers in `ids` has its own count of frames."""
    names = np.unique(ids)
    is_small = names.max() <= len(names) and (names == np.floor(names)).all()
    return bool(is_small) and all(counts_frames(frames[ids == name]) for name in names)


def doubt_of_mot(rows: np.ndarray) -> str:
    """Why six columns don't look like frame,id,left,top,w,h."""
    frames, ids = (len(np.unique(column)) for column in rows[:, :2].T)
    if frames >= _FEWEST_ROWS and ids > 0.8 * len(rows):
        return "the second column changes in every row, which an id doesn't"
    sizes = rows[:, 2:6]
    if doubt := doubt_of_boxes(sizes):
        # Beside a frame and an id, a box's left edge can only be that.
        return "" if doubt.startswith("the first") else f"of the four for the box, {doubt}"
    return ""


def doubt_of_polygons(rows: np.ndarray) -> str:
    """Why pairs of columns don't look like the corners of one shape."""
    corners = rows[~np.isnan(rows).any(axis=1) & (rows > 0).any(axis=1)]
    corners = corners.reshape(len(corners), rows.shape[1] // 2, 2)
    if len(corners) < _FEWEST_ROWS:
        return ""
    if corners.shape[1] == 4:
        # The diagonals of a rectangle, however it turns, share their middle.
        skew = np.hypot(*(corners[:, ::2] - corners[:, 1::2]).sum(axis=1).T)
        if np.median(skew) <= np.median(np.hypot(*(corners[:, 0] - corners[:, 2]).T)) / 4:
            return ""
    centers = corners.mean(axis=1, keepdims=True)
    if (corners - centers).std(axis=0).mean() > centers.std(axis=0).mean() / 2 + 1:
        return "they don't move together, as the corners of one polygon would"
    return ""


def move_apart(centers: np.ndarray, sides: np.ndarray) -> bool:
    """Whether a box changes its shape more than its place, as one between two animals does."""
    if len(sides) < _FEWEST_ROWS:
        return False
    width, height = sides.mean(axis=0)
    diagonal = np.hypot(width, height)
    # A box that only grows or shrinks keeps the direction of its diagonal.
    distortion = (sides @ (height, -width)).std() / diagonal
    is_restless = sides.std(axis=0).sum() > centers.std(axis=0).sum()
    return bool(is_restless and distortion > max(3, diagonal / 50))


def look_like_yolo(rows: np.ndarray) -> bool:
    """Whether rows are a class, and then a box as shares of the frame."""
    shares = rows[:, 1:5]
    is_box = shares.shape[1] == 4 and ((shares >= 0) & (shares <= 1)).all() and (shares % 1).any()
    return bool(is_box and (rows[:, 0] == np.floor(rows[:, 0])).all())
