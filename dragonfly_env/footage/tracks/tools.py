"""The tables of DLTdv and Argus, ImageJ, SLEAP and TrackMate, and Anti-UAV's JSON."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import PIXEL_UNITS, foreign_unit, is_missing, listing
from dragonfly_env.footage.tracks.file import EXPORT, MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.headings import Headings, is_true_if_seen
from dragonfly_env.footage.tracks.track import Objects, Track, group_rows, object_name
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

_DLTDV_COLUMN = r"(.+)cam(\d{1,9})([xu])"
# Anyone may write `head_cam1_x`, and mean the usual y. These marks are the tools' own.
_DLTDV_MARKS = re.compile(r"(?i)pt[\W_]*\d|cam_\d+_x|\d[\W_]*u\W*(,|$)")
_AFTER_POINT = re.compile(r"(?i)[\W_]*cam[\W_]*\d+[\W_]*[xu]\b.*")
_WHICH_WAY = (
    "doesn't say which way y grows. Give y_axis='up' (as in Argus and DLTdv 5 to 7) or "
    "y_axis='down', and check the result with `dragonfly-track inspect`."
)
_NO_UNIT = (
    "has no row of units, and TrackMate writes positions in the image's calibrated unit, such as "
    "microns. Give scale=, the number of pixels in one unit, or scale=1 if they are pixels."
)


def read_dltdv(file: TrackFile) -> Objects | None:
    """A row for each frame, with `pt1_cam1_X`, `head_cam1_U` or Argus's `Track 1_cam_1_x`."""
    if not (found := file.table.header(_DLTDV_COLUMN)):
        return None
    header, places = found[0], {name: place for place, name in enumerate(found[0].names)}
    # With frame numbers or other positions, it is someone's own table.
    is_own = header.places("x|(?!.*cam).*frame.*") and not header.places(r"pt\d+cam\d+[xu]")
    is_marked = "xypts" in file.path.name.casefold() or _DLTDV_MARKS.search(",".join(header.cells))
    if is_own or not (is_marked or file.format):
        return None

    def track(pair: list[int], camera: int, axis: str) -> Track:
        columns = file.table.below(header, pair, keep_blank=True)
        rows = Track(columns.numbers(*pair), is_blank=columns.is_blank)
        rows = _with_offset(rows, file.path, camera)
        # V grows downward. Y grows upward in Argus and DLTdv 5 to 7, but converters differ.
        return rows if axis == "u" else rows.asking(_WHICH_WAY, "y_axis")

    objects: Objects = {}
    for match in filter(None, map(re.compile(_DLTDV_COLUMN).fullmatch, places)):
        point, camera, axis = match.groups()
        if (second := f"{point}cam{camera}{'v' if axis == 'u' else 'y'}") in places:
            pair = [places[match[0]], places[second]]
            point = _AFTER_POINT.sub("", header.cells[pair[0]].strip())
            objects[object_name(point, f"cam{camera}")] = partial(track, pair, int(camera), axis)
    return objects


def _with_offset(track: Track, path: Path, camera: int) -> Track:
    """Row i belongs to the camera's frame i + offset, which a file beside the track gives."""
    prefix, marker, _ = path.name.rpartition("xypts")
    beside = path.with_name(f"{prefix}offsets.csv")
    if not marker or not beside.is_file():
        return track
    try:
        table = TrackFile(beside).table
        if not (found := table.header(f"cam{camera}offset|camera{camera}")):
            raise InputError(f"{beside} has no column cam{camera}_offset")
        offsets = table.below(*found).numbers(*found[1])
        # The tools write 0 or NaN for the frames that were never shown.
        if not len(values := np.unique(offsets[np.abs(offsets) > 0])):
            return track
        if len(values) > 1 or abs(values[0] - round(values[0])) > 0.25 or abs(values[0]) > MAX_ROWS:
            raise InputError(f"{beside} gives from {values[0]:g} to {values[-1]:g} frames")
    except InputError as error:
        advice = "Give frame_offset=, the video frame on which the first row falls."
        return track.asking(f"has no clear offset ({error}). {advice}", "frame_offset")
    reason = f"{beside.name} gives it for camera {camera}"
    return replace(track, default_offset=(round(values[0]), reason))


def read_imagej(file: TrackFile) -> Objects | None:
    """Manual Tracking's `Track n°, Slice n°, X, Y, …`, in pixels, with slices from 1."""
    # Programs mangle the degree sign in many ways.
    if not (found := file.table.header("trackn.{0,3}", "slicen.{0,3}", "x", "y")):
        return None
    columns, (owner, frame, x, y) = file.table.below(*found), found[1]
    return Track(columns.numbers(x, y), columns.frames(frame, first=1)).split(columns.ids(owner))


