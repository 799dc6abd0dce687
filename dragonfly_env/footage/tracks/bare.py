"""Tables with no header: plain rows, and those of OTB, MOTChallenge and VOT.

Many other layouts have as many columns, so a guess holds only if the numbers move as they should.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.cells import Columns, rough_number
from dragonfly_env.footage.tracks.file import Row, Table, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track
from dragonfly_env.utils.errors import InputError

# Fewer rows show no pattern.
_FEWEST_ROWS = 4
# A column that rises by exactly 1 for this long counts frames, wherever it starts.
_SURE_COUNT = 50
_ABSENCE_FILES = ("absence.label", "full_occlusion.txt", "out_of_view.txt")
_MASK = re.compile(r"m-?\d+")
_ABSENT = (np.nan,) * 4


def read_plain(file: TrackFile) -> Objects:
    """`x,y`, or `frame,x,y`, or `frame,x,y,w,h`."""
    width = len(file.table.bare_columns)
    columns = _columns(file.table, range(2, 6), "2 to 5", keep_blank=width % 2 == 0)
    places = list(columns.cells)
    values = columns.numbers(*places[width % 2 :])
    track = Track.of_boxes(values) if width > 3 else Track(values)
    track = replace(track.without((values[:, :2] == -1).all(axis=1)), is_blank=columns.is_blank)
    if width % 2:
        track = replace(track, frames=columns.frames(places[0]), may_count_from_1=True)
        track = track.noting(f"The track was read as frame,x,y{',w,h' * (width > 3)}.")
    return {"": lambda: track}


def read_otb(file: TrackFile) -> Objects:
    """A row of `left, top, width, height` for each frame, with any files of flags beside it."""
    columns = _columns(file.table, range(4, 5), "x,y,w,h", keep_blank=True)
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


def read_mot(file: TrackFile) -> Objects:
    """Rows of `frame, id, left, top, width, height, conf, …`, with frames from 1."""
    columns = _columns(file.table, range(6, 100), "frame,id,left,top,w,h,…", keep_blank=False)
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


def read_vot(file: TrackFile) -> Objects:
    """For each frame a special code, a point, a box, or the box around a polygon or a mask."""
    table = file.table
    rows = table.rows(table.bare_rows[0].line - 1 if table.bare_rows else 0)
    boxes = np.array([_box(table, row) for row in rows if row.filled], float).reshape(-1, 4)
    sizes = np.where(boxes[:, 2:] > 0, boxes[:, 2:], np.nan)
    return {"": lambda: Track(boxes[:, :2] + boxes[:, 2:] / 2, sizes=sizes, gives_corner=True)}


def _columns(table: Table, widths: range, wanted: str, *, keep_blank: bool) -> Columns:
    """The first columns of `table`, whose rows must have one of `widths`."""
    if len(span := table.bare_columns) not in widths:
        raise table.refusal(f"it has rows of {len(span)} numbers, and not of {wanted}")
    return table.below(table.blank_header(table.bare_rows[0], span.stop), span[:7], keep_blank)


def _box(table: Table, row: Row) -> Sequence[float]:
    cells = [cell.strip() for cell in row.cells[table.bare_columns.start :]]
    while cells and not cells[-1]:
        cells.pop()
    if is_mask := bool(cells and _MASK.fullmatch(cells[0])):
        cells[0] = cells[0][1:]
    column = Columns(table.path, ",", [row.line] * len(cells), {0: cells}, np.zeros(0, bool))
    values = column.numbers(0)[:, 0]
    if len(values) == 1 or np.isnan(values).any():
        return _ABSENT
    if is_mask and len(values) >= 4:
        return _mask_box(*values[:3], runs=values[4:])
    if len(values) == 4:
        return tuple(values) if min(values[2:]) > 0 else _ABSENT
    if len(values) % 2 or not len(values):
        problem = f"{len(values)} numbers make no point, box or polygon"
        raise InputError(f"{table.path}, line {row.line}: {problem}")
    low, high = values.reshape(-1, 2).min(axis=0), values.reshape(-1, 2).max(axis=0)
    return (*low, *(high - low)) if len(values) == 2 or (high > low).any() else _ABSENT


def _mask_box(left: float, top: float, width: float, *, runs: np.ndarray) -> Sequence[float]:
    """A mask is a window, and then `runs` of 0s and 1s along its rows."""
    ends, lengths = np.cumsum(runs)[1::2], runs[1::2]
    first, last = (ends - lengths)[lengths > 0], ends[lengths > 0] - 1
    if width < 1 or not len(first):
        return _ABSENT
    wraps = (first // width != last // width).any()
    low, high = (0, width - 1) if wraps else ((first % width).min(), (last % width).max())
    height = last[-1] // width - first[0] // width + 1
    return left + low, top + first[0] // width, high - low + 1, height


def benchmark_at(path: Path) -> str:
    """The format of the benchmark that keeps its tracks at such a path, or ""."""
    if path.match("gt/gt.txt"):
        return "mot" * any(path.parent.with_name(own).exists() for own in ("img1", "seqinfo.ini"))
    beside = ["img"] if path.match("groundtruth_rect*.txt") else _ABSENCE_FILES
    is_otb = path.match("groundtruth*.txt") and any(path.with_name(own).exists() for own in beside)
    return "otb" if is_otb else ""


def guess_format(table: Table) -> tuple[str, str]:
    """The format whose shape `table` has, and why its numbers don't look like that, or ""."""
    span, lengths = table.bare_columns, [len(row.filled) for row in table.bare_rows]
    if any(_MASK.fullmatch(row.cells[0]) for row in table.bare_rows):
        return "vot", ""
    if not (width := len(span)):
        raise table.refusal("it has no rows of numbers")
    _refuse_unknown_header(table, width)
    complete = [row.cells for row in table.bare_rows if len(row.cells) >= span.stop]
    rows = np.array([[rough_number(cells[i]) for i in span[:10]] for cells in complete])
    first, steps = rows[:, 0], np.diff(rows[:, 0])
    fits_mot = (rows[:, :2] % 1 == 0).all(axis=1)
    if width > 6 and width % 2 == 0:
        # A polygon's corners may be whole too, but they don't look like a confidence or a filler.
        fits_mot &= (np.abs(rows[:, 6]) <= 1) | (rows[:, 7] == -1)
    if width >= 6 and fits_mot.mean() > 0.5:
        is_ragged = sum(1 < len(row.cells) < 6 for row in table.bare_rows) > 1
        return "mot", "the rows differ in length" if is_ragged else _why_not_mot(rows)
    has_codes = any(row.filled in (["0"], ["1"], ["2"]) for row in table.bare_rows)
    if width == 4 and (has_codes or max(lengths) >= 8):
        return "vot", ""
    # Frame numbers and confidences give away a table that is merely as wide as a polygon.
    has_confidence = ((np.abs(rows) <= 1).all(axis=0) & (rows % 1 > 0).any(axis=0)).any()
    if width >= 6 and not (width % 2 or has_confidence or _counts_frames(first)):
        return "vot", _why_not_polygons(rows) if set(lengths) <= {1, width} else ""
    if width == 4:
        return "otb", _why_not_boxes(rows)
    if width == 2:
        are_clocks = _counts_frames(first) and _is_time(rows[:, 1])
        return "bare", "x and y look like a frame number and a time" if are_clocks else ""
    counts_up = (first % 1 == 0).all() and (steps > 0).all()
    if width <= 5 and counts_up and (first[0] in (0, 1) or (steps == 1).sum() > len(steps) / 2):
        return "bare", _why_not_boxes(rows[:, 1:]) if width == 5 else ""
    raise table.refusal(f"it has rows of {width} numbers")


