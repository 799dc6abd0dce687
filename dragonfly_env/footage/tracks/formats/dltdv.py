"""The xypts file of DLTdv and Argus: a row for each frame, and two columns for a point's view.

DLTdv names them `pt1_cam1_X, pt1_cam1_Y` or `head_cam1_U, head_cam1_V`, and Argus names them
`Track 1_cam_1_x, Track 1_cam_1_y`. The offsets file beside it says how each camera's frames are
shifted from the rows.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track, object_name
from dragonfly_env.utils.errors import InputError

_COLUMN = re.compile(r"(.+)cam(\d{1,9})([xyuv])")
_NUMBERED_POINT = re.compile(r"pt\d+")
_AFTER_POINT = re.compile(r"[\W_]*cam[\W_]*\d+[\W_]*[xu]\b.*", re.IGNORECASE)


def _is_header(names: list[str]) -> bool:
    points = [match[1] for match in map(_COLUMN.fullmatch, names) if match]
    # With frame numbers or other positions, it is someone's own table.
    others = [name for name in names if not _COLUMN.fullmatch(name)]
    is_own = any("frame" in name or name == "x" for name in others)
    return any(map(_NUMBERED_POINT.fullmatch, points)) or (len(points) > 1 and not is_own)


def recognizes(file: TrackFile) -> bool:
    header = file.table.header(_is_header)
    # Anyone may write `head_cam1_x`, and mean the usual y. These marks are the tools' own.
    marks = r"pt[\W_]*\d|cam_\d+_x|\d[\W_]*u\W*(,|$)"
    is_xypts = "xypts" in file.path.name.casefold()
    return bool(header and (is_xypts or re.search(marks, ",".join(header.cells), re.IGNORECASE)))


def read(file: TrackFile) -> Objects:
    header = file.table.required_header(_is_header, "pt1_cam1_X or pt1_cam1_U")
    places = {name: place for place, name in enumerate(header.names)}

    def track(pair: list[int], camera: int, y_axis: str | None) -> Track:
        columns = file.table.below(header, pair, keep_blank=True)
        rows = Track(columns.numbers(*pair), is_blank=columns.is_blank, y_axis=y_axis)
        return _with_offset(rows, file.path, camera)

    objects: Objects = {}
    for match in filter(None, map(_COLUMN.fullmatch, places)):
        point, camera, axis = match.groups()
        # V grows downward. Y grows upward in Argus and DLTdv 5 to 7, but converters differ.
        second, y_axis = ("v", "down") if axis == "u" else ("y", None)
        if axis in "xu" and f"{point}cam{camera}{second}" in places:
            pair = [places[match[0]], places[f"{point}cam{camera}{second}"]]
            if not _NUMBERED_POINT.fullmatch(point):
                point = _AFTER_POINT.sub("", header.cells[pair[0]].strip())
            objects[object_name(point, f"cam{camera}")] = partial(track, pair, int(camera), y_axis)
    return objects


def _with_offset(track: Track, path: Path, camera: int) -> Track:
    """Row i belongs to the camera's frame i + offset."""
    prefix, marker, _ = path.name.rpartition("xypts")
    beside = path.with_name(f"{prefix}offsets.csv")
    if not marker or not beside.is_file():
        return track
    advice = "Give frame_offset=, the video frame on which the first row falls."
    try:
        offsets = _offsets(beside, camera)
    except InputError as error:
        doubt = f"The cameras' offsets were not applied ({error}). {advice}"
        return track.doubting(doubt, unless="frame_offset")
    # The tools write 0 or NaN for the frames that were never shown.
    values, counts = np.unique(offsets[np.abs(offsets) > 0], return_counts=True)
    if not len(values):
        return track
    offset = round(float(values[counts.argmax()]))
    if len(values) > 1 or abs(values[0] - offset) > 0.25:
        doubt = (
            f"{beside} gives camera {camera} offsets from {values[0]:g} to {values[-1]:g} frames, "
            f"and {offset} was used for every row. {advice}"
        )
        track = track.doubting(doubt, unless="frame_offset")
    return replace(track, default_offset=(offset, f"{beside.name} gives it for camera {camera}"))


def _offsets(path: Path, camera: int) -> np.ndarray:
    table, wanted = TrackFile(path).table, {f"cam{camera}offset", f"camera{camera}"}
    header = table.header(lambda names: not wanted.isdisjoint(names))
    if header is None:
        raise InputError(f"{path} has no column cam{camera}_offset")
    place = next(place for place, name in enumerate(header.names) if name in wanted)
    return table.below(header, [place]).numbers(place)[:, 0]


FORMAT = Format("DLTdv", ("dltdv", "argus"), Evidence.TOOL_HEADER, recognizes, read)
