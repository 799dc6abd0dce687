"""Tables with no header: plain rows, and those of OTB, MOTChallenge and VOT.

Each format has a test of its shape (`is_`), and of whether the numbers move as its own would
(`why_not_`), which is what refuses the many other layouts that have as many columns.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.cells import Columns
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.table import Row, Table
from dragonfly_env.footage.tracks.track import Objects, Track
from dragonfly_env.utils.errors import InputError

# Fewer rows show no pattern.
_FEWEST_ROWS = 4
# A column that rises by exactly 1 for this long counts frames, wherever it starts.
_SURE_COUNT = 50
_ABSENCE_FILES = ("absence.label", "full_occlusion.txt", "out_of_view.txt")
_MASK = re.compile(r"m-?\d+")
_ABSENT = (math.nan,) * 4


def has_header(file: TrackFile) -> bool:
    """Whether a header names x and y. One that doesn't is refused, and never taken for a title."""
    table, width = file.table, len(file.table.bare_columns)
    if table.usual_header or not width:
        return bool(table.usual_header)
    above = [row for row in table.head if row.line < table.bare_rows[0].line]
    for row in above:
        is_header = len(row.filled) >= width
        if row not in table.body:
            is_header = len(row.filled) == width and all(map(str.isidentifier, row.filled[1:]))
            is_header &= row is above[-1] and not row.filled[0].endswith(":")
        if is_header:
            names = ", ".join(row.filled)[:200]
            raise table.refusal(f"no columns are named x and y among {names!r}", row)
    return False


def benchmark_at(path: Path) -> str:
    """The format of the benchmark that keeps its tracks at such a path, or ""."""
    if path.match("gt/gt.txt"):
        return "mot" * any(path.parent.with_name(own).exists() for own in ("img1", "seqinfo.ini"))
    beside = ["img"] if path.match("groundtruth_rect*.txt") else _ABSENCE_FILES
    is_otb = path.match("groundtruth*.txt") and any(path.with_name(own).exists() for own in beside)
    return "otb" if is_otb else ""


def is_plain(file: TrackFile) -> bool:
    width = len(file.table.bare_columns)
    if width not in (3, 5):
        return width == 2
    first = file.table.bare_sample[:, 0]
    steps = np.diff(first)
    counts_up = (first == np.floor(first)).all() and (steps > 0).all()
    return bool(counts_up and (first[0] in (0, 1) or (steps == 1).sum() > len(steps) / 2))


def why_not_plain(file: TrackFile) -> str:
    rows = file.table.bare_sample
    if rows.shape[1] == 2 and _counts_frames(rows[:, 0]) and _is_time(rows[:, 1]):
        return "x and y look like a frame number and a time"
    return _why_not_boxes(rows[:, 1:]) if rows.shape[1] == 5 else ""


def read_plain(file: TrackFile) -> Objects:
    """`x,y`, or `frame,x,y`, or `frame,x,y,w,h`."""
    width = len(file.table.bare_columns)
    columns = file.table.bare(range(2, 6), "2 to 5", keep_blank=width % 2 == 0)
    places = list(columns.cells)
    values = columns.numbers(*places[width % 2 :])
    track = Track.of_boxes(values) if width > 3 else Track(values)
    track = replace(track.without((values[:, :2] == -1).all(axis=1)), is_blank=columns.is_blank)
    if width % 2:
        track = replace(track, frames=columns.frames(places[0]), may_count_from_1=True)
        layout = "frame,x,y,w,h" if width > 3 else "frame,x,y"
        track = track.noting(f"The track has no header, and was read as {layout}.")
    return {"": lambda: track}


def is_otb(file: TrackFile) -> bool:
    return len(file.table.bare_columns) == 4


def why_not_otb(file: TrackFile) -> str:
    return _why_not_boxes(file.table.bare_sample)


