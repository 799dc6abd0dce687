"""Plain tables whose header names the columns, in any order and letter case."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks.cells import is_missing, readings
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format, bare
from dragonfly_env.footage.tracks.headings import Headings, Position
from dragonfly_env.footage.tracks.record import Objects, Track, group_rows, object_name
from dragonfly_env.footage.tracks.table import Row, Table

# ImageJ calls a frame a slice.
_COUNTS_FROM_1 = re.compile(r"slice|\b(1|one)\W?(based|indexed)|from 1\b", re.IGNORECASE)


def _header(table: Table) -> Row | None:
    rows = [row for row in table.head if not row.is_data and Headings(row.cells).positions()]
    # A comment may mention x and y above the real header.
    first_data = table.bare_rows[0].line if table.bare_rows else 0
    return next((row for row in reversed(rows) if row.line < first_data), rows[0] if rows else None)


def recognizes(file: TrackFile) -> bool:
    table = file.table
    if _header(table):
        return True
    above = [row for row in table.head if table.bare_rows and row.line < table.bare_rows[0].line]
    width = len(table.bare_columns)
    for row in above if width else ():
        if table.is_comment(row):
            is_header = len(row.filled) == width and all(map(str.isidentifier, row.filled[1:]))
            is_header &= row is above[-1] and not row.filled[0].endswith(":")
        else:
            is_header = len(row.filled) >= width
        if is_header:
            raise InputError(
                f"{file.path}, line {row.line}: no columns are named x and y among "
                f"{', '.join(row.filled)[:200]!r}. Rename them (frame, x, y, and w, h for boxes), "
                "or delete the line if it is no header."
            )
    return False


def read(file: TrackFile) -> Objects:
    table, header = file.table, _header(file.table)
    if header is None:
        return bare.read(file)
    headings = Headings(header.cells)
    positions = headings.positions()
    if "" not in positions:
        return {name: partial(_part, table, header, own) for name, own in positions.items()}
    track, columns = _track(table, header, positions[""])
    owners = [columns.ids(place) for place in headings.owners]
    # An `id` that never repeats numbers the rows, and a `label` may be a mere remark.
    owners = [ids for ids in owners if len(set(ids)) < len(ids) or _repeats(track)]
    if not owners and _repeats(track):
        owners = [columns.ids(place) for place in headings.labels]
    if not owners:
        return {"": partial(_in_order, track, columns, header)}
    names = np.array([object_name(*parts) for parts in zip(*owners, strict=True)], dtype=object)
    rows = np.flatnonzero(~columns.is_blank)
    return {
        name: partial(_in_order, track, columns, header, rows[own])
        for name, own in group_rows(names[rows].tolist()).items()
    }


def _repeats(track: Track) -> bool:
    return track.frames is not None and len(np.unique(track.frames)) < len(track.frames)


def _part(table: Table, header: Row, position: Position) -> Track:
    return _in_order(*_track(table, header, position), header)


def _track(table: Table, header: Row, position: Position) -> tuple[Track, Columns]:
    headings = Headings(header.cells)
    frame, names = headings.frames, headings.names
    point, size, far_corner = position.point, position.size, position.far_corner
    if len(frame) > 1 or len(size) not in (0, 2) or max(names.count(names[i]) for i in point) > 1:
        raise InputError(
            f"{table.path}, line {header.line}: the header must name frame, x and y at most once "
            f"each, and both w and h or neither. It has {', '.join(header.filled)[:200]!r}."
        )
    wanted = [*point, *size, *far_corner, *position.confidence, *headings.owners, *headings.labels]
    columns = table.below(header, wanted + (frame or headings.clocks), keep_blank=not frame)
    values = columns.numbers(*point, *size, *far_corner)
    is_absent = (values[:, :2] == -1).all(axis=1)
    if far_corner:
        values[:, 2:] -= values[:, :2]
        _check_corners(values[:, 2:], columns)
    elif size and position.is_center:
        values[:, :2] -= values[:, 2:] / 2
    frames, first = columns.frames(frame[0]) if frame else None, 0
    if frames is not None and frames.min() > 0 and _COUNTS_FROM_1.search(header.cells[frame[0]]):
        first = 1
    track = replace(
        Track.of_boxes(values) if size or far_corner else Track(values),
        frames=None if frames is None else frames - first,
        confidence=columns.numbers(*position.confidence)[:, 0] if position.confidence else None,
        is_blank=columns.is_blank,
        may_count_from_1=not first,
        unit=table.unit(header, point[0]),
    )
    return track.without(is_absent), columns


def _check_corners(sides: np.ndarray, columns: Columns) -> None:
    if (is_inverted := (sides < 0).any(axis=1)).any():
        raise InputError(
            f"{columns.path}, line {columns.lines[int(is_inverted.argmax())]}: the box's second "
            "corner lies left of or above its first. If these are two objects, name their "
            "columns as in a_x, a_y, b_x, b_y."
        )


def _in_order(track: Track, columns: Columns, header: Row, rows: np.ndarray | None = None) -> Track:
    """These rows of the track. With no frame numbers, nothing may contradict their order."""
    if rows is not None:
        track = track.take(rows)
    for place in Headings(header.cells).clocks if track.frames is None else ():
        name, cells = repr(header.cells[place].strip()[:80] or "column 1"), columns.text(place)
        own = range(len(cells)) if rows is None else rows.tolist()
        filled = [row for row in own if not is_missing(cells[row])]
        for (_, earlier), (row, later) in pairwise((row, _moment(cells[row])) for row in filled):
            if later < earlier:
                raise InputError(
                    f"{columns.path}, line {columns.lines[row]}: {name} goes backward, and no "
                    "column is named frame. Add one with the frame numbers, or sort the rows."
                )
        if filled:
            track = track.noting(f"With no column named frame, each row is one. {name} is ignored.")
    return track


def _moment(cell: str) -> list[float]:
    """A number, or the numbers in a time of day, a date or a file's name."""
    if number := readings(cell):
        return [number.get("," if "," in cell else ".", max(number.values()))]
    return [float(part) for part in re.findall(r"\d+(?:\.\d+)?", cell)]


FORMAT = Format("table", ("table", "csv", "plain"), Evidence.ANY_HEADER, recognizes, read)
