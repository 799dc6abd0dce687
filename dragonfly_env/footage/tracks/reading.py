"""From a path to one object's track: find the format, read it, and select."""

import os
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

from dragonfly_env.errors import InputError, one_of
from dragonfly_env.footage.files import existing_path
from dragonfly_env.footage.tracks.cells import plain_name
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Format, all_formats
from dragonfly_env.footage.tracks.record import Track

_MOST_LISTED = 60


@dataclass(frozen=True)
class Reading:
    """What a track file holds, and the `track` of the `selected` one of its `objects`."""

    path: Path
    format: str
    objects: tuple[str, ...]
    selected: str
    track: Track


def read_track(
    path: str | os.PathLike[str], *, format: str | None = None, select: str | int | None = None
) -> Reading:
    """Read one object from a track file, with no regard to any video."""
    file = TrackFile(existing_path("track", path))
    reader = _recognize(file) if format is None else _named(format)
    objects = reader.read(file)
    selected = _select(file.path, list(objects), select)
    track = objects[selected]()
    track = replace(track, notes=(*file.notes, *track.notes))
    return Reading(file.path, reader.title, tuple(objects), selected, track)


def listing(names: list[str] | tuple[str, ...]) -> str:
    """Names for a message, and only the first of very many."""
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(repr(name[:80]) for name in names[:_MOST_LISTED]) + more


def _named(name: str) -> Format:
    formats = {alias: format for format in all_formats() for alias in format.names}
    plain = plain_name(str(name))
    return formats[one_of("format", plain if plain in formats else name, formats)]


def _recognize(file: TrackFile) -> Format:
    for format in all_formats():
        if format.recognizes(file):
            return format
    width = len(file.table.bare_columns)
    found = f"rows of {width} numbers, which fit no known format" if width else "no rows of numbers"
    raise InputError(
        f"{file.path} has {found}. Give it a header that names its columns (frame, x, y, and w, h "
        f"for boxes), or give format=: {', '.join(format.names[0] for format in all_formats())}."
    )


def _select(path: Path, names: list[str], select: str | int | None) -> str:
    if not names:
        raise InputError(f"{path} holds no tracked object")
    if select is None:
        if len(names) > 1:
            raise InputError(
                f"{path} holds {len(names):,} objects. Pick one with select=: {listing(names)}."
            )
        return names[0]
    if str(select) in names:
        return str(select)
    wanted = _folded(str(select))
    matches = [name for name in names if _folded(name) == wanted] or [
        name for name in names if wanted in map(_folded, name.split("/"))
    ]
    if len(matches) == 1:
        return matches[0]
    if names == [""]:
        raise InputError(f"{path} holds one object, with no name. Leave select= out.")
    raise InputError(
        f"select={select!r} fits {len(matches) or 'none'} of the objects in {path}. "
        f"Pick one of {listing(matches or names)}."
    )


def _folded(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s/_:]+|(?<=\w)[-.](?=\w)", " ", name).strip()
