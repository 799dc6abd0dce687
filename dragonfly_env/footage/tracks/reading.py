"""From a path to one object's track: find the format, read it, and select."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import is_number, plain_name, rough_number
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import bare, cvat, deeplabcut, json, matlab, tools
from dragonfly_env.footage.tracks.layout import read_table
from dragonfly_env.footage.tracks.roles import check_roles
from dragonfly_env.footage.tracks.track import Marker, Objects, Track, main_names, pick
from dragonfly_env.utils.errors import InputError, one_of
from dragonfly_env.utils.files import ending_with, existing_path


@dataclass(frozen=True)
class Format:
    """A reader. `names` are what `format=` takes.

    Attributes:
        objection: for a format that has no header, why a file's numbers don't look like it, or "".
    """

    title: str
    names: tuple[str, ...]
    recognizes: Callable[[TrackFile], object]
    read: Callable[[TrackFile], Objects]
    objection: Callable[[TrackFile], str] | None = None


def _read_plain(file: TrackFile) -> Objects:
    return read_table(file, {}) if file.table.usual_header else bare.read_plain(file)


_NOT_TABLES = (
    Format("CVAT for video", ("cvat",), cvat.recognizes, cvat.read),
    Format("Anti-UAV JSON", ("antiuav",), json.recognizes, json.read),
    Format("MATLAB Video Labeler", ("matlab", "mat"), matlab.recognizes, matlab.read),
)
_TABLE = Format("table", ("table", "csv", "plain"), bare.has_header, _read_plain)
_BARE = Format(
    "table with no header", ("bare",), bare.is_plain, bare.read_plain, bare.why_not_plain
)
_BOXES = "x,y,w,h boxes (OTB, GOT-10k, LaSOT)"
FORMATS = (
    *_NOT_TABLES,
    Format("DeepLabCut", ("deeplabcut", "dlc"), deeplabcut.recognizes, deeplabcut.read),
    Format("DLTdv", ("dltdv", "argus"), tools.is_dltdv, tools.read_dltdv),
    Format("ImageJ Manual Tracking", ("imagej",), tools.is_imagej, tools.read_imagej),
    Format("SLEAP", ("sleap",), tools.is_sleap, tools.read_sleap),
    Format("TrackMate", ("trackmate",), tools.is_trackmate, tools.read_trackmate),
    _TABLE,
    Format("MOTChallenge", ("mot", "motchallenge"), bare.is_mot, bare.read_mot, bare.why_not_mot),
    Format("VOT", ("vot",), bare.is_vot, bare.read_vot, bare.why_not_vot),
    _BARE,
    Format(_BOXES, ("otb", "got10k", "lasot"), bare.is_otb, bare.read_otb, bare.why_not_otb),
)
"""Every format, in the order in which they are tried: the surest evidence first."""


@dataclass(frozen=True)
class Reading:
    """What a track file holds: the names of its `objects`, and the `selected` one's `track`.

    Where the format was told by the numbers alone, `caution` should end every refusal.
    """

    path: Path
    format: str
    objects: tuple[str, ...]
    selected: str
    track: Track
    caution: str


def read_track(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    select: str | int | None = None,
    columns: Any = None,
    missing: Any = None,
    longest: bool = False,
) -> Reading:
    """Read one object from a track file, without a video. `load_task` explains the options.

    Args:
        longest: with no `select`, take the object that has the most positions.
    """
    roles, marker = None if columns is None else check_roles(columns), _check_marker(missing)
    file, caution = TrackFile(existing_path("track", path), marker), ""
    reader = _TABLE if format is None else _named(format)
    if roles and reader not in (_TABLE, _BARE):
        raise InputError(f"give either format={format!r} or columns=, not both")
    if roles and (deeplabcut.is_hdf5(file) or any(own.recognizes(file) for own in _NOT_TABLES)):
        raise InputError(f"{file.path} is not a table. Leave columns= out.")
    if not roles and format is None:
        reader, caution = _recognize(file)
    with ending_with(caution):
        objects = read_table(file, roles) if roles else reader.read(file)
        names = main_names(objects)
        if longest and select is None and len(names) > 1:
            select = max(names, key=lambda n: objects[n]().without_markers(marker).is_labeled.sum())
            most = f"which has the most positions of {len(names)} objects"
            file.notes.append(f"The target is {select!r}, {most}.")
        selected = pick(file.path, objects, select)
        track = objects[selected]().without_markers(marker)
    track = replace(track, notes=(*file.notes, *track.notes))
    listed = tuple(dict.fromkeys([*names, selected]))
    return Reading(file.path, reader.title, listed, selected, track, caution)


def _named(name: str) -> Format:
    formats = {alias: format for format in FORMATS for alias in format.names}
    plain = plain_name(str(name))
    return formats[one_of("format", plain if plain in formats else name, formats)]


def _recognize(file: TrackFile) -> tuple[Format, str]:
    """The file's format, and a caution if that is a guess."""
    found = next((format for format in FORMATS if format.recognizes(file)), None)
    if found is None:
        width = len(file.table.bare_columns)
        raise file.table.refusal(f"it has {f'rows of {width}' if width else 'no rows of'} numbers")
    if found.objection is None or found.names[0] == bare.benchmark_at(file.path):
        return found, ""
    if reason := found.objection(file):
        raise file.table.refusal(f"it has no header, and doesn't look like {found.title}: {reason}")
    guess = f"it has no header, and was read as {found.title} by its numbers alone"
    return found, f" But first check what the file holds: {guess}.{file.table.advice()}"


def _check_marker(missing: Any) -> Marker:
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