def read_sleap(file: TrackFile) -> Objects | None:
    """The analysis CSV: `track, frame_idx`, and each node's `.x`, `.y` and `.score`."""
    if not (found := file.table.header("track", "frameidx", "instancescore")):
        return None
    header, (owner, frame, score) = found
    nodes: dict[str, dict[str, int]] = {}
    for place, cell in enumerate(header.cells):
        node, _, field = cell.strip().rpartition(".")
        nodes.setdefault(node, {})[field.casefold()] = place
    nodes = {node: fields for node, fields in nodes.items() if {"x", "y"} <= set(fields)}

    def track(fields: dict[str, int], rows: list[int]) -> Track:
        columns = file.table.below(header, [frame, score, *fields.values()])
        scores = columns.numbers(fields["score"])[:, 0] if "score" in fields else None
        frames = columns.frames(frame)
        own = Track(columns.numbers(fields["x"], fields["y"]), frames, confidence=scores)
        if "visible" in fields:
            own = own.without_flagged(
                columns.cells[fields["visible"]], "visible", true_if_seen=True
            )
        # A user's row has no score. It replaces its frame's prediction, unless there are several.
        frames, is_by_user = frames[rows], np.isnan(columns.numbers(score)[rows, 0])
        predicted, counts = np.unique(frames[~is_by_user], return_counts=True)
        corrected = np.intersect1d(predicted[counts == 1], frames[is_by_user])
        if len(corrected):
            own = own.noting(f"Predictions that a user's row replaces: {len(corrected)}.")
        return own.take(np.array(rows)[is_by_user | ~np.isin(frames, corrected)])

    animals = group_rows(file.table.below(header, [owner]).text(owner))
    file.check_limit(len(animals) * len(nodes), MAX_ROWS, "objects")
    return {object_name(a, n): partial(track, nodes[n], animals[a]) for a in animals for n in nodes}


def read_trackmate(file: TrackFile) -> Objects | None:
    """The table of spots, in the image's calibrated units, with frames from 0."""
    if not (found := file.table.header("trackid", "frame", "positionx", "positiony")):
        return None
    header, (owner, frame, x, y) = found
    radius, flags = header.places("radius")[:1], Headings(header.cells).position_at([]).visibility
    columns = file.table.below(header, [owner, frame, x, y, *radius, *flags])
    sizes = 2 * columns.numbers(*radius, *radius) if radius else None
    track = Track(columns.numbers(x, y), columns.frames(frame), sizes)
    for place in flags:
        name = header.cells[place].strip()
        track = track.without_flagged(
            columns.cells[place], name, true_if_seen=is_true_if_seen(name)
        )
    heading = " ".join(file.table.heading(header, x))
    # Other programs write these four names too, but not in TrackMate's capitals or with its others.
    is_trackmates = "POSITION_X" in heading or header.places("quality|positiont")
    # Its row of units has "( )" for an image that has no calibration.
    if is_trackmates and not any(unit in heading.casefold() for unit in ("(", *PIXEL_UNITS)):
        track = track.asking(_NO_UNIT, "scale")
    track, ids = track.in_unit(foreign_unit(heading)), columns.ids(owner)
    if unlinked := sum(map(is_missing, ids)):
        track = track.noting(f"Spots that belong to no track were left out: {unlinked}.")
    return {name: get for name, get in track.split(ids).items() if not is_missing(name)}


def read_antiuav(file: TrackFile) -> Objects:
    """`gt_rect`, with a box for each frame, and `exist`. Other JSON is refused."""
    text = "".join(file.lines)
    file.check_limit(len(text), MAX_BYTES // 8, "characters of JSON")
    with reading(file.path, "JSON, of which only Anti-UAV's is read"):
        content = json.loads(text, parse_int=float)
        keys = list(content) if isinstance(content, dict) else []
        if "gt_rect" not in keys:
            kind = f"the keys {listing(keys, 8)}" if keys else "no keys"
            raise ValueError(f"it has {kind}, and needs 'gt_rect' and 'exist'. {EXPORT}")
        boxes, exists = content["gt_rect"], content.get("exist")
        if not isinstance(boxes, list) or not boxes:
            raise ValueError("'gt_rect' must be a list with a box for each frame")
        file.check_limit(len(boxes), MAX_ROWS, "rows")
        track = Track.of_boxes(np.array([_box(*numbered) for numbered in enumerate(boxes)], float))
        if exists is not None and (len(exists) != len(boxes) or not set(exists) <= {0, 1}):
            raise ValueError(f"'exist' must hold a 0 or a 1 for each of the {len(boxes)} boxes")
    return {"": lambda: track if exists is None else track.without(np.array(exists) == 0)}


def _box(frame: int, box: Any) -> list[float | None]:
    if box in (None, [], [0]):
        return [None] * 4
    if np.shape(box) != (4,) or not all(isinstance(value, float | None) for value in box):
        raise ValueError(f"the box of frame {frame} is {str(box)[:80]}, not [x, y, w, h] or []")
    return box
