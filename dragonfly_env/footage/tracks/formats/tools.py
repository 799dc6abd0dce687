"""The tables of DLTdv and Argus, ImageJ, SLEAP and TrackMate, each known by its header."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.cells import PIXEL_UNITS, foreign_unit, is_missing, truths
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.headings import Headings, is_true_if_seen
from dragonfly_env.footage.tracks.track import Objects, Track, group_rows, object_name
from dragonfly_env.utils.errors import InputError

_COLUMN = re.compile(r"(.+)cam(\d{1,9})([xyuv])")
_NUMBERED_POINT = re.compile(r"pt\d+")
_AFTER_POINT = re.compile(r"[\W_]*cam[\W_]*\d+[\W_]*[xu]\b.*", re.IGNORECASE)
_WHICH_WAY = (
    "doesn't say which way y grows. Give y_axis='up' (as in Argus and DLTdv 5 to 7) or "
    "y_axis='down', and check the result with `dragonfly-track inspect`."
)
# Programs mangle the degree sign of `Track n°` in many ways.
_IMAGEJ = (r"trackn.{0,3}", r"slicen.{0,3}", "x", "y")
_SLEAP = ("track", "frameidx", "instancescore")
_TRACKMATE = ("trackid", "frame", "positionx", "positiony")
_NO_UNIT = (
    "has no row of units, and TrackMate writes positions in the image's calibrated unit, such as "
    "microns. Give scale=, the number of pixels in one unit, or scale=1 if they are pixels."
)


def is_dltdv(file: TrackFile) -> bool:
    header = file.table.header(_is_dltdv_header)
    # Anyone may write `head_cam1_x`, and mean the usual y. These marks are the tools' own.
    marks = r"pt[\W_]*\d|cam_\d+_x|\d[\W_]*u\W*(,|$)"
    is_xypts = "xypts" in file.path.name.casefold()
    return bool(header and (is_xypts or re.search(marks, ",".join(header.cells), re.IGNORECASE)))


def read_dltdv(file: TrackFile) -> Objects:
    """A row for each frame, with `pt1_cam1_X`, `head_cam1_U` or Argus's `Track 1_cam_1_x`."""
    header = file.table.required_header(_is_dltdv_header, "pt1_cam1_X or pt1_cam1_U")
    places = {name: place for place, name in enumerate(header.names)}

    def track(pair: list[int], camera: int, axis: str) -> Track:
        columns = file.table.below(header, pair, keep_blank=True)
        rows = Track(columns.numbers(*pair), is_blank=columns.is_blank)
        rows = _with_offset(rows, file.path, camera)
        # V grows downward. Y grows upward in Argus and DLTdv 5 to 7, but converters differ.
        return rows if axis == "u" else rows.asking(_WHICH_WAY, "y_axis")

    objects: Objects = {}
    for match in filter(None, map(_COLUMN.fullmatch, places)):
        point, camera, axis = match.groups()
        second = f"{point}cam{camera}{'v' if axis == 'u' else 'y'}"
        if axis in "xu" and second in places:
            pair = [places[match[0]], places[second]]
            if not _NUMBERED_POINT.fullmatch(point):
                point = _AFTER_POINT.sub("", header.cells[pair[0]].strip())
            objects[object_name(point, f"cam{camera}")] = partial(track, pair, int(camera), axis)
    return objects


def _is_dltdv_header(names: list[str]) -> bool:
    points = [match[1] for match in map(_COLUMN.fullmatch, names) if match]
    # With frame numbers or other positions, it is someone's own table.
    others = [name for name in names if not _COLUMN.fullmatch(name)]
    is_own = any("frame" in name or name == "x" for name in others)
    return any(map(_NUMBERED_POINT.fullmatch, points)) or (len(points) > 1 and not is_own)


def _with_offset(track: Track, path: Path, camera: int) -> Track:
    """Row i belongs to the camera's frame i + offset, which a file beside the track gives."""
    prefix, marker, _ = path.name.rpartition("xypts")
    beside = path.with_name(f"{prefix}offsets.csv")
    if not marker or not beside.is_file():
        return track
    wanted = {f"cam{camera}offset", f"camera{camera}"}
    try:
        table = TrackFile(beside).table
        if (header := table.header(wanted.intersection)) is None:
            raise InputError(f"{beside} has no column cam{camera}_offset")
        place = next(place for place, name in enumerate(header.names) if name in wanted)
        offsets = table.below(header, [place]).numbers(place)
        # The tools write 0 or NaN for the frames that were never shown.
        if not len(values := np.unique(offsets[np.abs(offsets) > 0])):
            return track
        if len(values) > 1 or abs(values[0] - round(values[0])) > 0.25:
            raise InputError(f"{beside} gives from {values[0]:g} to {values[-1]:g} frames")
    except InputError as error:
        advice = "Give frame_offset=, the video frame on which the first row falls."
        return track.asking(f"has no clear offset ({error}). {advice}", "frame_offset")
    reason = f"{beside.name} gives it for camera {camera}"
    return replace(track, default_offset=(round(values[0]), reason))