def _refuse_unknown_header(table: Table, width: int) -> None:
    """A header that names no x and y must not be taken for a title."""
    above = [row for row in table.head if row.line < table.bare_rows[0].line]
    for row in above:
        is_header = len(row.filled) >= width
        if row not in table.body:
            is_header = len(row.filled) == width and all(map(str.isidentifier, row.filled[1:]))
            is_header &= row is above[-1] and not row.filled[0].endswith(":")
        if is_header:
            names = ", ".join(row.filled)[:200]
            raise table.refusal(f"no columns are named x and y among {names!r}", row)


def _why_not_mot(rows: np.ndarray) -> str:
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


def _why_not_polygons(rows: np.ndarray) -> str:
    rows = rows[~np.isnan(rows).any(axis=1) & (rows > 0).any(axis=1)]
    if len(rows) < _FEWEST_ROWS:
        return ""
    corners = rows.reshape(len(rows), -1, 2)
    if corners.shape[1] == 4:
        # The diagonals of a rectangle, however it turns, share their middle.
        skew = np.hypot(*(corners[:, ::2] - corners[:, 1::2]).sum(axis=1).T)
        if np.median(skew) <= np.median(np.hypot(*(corners[:, 0] - corners[:, 2]).T)) / 4:
            return ""
    centers = corners.mean(axis=1, keepdims=True)
    is_loose = (corners - centers).std(axis=0).mean() > centers.std(axis=0).mean() / 2 + 1
    return "the points don't move together, as a polygon's corners would" if is_loose else ""


