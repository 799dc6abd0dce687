"""Plain tables whose header names the columns, in any order and letter case."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks.cells import (
    LENGTH_UNITS,
)
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format, bare
from dragonfly_env.footage.tracks.record import Objects, Track, object_name
from dragonfly_env.footage.tracks.table import Row, Table


def _axis(*patterns: str) -> tuple[list[str], list[str]]:
    return [p.replace("_", "x") for p in patterns], [p.replace("_", "y") for p in patterns]


# Each pair holds the plain names of an x column and those of its y column.
_POINT = _axis("_", "_px", "_pixel", "_pixels", "_pos", "pos_", "position_", "_position", "_coord")
_CENTER = _axis("c_", "_c", "center_", "centre_", "_center", "_centre", "centroid_", "_centroid")
_NEAR_CORNER = (
    ["left", "bbleft", "xmin", "minx", "x1", "xtl", "bboxx", "bx"],
    ["top", "bbtop", "ymin", "miny", "y1", "ytl", "bboxy", "by"],
)
_FAR_CORNER = (["right", "xmax", "maxx", "x2", "xbr"], ["bottom", "ymax", "maxy", "y2", "ybr"])
_SIZE = (
    ["w", "width", "bbwidth", "bboxw", "bboxwidth", "boxw", "boxwidth", "wpx", "widthpx"],
    ["h", "height", "bbheight", "bboxh", "bboxheight", "boxh", "boxheight", "hpx", "heightpx"],
)
_FRAME = re.compile(r"frames?(idx?|index|n[or]?|num|number)?|slice")
_CONFIDENCE = re.compile(r"conf|confidence|score|likelihood|prob|probability")
_OWNER = re.compile(r"(track|object|particle|individual|animal|bodypart|keypoint)?(id)?")
_LABEL = re.compile(r"name|label|class")
_PART = re.compile(r"(?P<before>.+[\s._-])?x(?P<after>[\s._-].+)?")


def _pairs(header: Row) -> dict[str, list[int]]:
    """The x and y columns of each object: one with no name, or those like `head_x, head_y`."""
    names = header.names
    # Beside a named corner, a plain x and y are something else, such as a centroid.
    corner_first = _find(names, _SIZE) or _find(names, _FAR_CORNER)
    for aliases in (_CENTER, _NEAR_CORNER, _POINT) if corner_first else (_CENTER, _POINT):
        if pair := _find(names, aliases):
            return {"": pair}
    cells = [re.sub(r"[(\[].*", "", cell).strip().casefold() for cell in header.cells]
    places = {cell: place for place, cell in enumerate(cells)}
    pairs = {}
    for place, match in enumerate(map(_PART.fullmatch, cells)):
        before, after = match.groups("") if match else ("", "")
        if match and f"{before}y{after}" in places:
            pairs[(before + after).strip(" ._-")] = [place, places[f"{before}y{after}"]]
    return pairs


def _find(names: list[str], aliases: tuple[list[str], list[str]]) -> list[int]:
    for x, y in zip(*aliases, strict=True):
        if x in names and y in names:
            return [names.index(x), names.index(y)]
    return []


def _matching(header: Row, pattern: re.Pattern[str]) -> list[int]:
    return [place for place, name in enumerate(header.names) if name and pattern.fullmatch(name)]


def _header(table: Table) -> Row | None:
    rows = [row for row in table.head if not row.is_data and _pairs(row)]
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
    header = _header(file.table)
    if header is None:
        return bare.read(file)
    pairs = _pairs(header)
    if "" not in pairs:
        return {name: partial(_part, file.table, header, name, pairs[name]) for name in pairs}
    track, columns = _track(file.table, header, pairs[""])
    owners = [columns.ids(place) for place in _matching(header, _OWNER)]
    # An `id` that never repeats numbers the rows, and a `label` may be a mere remark.
    owners = [ids for ids in owners if len(set(ids)) < len(ids) or _repeats(track)]
    if not owners and _repeats(track):
        owners = [columns.ids(place) for place in _matching(header, _LABEL)]
    if not owners:
        return {"": lambda: track}
    names = np.array([object_name(*parts) for parts in zip(*owners, strict=True)], dtype=object)
    return track.take(~columns.is_blank).split(names[~columns.is_blank].tolist())


def _repeats(track: Track) -> bool:
    return track.frames is not None and len(np.unique(track.frames)) < len(track.frames)


def _part(table: Table, header: Row, name: str, pair: list[int]) -> Track:
    track, _ = _track(table, header, pair)
    return replace(track, unit=name) if name in LENGTH_UNITS else track


def _track(table: Table, header: Row, pair: list[int]) -> tuple[Track, Columns]:
    names = header.names
    frame, confidence = _matching(header, _FRAME), _matching(header, _CONFIDENCE)[:1]
    is_corner = names[pair[0]] in _NEAR_CORNER[0]
    size = [i for aliases in _SIZE for i, name in enumerate(names) if name in aliases]
    corner = _find(names, _FAR_CORNER) if is_corner and not size else []
    if len(frame) > 1 or len(size) not in (0, 2) or max(names.count(names[i]) for i in pair) > 1:
        raise InputError(
            f"{table.path}, line {header.line}: the header must name frame, x and y at most once "
            f"each, and both w and h or neither. It has {', '.join(header.filled)[:200]!r}."
        )
    owners = _matching(header, _OWNER) + _matching(header, _LABEL)
    wanted = pair + size + corner + frame + confidence + owners
    columns = table.below(header, wanted, keep_blank=not frame)
    values = columns.numbers(*pair, *size, *corner)
    is_absent = (values[:, :2] == -1).all(axis=1)
    if corner:
        values[:, 2:] -= values[:, :2]
    elif size and names[pair[0]] in _CENTER[0]:
        values[:, :2] -= values[:, 2:] / 2
    track = replace(
        Track.of_boxes(values) if size or corner else Track(values),
        frames=columns.frames(frame[0]) if frame else None,
        confidence=columns.numbers(*confidence)[:, 0] if confidence else None,
        is_blank=columns.is_blank,
        may_count_from_1=True,
        unit=table.unit(header, pair[0]),
    )
    return track.without(is_absent), columns


FORMAT = Format("table", ("table", "csv", "plain"), Evidence.ANY_HEADER, recognizes, read)