def is_imagej(file: TrackFile) -> bool:
    return bool(file.table.header(partial(_places, _IMAGEJ)))


def read_imagej(file: TrackFile) -> Objects:
    """Manual Tracking's `Track n°, Slice n°, X, Y, …`, in pixels, with slices from 1."""
    header = file.table.required_header(partial(_places, _IMAGEJ), "Track n°, Slice n°, X and Y")
    owner, frame, x, y = places = _places(_IMAGEJ, header.names)
    columns = file.table.below(header, places)
    return Track(columns.numbers(x, y), columns.frames(frame, first=1)).split(columns.ids(owner))


def is_sleap(file: TrackFile) -> bool:
    return bool(file.table.header(partial(_places, _SLEAP)))


def read_sleap(file: TrackFile) -> Objects:
    """The analysis CSV: `track, frame_idx`, and each node's `.x`, `.y` and `.score`."""
    table = file.table
    header = table.required_header(partial(_places, _SLEAP), "track, frame_idx and instance.score")
    owner, frame, score = _places(_SLEAP, header.names)
    nodes: dict[str, dict[str, int]] = {}
    for place, cell in enumerate(header.cells):
        node, _, field = cell.strip().rpartition(".")
        nodes.setdefault(node, {})[field.casefold()] = place
    nodes = {node: fields for node, fields in nodes.items() if {"x", "y"} <= set(fields)}

    def track(fields: dict[str, int], rows: list[int]) -> Track:
        columns = table.below(header, [frame, score, *fields.values()])
        points = columns.numbers(fields["x"], fields["y"])
        scores = columns.numbers(fields["score"])[:, 0] if "score" in fields else None
        found = Track(points, frames := columns.frames(frame), confidence=scores)
        if "visible" in fields:
            flags = truths(columns.cells[fields["visible"]])
            found = found.without_flagged(flags, "visible", true_if_seen=True)
        is_replaced = _is_corrected(frames[rows], np.isnan(columns.numbers(score)[rows, 0]))
        if is_replaced.any():
            found = found.noting(f"Predictions that a user's row replaces: {is_replaced.sum()}.")
        return found.take(np.array(rows)[~is_replaced])

    animals = group_rows(table.below(header, [owner]).text(owner))
    file.check_limit(len(animals) * len(nodes), MAX_ROWS, "objects")
    return {
        object_name(animal, node): partial(track, fields, rows)
        for animal, rows in animals.items()
        for node, fields in nodes.items()
    }


def _is_corrected(frames: np.ndarray, is_by_user: np.ndarray) -> np.ndarray:
    """Which rows are predictions that a user corrected. A user's row has no score."""
    # Several predictions in one frame are several animals, and the user's row replaces only one.
    predicted, counts = np.unique(frames[~is_by_user], return_counts=True)
    return ~is_by_user & np.isin(frames, np.intersect1d(predicted[counts == 1], frames[is_by_user]))


def is_trackmate(file: TrackFile) -> bool:
    return bool(file.table.header(partial(_places, _TRACKMATE)))


def read_trackmate(file: TrackFile) -> Objects:
    """The table of spots, in the image's calibrated units, with frames from 0."""
    wanted = "TRACK_ID, FRAME, POSITION_X and POSITION_Y"
    header = file.table.required_header(partial(_places, _TRACKMATE), wanted)
    owner, frame, x, y = _places(_TRACKMATE, header.names)
    radius = _places(("radius",), header.names)
    flags = Headings(header.cells).position_at([x, y]).visibility
    columns = file.table.below(header, [owner, frame, x, y, *radius, *flags])
    sizes = 2 * columns.numbers(*radius, *radius) if radius else None
    track = Track(columns.numbers(x, y), columns.frames(frame), sizes)
    for place in flags:
        name, values = header.cells[place].strip(), truths(columns.cells[place])
        track = track.without_flagged(values, name, true_if_seen=is_true_if_seen(name))
    titles = " ".join(file.table.titles(header, x))
    # Other programs write these four names too, but not in TrackMate's capitals or with its others.
    is_trackmates = "POSITION_X" in titles or {"quality", "positiont"} & set(header.names)
    # Its row of units has "( )" for an image that has no calibration.
    if is_trackmates and not any(unit in titles.casefold() for unit in ("(", *PIXEL_UNITS)):
        track = track.asking(_NO_UNIT, "scale")
    track, ids = track.in_unit(foreign_unit(titles)), columns.ids(owner)
    if unlinked := sum(map(is_missing, ids)):
        track = track.noting(f"Spots that belong to no track were left out: {unlinked}.")
    return {name: get for name, get in track.split(ids).items() if not is_missing(name)}


def _places(patterns: tuple[str, ...], names: list[str]) -> list[int]:
    """The first column that fits each pattern, or none unless all are there."""
    found = [[i for i, name in enumerate(names) if re.fullmatch(p, name)] for p in patterns]
    return [places[0] for places in found] if all(found) else []