def _why_not_boxes(rows: np.ndarray) -> str:
    """Why four columns don't look like x,y,w,h, or "" if they do."""
    if 0 < np.isnan(rows).all(axis=0).sum() < 4:
        return "one of the box's columns holds no numbers"
    name, start, end, parent = rows.T
    is_lineage = (np.diff(name) > 0).all() and (start <= end).all() and (parent < name).all()
    if is_lineage and parent[0] == 0 < end[0]:
        return "the rows look like lifetimes (label, first frame, last frame, parent)"
    if ((rows[:, 2:] < 0).sum(axis=1) == 1).sum() >= max(2, len(rows) / 10):
        return "w or h is often negative"
    rows = rows[(rows[:, 2:] > 0).all(axis=1) & ~np.isnan(rows).any(axis=1)]
    if len(rows) < _FEWEST_ROWS:
        return ""
    x, y, sizes, sides = rows[:, 0], rows[:, 1], rows[:, 2:], rows[:, 2:] - rows[:, :2]
    short, long = np.sort(np.median(sizes, axis=0))
    are_corners = (sides > 0).all() and sides.std(axis=0).sum() < sizes.std(axis=0).sum() / 2 - 0.1
    doubts = {
        "x looks like a frame number": _counts_frames(x - x[0] * (len(rows) >= _SURE_COUNT)),
        "h looks like a confidence or a flag": sizes[:, 1].max() <= 1 and sizes[:, 0].min() > 2,
        f"the boxes would be {short:g}×{long:g} px": short <= 3 and long > max(15, 10 * short),
        "x looks like a time": _is_time(x) and y.min() > 2.7,
        "x and y look like a frame and an id": _are_frame_and_id(x, y) or _are_frame_and_id(y, x),
        "the boxes look like two corners (x1,y1,x2,y2)": are_corners,
    }
    return next((doubt for doubt, holds in doubts.items() if holds), "")


def _is_time(column: np.ndarray) -> bool:
    """Whether `column` starts near 0 and rises in small, even steps."""
    steps = np.diff(column)
    return bool(column[0] < 1 and steps.min() > 0.8 * steps.max() > 0 and steps.max() < 0.3)


def _are_frame_and_id(frames: np.ndarray, ids: np.ndarray) -> bool:
    """Whether each of a few small whole numbers in `ids` has its own count of frames."""
    names = np.unique(ids)
    is_small = names.max() <= len(names) and (names % 1 == 0).all()
    return bool(is_small) and all(_counts_frames(frames[ids == name]) for name in names)


def _counts_frames(column: np.ndarray) -> bool:
    """Whether `column` runs 0, 1, 2, 3, … or 1, 2, 3, 4, …"""
    return len(column) > 3 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())
