"""VOT: a row for each frame, which holds a special code, a point, a box, a polygon or a mask.

A polygon or a mask stands for the upright box around it.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.plausibility import FEWEST_ROWS
from dragonfly_env.footage.tracks.record import Objects, Track
from dragonfly_env.footage.tracks.table import Row, Table, counts_frames
from dragonfly_env.utils.errors import InputError

_MASK = re.compile(r"m-?\d+")
_ABSENT = (math.nan,) * 4


def recognizes(file: TrackFile) -> bool:
    rows, width = file.table.bare_rows, len(file.table.bare_columns)
    if _has_masks(file.table):
        return True
    if width >= 6:
        # Frame numbers and confidences give away a table that is merely as wide as a polygon.
        sample = file.table.bare_sample
        has_confidence = (np.abs(sample) <= 1).all(axis=0) & (sample % 1 > 0).any(axis=0)
        return not (width % 2 or has_confidence.any() or counts_frames(sample[:, 0]))
    has_polygons = any(len(row.filled) >= 8 for row in rows)
    return width == 4 and (has_polygons or any(row.filled in (["0"], ["1"], ["2"]) for row in rows))


def _has_masks(table: Table) -> bool:
    return any(_MASK.fullmatch(row.cells[0]) for row in table.bare_rows)


def _doubt(file: TrackFile) -> str:
    rows, width = file.table.bare_sample, len(file.table.bare_columns)
    is_even = all(len(row.filled) in (1, width) for row in file.table.bare_rows)
    if width < 6 or not is_even or _has_masks(file.table):
        return ""
    corners = rows[~np.isnan(rows).any(axis=1) & (rows > 0).any(axis=1)]
    corners = corners.reshape(len(corners), rows.shape[1] // 2, 2)
    if len(corners) < FEWEST_ROWS:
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


def read(file: TrackFile) -> Objects:
    table = file.table
    start = table.bare_rows[0].line - 1 if table.bare_rows else 0
    rows = (row for row in table.rows(start) if row.filled)
    boxes = np.array([_box(table, row) for row in rows], float).reshape(-1, 4)
    sizes = np.where(boxes[:, 2:] > 0, boxes[:, 2:], np.nan)
    return {"": lambda: Track(boxes[:, :2] + boxes[:, 2:] / 2, sizes=sizes, gives_corner=True)}


def _box(table: Table, row: Row) -> Sequence[float]:
    cells = [cell.strip() for cell in row.cells[table.bare_columns.start :]]
    while cells and not cells[-1]:
        cells.pop()
    is_mask = bool(cells and _MASK.fullmatch(cells[0]))
    if is_mask:
        cells[0] = cells[0][1:]
    values = table.numbers_in(Row(row.line, cells))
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


FORMAT = Format("VOT", ("vot",), Evidence.ROW_PATTERN, recognizes, read, _doubt)
