"""From a path to one object's track: find the format, read it, and select."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from dragonfly_env.footage.tracks.absence import check_marker, without_markers
from dragonfly_env.footage.tracks.cells import plain_name
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format, all_formats, bare, named
from dragonfly_env.footage.tracks.layout import read_objects
from dragonfly_env.footage.tracks.record import Objects, Track
from dragonfly_env.footage.tracks.roles import Roles, check_roles, layout_from
from dragonfly_env.footage.tracks.selection import listing, main_names, pick
from dragonfly_env.utils.errors import InputError, one_of
from dragonfly_env.utils.files import ending_with, existing_path

__all__ = ["Reading", "listing", "read_track"]


@dataclass(frozen=True)
class Reading:
    """What a track file holds: the names of its `objects`, and the `selected` one's `track`."""

    path: Path
    format: str
    objects: tuple[str, ...]
    selected: str
    track: Track


def read_track(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    select: str | int | None = None,
    columns: Mapping[str, str | int | None] | str | None = None,
    missing: float | tuple[float, float] | str | None = None,
) -> Reading:
    """Read one object from a track file, without a video. `load_task` explains the options."""
    with _opened(path, format, columns, missing) as (file, reader, objects, caution):
        selected = pick(file.path, objects, select)
        track = without_markers(objects[selected](), check_marker(missing))
    track = replace(track, notes=(*file.notes, *track.notes))
    if caution:
        track = replace(track, is_guess=True, advice=caution)
    names = dict.fromkeys([*main_names(objects), selected])
    return Reading(file.path, reader.title, tuple(names), selected, track)


@contextmanager
def _opened(
    path: str | os.PathLike[str], format: str | None, columns: object, missing: object
) -> Iterator[tuple[TrackFile, Format, Objects, str]]:
    """A file, its format and its objects. If the format is a guess, a caution ends each refusal."""
    roles = None if columns is None else check_roles(columns)
    file = TrackFile(existing_path("track", path), missing=check_marker(missing))
    reader = named.FORMAT if roles else _recognize(file) if format is None else _named(format)
    caution = ""
    if not format and reader.evidence >= Evidence.ROW_PATTERN and not reader.is_official(file.path):
        caution = (
            f" But first check what the file holds: it has no header, and was read as "
            f"{reader.title} by its numbers alone.{file.table._advice()}"
        )
    with ending_with(caution):
        objects = _read_columns(file, roles, format) if roles else reader.read(file)
        yield file, reader, objects, caution


def _named(name: str) -> Format:
    formats = {alias: format for format in all_formats() for alias in format.names}
    plain = plain_name(str(name))
    return formats[one_of("format", plain if plain in formats else name, formats)]


def _read_columns(file: TrackFile, roles: Roles, format: str | None) -> Objects:
    if format is not None and _named(format) not in (named.FORMAT, bare.FORMAT):
        raise InputError(f"give either format={format!r} or columns=, not both")
    signed = [other for other in all_formats() if other.evidence == Evidence.SIGNATURE]
    if file.signature.startswith(b"\x89HDF") or any(other.recognizes(file) for other in signed):
        raise InputError(f"{file.path} is not a table. Leave columns= out.")
    return read_objects(file, layout_from(file.table, roles))


def _recognize(file: TrackFile) -> Format:
    found = next((format for format in all_formats() if format.recognizes(file)), None)
    if found is None:
        width = len(file.table.bare_columns)
        raise file.table._refusal(f"it has {f'rows of {width}' if width else 'no rows of'} numbers")
    if not found.is_official(file.path) and (doubt := found.doubt(file)):
        raise file.table._refusal(f"it has no header, and doesn't look like {found.title}: {doubt}")
    return found
