"""ImageJ's Manual Tracking: `Track n°, Slice n°, X, Y, …` in pixels, with slices from 1."""

import re

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track

# Programs mangle the degree sign in many ways.
_NEEDED = (r"trackn.{0,3}", r"slicen.{0,3}", "x", "y")


def _places(names: list[str]) -> list[int]:
    """The needed columns, or none unless all are there."""
    found = [[i for i, name in enumerate(names) if re.fullmatch(p, name)] for p in _NEEDED]
    return [places[0] for places in found] if all(found) else []


def recognizes(file: TrackFile) -> bool:
    return file.table.header(_places) is not None


def read(file: TrackFile) -> Objects:
    header = file.table.required_header(_places, "Track n°, Slice n°, X and Y")
    owner, frame, x, y = places = _places(header.names)
    columns = file.table.below(header, places)
    return Track(columns.numbers(x, y), columns.frames(frame, first=1)).split(columns.ids(owner))


FORMAT = Format("ImageJ Manual Tracking", ("imagej",), Evidence.TOOL_HEADER, recognizes, read)
