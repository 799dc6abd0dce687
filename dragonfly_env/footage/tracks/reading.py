"""From a path to one object's track: find the format, read it, and select."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dragonfly_env.errors import InputError, one_of
from dragonfly_env.footage.files import existing_path
from dragonfly_env.footage.tracks._absence import check_marker, without_markers
from dragonfly_env.footage.tracks._advice import advise, spell
from dragonfly_env.footage.tracks._layout import read_objects
from dragonfly_env.footage.tracks._plausibility import look_like_yolo
from dragonfly_env.footage.tracks._roles import Roles, check_roles, layout_from
from dragonfly_env.footage.tracks._selection import listing, main_names, pick
from dragonfly_env.footage.tracks.cells import plain_name
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format, all_formats, bare, named
from dragonfly_env.footage.tracks.record import Objects, Track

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
    roles, marker = None if columns is None else check_roles(columns), check_marker(missing)
    file = TrackFile(existing_path("track", path), missing=marker)
    if roles:
        reader, objects = named.FORMAT, _read_columns(file, roles, format)
    else:
        reader = _recognize(file) if format is None else _named(format)
        objects = reader.read(file)
    selected = pick(file.path, objects, select)
    track = without_markers(objects[selected](), marker)
    track = replace(track, notes=(*file.notes, *track.notes))
    if format is None and reader.evidence >= Evidence.ROW_PATTERN:
        advice = f"If they are right, give format={reader.names[0]!r}. {advise(file.table)}"
        track = replace(track, is_guess=True, advice=advice)
    names = dict.fromkeys([*main_names(objects), selected])
    return Reading(file.path, reader.title, tuple(names), selected, track)


def _named(name: str) -> Format:
    formats = {alias: format for format in all_formats() for alias in format.names}
    plain = plain_name(str(name))
    return formats[one_of("format", plain if plain in formats else name, formats)]


def _read_columns(file: TrackFile, roles: Roles, format: str | None) -> Objects:
    if format is not None and _named(format) not in (named.FORMAT, bare.FORMAT):
        raise InputError(f"give either format={format!r} or columns=, not both")
    for other in all_formats():
        if other.evidence == Evidence.SIGNATURE and other.recognizes(file):
            raise InputError(f"{file.path} is not a table. Leave columns= out.")
    if file.signature.startswith(b"\x89HDF"):
        raise InputError(f"{file.path} is HDF5, and not a table. Leave columns= out.")
    return read_objects(file, layout_from(file.table, roles))


def _recognize(file: TrackFile) -> Format:
    for format in all_formats():
        if format.recognizes(file):
            return format
    table, span = file.table, file.table.bare_columns
    if span and look_like_yolo(table.bare_sample):
        roles = dict(zip(("cx", "cy", "w", "h"), span[1:], strict=False))
        if len(span) == 6 and not (table.bare_sample[:, 5] % 1).any():
            roles["id"] = span[5]
        raise InputError(
            f"{file.path} looks like YOLO labels: a class, then a box's center and size as shares "
            f"of the frame, with no frame number. Its first row is "
            f"{' '.join(table.bare_rows[0].filled)[:200]!r}. If each row is the next frame, give "
            f"the video's width and height as scale=(width, height), and {spell(roles)}"
        )
    found = (
        f"rows of {len(span)} numbers, which fit no known format" if span else "no rows of numbers"
    )
    raise InputError(f"{file.path} has {found}. {advise(table)}")
