"""From a path to one object's track: find the format, read it, and select."""

import os
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dragonfly_env.footage.tracks import bare, cells, labelers, trackers
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.layout import check_roles, read_table
from dragonfly_env.footage.tracks.track import Objects, OnRequest, Track
from dragonfly_env.utils.errors import InputError, one_of
from dragonfly_env.utils.files import ending_with, existing_path

FORMATS: dict[str, tuple[str, Callable[[TrackFile], Objects | None]]] = {
    "cvat": ("CVAT for video", labelers.read_cvat),
    "antiuav": ("Anti-UAV JSON", labelers.read_antiuav),
    "matlab": ("MATLAB Video Labeler", labelers.read_matlab),
    "deeplabcut": ("DeepLabCut", trackers.read_deeplabcut),
    "dltdv": ("DLTdv", trackers.read_dltdv),
    "imagej": ("ImageJ Manual Tracking", trackers.read_imagej),
    "sleap": ("SLEAP", trackers.read_sleap),
    "trackmate": ("TrackMate", trackers.read_trackmate),
    "table": ("table", lambda file: read_table(file, {}) if file.table.usual_header else None),
    "mot": ("MOTChallenge", bare.read_mot),
    "vot": ("VOT", bare.read_vot),
    "bare": ("table with no header", bare.read_plain),
    "otb": ("x,y,w,h boxes (OTB, GOT-10k, LaSOT)", bare.read_otb),
}
"""Each format's title and reader. A reader returns None if the file lacks the format's header."""

_WITH_HEADERS = ("deeplabcut", "dltdv", "imagej", "sleap", "trackmate", "table")
_ALIASES = {"mat": "matlab", "dlc": "deeplabcut", "argus": "dltdv", "csv": "table"}
_ALIASES |= {"plain": "table", "motchallenge": "mot", "got10k": "otb", "lasot": "otb"}


class Reading(NamedTuple):
    """What a track file holds: the names of its `objects`, and the `selected` one's `track`.

    Where the format was told by the numbers alone, `caution` should end every refusal.
    """

    path: Path
    format: str
    objects: tuple[str, ...]
    selected: str
    track: Track
    caution: str


# Numbers that overflow are refused as too large, once the markers among them are gone.
@np.errstate(all="ignore")
def read_track(
    path: str | os.PathLike[str],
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
    marker = _check_marker(missing)
    file = TrackFile(existing_path("track", path), marker if isinstance(marker, str) else None)
    format, objects, caution = _read_objects(file, format, columns)
    names = [name for name, get in objects.items() if not isinstance(get, OnRequest)]
    with ending_with(caution):
        if longest and select is None and len(names) > 1:
            select = max(names, key=lambda n: objects[n]().without_markers(marker).is_labeled.sum())
            most = f"which has the most positions of {len(names)} objects"
            file.notes.append(f"The target is {select!r}, {most}.")
        selected = _pick(file.path, names, objects, select)
        track = objects[selected]().without_markers(marker)
        extent = np.fmax(np.abs(track.points), 0 if track.sizes is None else track.sizes)
        if len(huge := track.written[track.is_labeled & (extent > cells.MAX_NUMBER).any(axis=1)]):
            problem = f"the position ({huge[0, 0]:.12g}, {huge[0, 1]:.12g}) or its box is too large"
            raise InputError(f"{file.path}: {problem}. {cells.IF_NOT_SEEN}")
    track = replace(track, notes=(*file.notes, *track.notes))
    listed = tuple(dict.fromkeys([*names, selected]))
    return Reading(file.path, FORMATS[format][0], listed, selected, track, caution)


def _read_objects(file: TrackFile, given: str | None, columns: Any) -> tuple[str, Objects, str]:
    """The file's format, its objects, and a caution if the format is a guess."""
    if given is not None:
        plain, known = cells.plain_name(str(given)), [*FORMATS, *_ALIASES]
        file.format = _ALIASES.get(
            plain, one_of("format", plain if plain in known else given, known)
        )
    if columns is not None:
        if file.format not in ("", "table", "bare"):
            raise InputError(f"give either format={given!r} or columns=, not both")
        return "table", read_table(file, check_roles(columns)), ""
    for name in [file.format or file.kind] if file.format or file.kind else _WITH_HEADERS:
        if (objects := FORMATS[name][1](file)) is not None:
            return name, objects, ""
    if file.format == "table":
        return "table", bare.read_plain(file), ""
    if file.format:
        raise InputError(f"{file.path} lacks the header of {FORMATS[name][0]}. Leave format= out.")
    name, doubt = bare.guess_format(file.table)
    title, read = FORMATS[name]
    guess = f"it has no header, and was read as {title} by its numbers alone"
    caution = f" But first check what the file holds: {guess}.{file.table.advice()}"
    if name == bare.benchmark_at(file.path):
        caution = ""
    elif doubt:
        raise file.table.refusal(f"it has no header, and doesn't look like {title}: {doubt}")
    with ending_with(caution):
        return name, read(file) or {}, caution


def _check_marker(missing: Any) -> tuple[float, float] | str | None:
    """Return the `missing=` option as a position or a word, or refuse it."""
    if isinstance(missing, str) and cells.is_number(missing):
        missing = cells.rough_number(missing)
    if missing is None or isinstance(missing, str):
        return missing
    pair = list(missing) if np.iterable(missing) else [missing] * 2
    if len(pair) != 2 or any(isinstance(v, bool) or not isinstance(v, Real) for v in pair):
        raise InputError(f"missing must be a number, a position (x, y) or a word, not {missing!r}")
    return float(pair[0]), float(pair[1])


def _pick(path: Path, names: list[str], objects: Objects, select: str | int | None) -> str:
    """The object that `select` stands for. `names` are those that are offered unasked."""
    if not names:
        raise InputError(f"{path} holds no tracked object")
    if select is None and len(names) > 1:
        advice = f"Pick one with select=: {cells.listing(names)}."
        raise InputError(f"{path} holds {len(names):,} objects. {advice}")
    matches = names if select is None else _matches(names, select) or _matches([*objects], select)
    if len(matches) == 1:
        return matches[0]
    if list(objects) == [""]:
        raise InputError(f"{path} holds one object, with no name. Leave select= out.")
    raise InputError(
        f"select={select!r} fits {len(matches) or 'none'} of the objects in {path}. "
        f"Pick one of {cells.listing(matches or list(filter(None, objects)))}."
    )


def _matches(names: list[str], select: str | int) -> list[str]:
    """The names that are `select`, or else those that have all its parts."""
    if str(select) in names:
        return [str(select)]
    whole, parts = _folded(str(select)), set(map(_folded, str(select).split("/")))
    matches = [name for name in names if _folded(name) == whole]
    return matches or [name for name in names if parts <= set(map(_folded, name.split("/")))]


def _folded(name: str) -> str:
    """`Cam_1` is `cam1`, but `1/2` is not `12`, nor is `-1` the same as `1`."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return " ".join(re.findall(r"^-|\d+|[^\W\d_]+", re.sub(r"(?<=\D)[\W_]+", "", name))) or name