def read_otb(file: TrackFile) -> Objects:
    """A row of `left, top, width, height` for each frame, with any files of flags beside it."""
    columns = file.table.bare(range(4, 5), "x,y,w,h", keep_blank=True)
    track = Track.of_boxes(columns.numbers(*columns.cells), is_blank=columns.is_blank)
    for path in filter(Path.is_file, map(file.path.with_name, _ABSENCE_FILES)):
        flags = re.sub(r"[\s,;]", "", "".join(TrackFile(path).lines))
        is_absent = ~columns.is_blank
        if len(flags) != is_absent.sum() or set(flags) - {"0", "1"}:
            raise InputError(
                f"{path} must hold a 0 or a 1 for each of the {is_absent.sum()} boxes in the track "
                "beside it. Move it away if it belongs to another."
            )
        is_absent[~columns.is_blank] = [flag == "1" for flag in flags]
        note = f"Frames that {path.name} marks as absent: {is_absent.sum()}."
        track = track.without(is_absent).noting(note)
    return {"": lambda: track}


def is_mot(file: TrackFile) -> bool:
    width = len(file.table.bare_columns)
    if width < 6:
        return False
    rows = file.table.bare_sample
    fits = (rows[:, :2] == np.floor(rows[:, :2])).all(axis=1)
    if width > 6 and width % 2 == 0:
        # A polygon's corners may be whole too, but they don't look like a confidence or a filler.
        fits &= (np.abs(rows[:, 6]) <= 1) | (rows[:, 7] == -1)
    return bool(fits.mean() > 0.5)


def why_not_mot(file: TrackFile) -> str:
    if sum(1 < len(row.cells) < 6 for row in file.table.bare_rows) > 1:
        return "the rows differ in length"
    rows = file.table.bare_sample
    frames, ids = (len(np.unique(column)) for column in rows[:, :2].T)
    if frames >= _FEWEST_ROWS and ids > 0.8 * len(rows):
        return "the second column changes in every row, which an id doesn't"
    steps = np.abs(np.diff(rows[:, :6], axis=0))
    follows = (steps[:, 0] == 0) & (steps[:, 2:].max(axis=1) < rows[1:, 4:6].max(axis=1) / 4)
    if len(rows) >= _FEWEST_ROWS and follows.mean() > 0.8:
        return "the rows of one frame look like one object in many frames"
    # Beside a frame and an id, a box's left edge can only be that.
    reason = _why_not_boxes(rows[:, 2:6])
    return "" if reason.startswith("x ") else reason


def read_mot(file: TrackFile) -> Objects:
    """Rows of `frame, id, left, top, width, height, conf, …`, with frames from 1."""
    columns = file.table.bare(range(6, 100), "frame,id,left,top,w,h,…")
    frame, owner, *others = columns.cells
    values, frames = columns.numbers(*others), columns.frames(frame, first=1)
    track = Track.of_boxes(values[:, :4], frames=frames)
    if frames.min() == -1:
        refusal = "has a frame 0, and MOT counts from 1. If it counts from 0, give frame_offset=1."
        track = track.asking(refusal, "frame_offset")
    if len(others) > 4:
        # 0 asks that the row be ignored, and -1 stands for no value.
        confidence = np.where(values[:, 4] == -1, np.nan, values[:, 4])
        track = replace(track.without(confidence == 0), confidence=confidence)
    return track.split(columns.ids(owner))


def is_vot(file: TrackFile) -> bool:
    rows, width = file.table.bare_rows, len(file.table.bare_columns)
    if _has_masks(file.table):
        return True
    if width >= 6:
        # Frame numbers and confidences give away a table that is merely as wide as a polygon.
        sample = file.table.bare_sample
        has_confidence = (np.abs(sample) <= 1).all(axis=0) & (sample % 1 > 0).any(axis=0)
        return not (width % 2 or has_confidence.any() or _counts_frames(sample[:, 0]))
    has_polygons = any(len(row.filled) >= 8 for row in rows)
    return width == 4 and (has_polygons or any(row.filled in (["0"], ["1"], ["2"]) for row in rows))


def why_not_vot(file: TrackFile) -> str:
    rows, width = file.table.bare_sample, len(file.table.bare_columns)
    is_even = all(len(row.filled) in (1, width) for row in file.table.bare_rows)
    if width < 6 or not is_even or _has_masks(file.table):
        return ""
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
        return "the points don't move together, as the corners of one polygon would"
    return ""


