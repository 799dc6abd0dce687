"""DLTdv's xypts file: a row for each frame, and `pt1_cam1_X, pt1_cam1_Y` for each point."""

import re
from functools import partial

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track, object_name

_FIRST_OF_PAIR = re.compile(r"(pt\d+)(cam\d+)([xu])")


def _is_header(names: list[str]) -> bool:
    return any(map(_FIRST_OF_PAIR.fullmatch, names))


def recognizes(file: TrackFile) -> bool:
    return file.table.header(_is_header) is not None


def read(file: TrackFile) -> Objects:
    header = file.table.required_header(_is_header, "pt1_cam1_X or pt1_cam1_U")
    places = {name: place for place, name in enumerate(header.names)}

    def track(pair: list[int], y_axis: str | None) -> Track:
        columns = file.table.below(header, pair, keep_blank=True)
        return Track(columns.numbers(*pair), is_blank=columns.is_blank, y_axis=y_axis)

    objects: Objects = {}
    for match in filter(None, map(_FIRST_OF_PAIR.fullmatch, places)):
        point, camera, axis = match.groups()
        # V grows downward. Y grows upward in versions 5 to 7, but other tools' Y may not.
        second, y_axis = ("v", "down") if axis == "u" else ("y", None)
        if point + camera + second in places:
            pair = [places[match[0]], places[point + camera + second]]
            objects[object_name(point, camera)] = partial(track, pair, y_axis)
    return objects


FORMAT = Format("DLTdv", ("dltdv",), Evidence.TOOL_HEADER, recognizes, read)