def read_vot(file: TrackFile) -> Objects:
    """For each frame a special code, a point, a box, or the box around a polygon or a mask."""
    table = file.table
    start = table.bare_rows[0].line - 1 if table.bare_rows else 0
    rows = (row for row in table.rows(start) if row.filled)
    boxes = np.array([_box(table, row) for row in rows], float).reshape(-1, 4)
    sizes = np.where(boxes[:, 2:] > 0, boxes[:, 2:], np.nan)
    return {"": lambda: Track(boxes[:, :2] + boxes[:, 2:] / 2, sizes=sizes, gives_corner=True)}


def _has_masks(table: Table) -> bool:
    return any(_MASK.fullmatch(row.cells[0]) for row in table.bare_rows)


def _box(table: Table, row: Row) -> Sequence[float]:
    cells = [cell.strip() for cell in row.cells[table.bare_columns.start :]]
    while cells and not cells[-1]:
        cells.pop()
    is_mask = bool(cells and _MASK.fullmatch(cells[0]))
    if is_mask:
        cells[0] = cells[0][1:]
    column = Columns(table.path, ",", [row.line] * len(cells), {0: cells}, np.zeros(0, bool))
    values = column.numbers(0)[:, 0]
    if len(values) == 1 or np.isnan(values).any():
        return _ABSENT
    if is_mask and len(values) >= 4:
        return _mask_box(values)
    if len(values) == 2:
        return (*values, 0, 0)
    if len(values) == 4:
        return tuple(values) if min(values[2:]) > 0 else _ABSENT
    if len(values) % 2 or not len(values):
        raise InputError(
            f"{table.path}, line {row.line}: {len(values)} numbers make no point, box or polygon"
        )
    low, high = values.reshape(-1, 2).min(axis=0), values.reshape(-1, 2).max(axis=0)
    return (*low, *(high - low)) if (high > low).any() else _ABSENT


def _mask_box(values: np.ndarray) -> Sequence[float]:
    """A mask is a window's `left, top, width, height`, then runs of 0s and 1s along its rows."""
    left, top, width, _ = values[:4]
    runs = values[4:]
    ends, lengths = np.cumsum(runs)[1::2], runs[1::2]
    first, last = (ends - lengths)[lengths > 0], ends[lengths > 0] - 1
    if width < 1 or not len(first):
        return _ABSENT
    wraps = (first // width != last // width).any()
    low, high = (0, width - 1) if wraps else ((first % width).min(), (last % width).max())
    height = last[-1] // width - first[0] // width + 1
    return left + low, top + first[0] // width, high - low + 1, height


def _why_not_boxes(rows: np.ndarray) -> str:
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
    if len(rows) < _FEWEST_ROWS:
        return ""
    first, second, sizes = rows[:, 0], rows[:, 1], rows[:, 2:]
    if _counts_frames(first - first[0] * (len(rows) >= _SURE_COUNT)):
        return "x looks like a frame number"
    if sizes[:, 1].max() <= 1 and sizes[:, 0].min() > 2:
        return "h looks like a confidence or a flag"
    width, height = np.median(sizes, axis=0)
    if min(width, height) <= 3 and max(width, height) > max(15, 10 * min(width, height)):
        return f"the boxes would be {width:g}×{height:g} pixels"
    if _is_time(first) and second.min() > 2.7:
        return "x looks like a time"
    if _are_frame_and_id(first, second) or _are_frame_and_id(second, first):
        return "x and y look like a frame number and an id"
    sides = sizes - rows[:, :2]
    if (sides > 0).all() and sides.std(axis=0).sum() < sizes.std(axis=0).sum() / 2 - 0.1:
        return "the boxes look like two corners (x1,y1,x2,y2)"
    return ""


def _is_time(column: np.ndarray) -> bool:
    """Whether `column` starts near 0 and rises in small, even steps."""
    steps = np.diff(column)
    return bool(column[0] < 1 and steps.min() > 0.8 * steps.max() > 0 and steps.max() < 0.3)


def _are_frame_and_id(frames: np.ndarray, ids: np.ndarray) -> bool:
    """Whether each of a few small whole numbers in `ids` has its own count of frames."""
    names = np.unique(ids)
    is_small = names.max() <= len(names) and (names == np.floor(names)).all()
    return bool(is_small) and all(_counts_frames(frames[ids == name]) for name in names)


def _counts_frames(column: np.ndarray) -> bool:
    """Whether `column` runs 0, 1, 2, 3, … or 1, 2, 3, 4, …"""
    return len(column) > 3 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())
