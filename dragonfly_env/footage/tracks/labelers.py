"""Hand-made labels that are no table: CVAT's XML, Anti-UAV's JSON and MATLAB's objects."""

import hashlib
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np

from dragonfly_env.footage.tracks.cells import MAX_NUMBER, listing
from dragonfly_env.footage.tracks.file import EXPORT, FILTERS_LOCK, MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, object_name
from dragonfly_env.utils.cache import disk_cache
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

_SHAPES = ("box", "points", "polygon", "polyline", "ellipse", "mask", "cuboid")
# Part of the disk cache's key. Raise it with any change to what `_parse_matlab` returns.
_PARSER_VERSION = 2
_MOST_BOXES_A_FRAME = 1000
# A box may continue an object that was last seen this many frames ago, this many box sides away.
_MEMORY, _REACH = 15, 2

Video = tuple[str, tuple[float, float], int]
"""A video's name, its size, and the number that CVAT's project gives its first frame."""
Frames = list[list[list[float]]]
"""For each frame, the boxes of one label."""


def read_cvat(file: TrackFile) -> Objects:
    """CVAT for video 1.1: a `<track>` of shapes for each object of a job, task or project."""
    text = "".join(file.lines).lstrip()
    file.check_limit(text.count("<") - text.count("</"), MAX_ROWS, "elements")
    found: dict[tuple[str, Video], list[tuple[float, ...]]] = {}
    with reading(file.path, "CVAT's XML"):
        if "<!DOCTYPE" in text:
            raise ValueError("it declares a document type, whose entities could expand endlessly")
        root = fromstring(text)
        tasks = root.findall("meta//task")
        videos = _cvat_videos(tasks if len(tasks) > 1 else [root])  # One video needs no id or name.
        for track in root.findall("track"):
            owner = object_name(track.get("id", ""), track.get("label", ""))
            for part, frame, shape in _cvat_shapes(track):
                try:
                    video = videos[track.attrib["task_id"] if len(tasks) > 1 else ""]
                    name = object_name(owner, part, video[0])
                    found.setdefault((name, video), []).append((int(frame), *_bounds(shape)))
                except (KeyError, ValueError) as error:
                    place = f"the <{shape.tag}> of track {owner!r} at frame {frame!r}"
                    raise ValueError(f"{place} has a missing or bad value: {error}") from error
        tracks = {key: np.array(rows, float) for key, rows in found.items()}
    if not tracks:
        raise InputError(
            f"{file.path} is XML with no <track> of shapes. From CVAT, export 'CVAT for video "
            "1.1'. From another tool, export CSV."
        )
    return {name: partial(_cvat_track, rows, *video) for (name, video), rows in tracks.items()}


def _cvat_shapes(track: Element) -> Iterator[tuple[str, str, Element]]:
    """Each shape, after the point of a skeleton that it stands for, if any, and its frame."""
    for child in track:
        if child.tag in _SHAPES:
            yield "", child.get("frame", ""), child
        # A skeleton's points lie in a <skeleton> for each frame, or in tracks of their own.
        for shape in (own for own in child if own.tag in _SHAPES):
            part = (shape if child.tag == "skeleton" else child).get("label", "")
            yield part, shape.get("frame", child.get("frame", "")), shape


def _bounds(shape: Element) -> Sequence[float]:
    """The shape's left, top, right and bottom."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.get("outside") == "1":
        return [np.nan] * 4
    if shape.tag == "box":
        return numbers("xtl", "ytl", "xbr", "ybr")
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        return x - rx, y - ry, x + rx, y + ry
    if shape.tag == "cuboid":
        corners = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]
        values = numbers(*(axis + corner for corner in corners for axis in "xy"))
    else:
        values = [float(value) for value in re.split("[,;]", shape.attrib["points"])]
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def _cvat_videos(tasks: list[Element]) -> dict[str, Video]:
    """Each task's video, by its id. A project numbers frames on through each subset's tasks."""
    videos, lengths = {}, Counter[str]()
    for task in tasks:
        task_id, name, subset = (task.findtext(tag, "").strip() for tag in ("id", "name", "subset"))
        width, height = (task.findtext(f".//original_size/{s}", "0") for s in ("width", "height"))
        videos[task_id] = name, (float(width), float(height)), lengths[subset]
        step = re.search(r"step\s*=\s*(\d+)", task.findtext("frame_filter", ""))
        lengths[subset] += int(task.findtext("start_frame") or 0)
        lengths[subset] += int(task.findtext("size") or 0) * (int(step[1]) if step else 1)
    return videos


def _cvat_track(rows: np.ndarray, video: str, size: tuple[float, float], first_frame: int) -> Track:
    frames = rows[:, 0].clip(-MAX_NUMBER, MAX_NUMBER).astype(np.int64)
    near, far = rows[:, 1:3], rows[:, 3:]
    # Boxes that were rescaled after export outgrow the stated size, which then says nothing.
    is_size_true = all(0 < side < MAX_NUMBER for side in size) and not (far > np.add(size, 1)).any()
    sizes = np.where(far > near, far - near, np.nan)
    track = Track((near + far) / 2, frames, sizes=sizes, resolution=size if is_size_true else None)
    if 0 < first_frame <= frames.min():
        reason = f"the project numbers the frames of {video!r} from {first_frame}"
        track = replace(track, default_offset=(-first_frame, reason))
    return track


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
        track = Track.of_boxes(
            np.array([_uav_box(*numbered) for numbered in enumerate(boxes)], float)
        )
        if exists is not None and (len(exists) != len(boxes) or not set(exists) <= {0, 1}):
            raise ValueError(f"'exist' must hold a 0 or a 1 for each of the {len(boxes)} boxes")
    return {"": lambda: track if exists is None else track.without(np.array(exists) == 0)}


def _uav_box(frame: int, box: Any) -> list[float | None]:
    if box in (None, [], [0]):
        return [None] * 4
    if np.shape(box) != (4,) or not all(isinstance(value, float | None) for value in box):
        raise ValueError(f"the box of frame {frame} is {str(box)[:80]}, not [x, y, w, h] or []")
    return box


def read_matlab(file: TrackFile) -> Objects:
    """Video Labeler's `groundTruth`, where each frame lists each label's `x, y, w, h` boxes."""
    # Parsing is slow, so its result is kept in the disk cache.
    key = f"matlab-{_PARSER_VERSION}-{hashlib.sha256(file.path.read_bytes()).hexdigest()}"
    stored = disk_cache.fetch(key, lambda: json.dumps(_parse_matlab(file)).encode())
    objects: Objects = {}
    for label, frames in json.loads(stored.item()).items():
        linked = _link(frames)
        for number, rows in enumerate(linked, start=1):
            name = object_name(label, str(number) if len(linked) > 1 else "")
            objects[name] = partial(_linked_track, rows, len(frames), is_linked=len(linked) > 1)
    if not objects:
        raise InputError(f"{file.path} has no rectangle labels, and no other kind can be read")
    return objects


def _parse_matlab(file: TrackFile) -> dict[str, Frames]:
    try:
        from matio import load_from_mat
    except ImportError as error:
        raise InputError(
            f"{file.path} is a MATLAB file, which needs an extra and Python 3.11 or later: "
            "pip install 'dragonfly-env[matlab]'."
        ) from error

    # mat-io warns about every variable that it can't convert, and only one of them matters here.
    with reading(file.path, "a MATLAB file"), FILTERS_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        table = _label_data(load_from_mat(str(file.path)))
        names = table.dtype.names or () if isinstance(table, np.ndarray) else table.columns
        labels = {name: list(map(_matlab_boxes, np.ravel(table[name]))) for name in names}
    counts = [len(boxes) for frames in labels.values() for boxes in frames]
    file.check_limit(sum(counts), MAX_ROWS, "boxes")
    file.check_limit(max(counts, default=0), _MOST_BOXES_A_FRAME, "boxes of one label in a frame")
    return {name: frames for name, frames in labels.items() if any(frames)}


def _label_data(variables: dict[str, Any]) -> Any:
    """The `LabelData` of the file's one `groundTruth`: a struct array or a pandas table."""
    names = [n for n, own in variables.items() if getattr(own, "classname", "") == "groundTruth"]
    if len(names) != 1 or isinstance(variables[names[0]], np.ndarray):
        raise ValueError(
            "it must hold one groundTruth object, as Video Labeler's Export Labels saves it, and "
            f"its variables are: {', '.join(variables) or 'none'}. Save other data with writetable."
        )
    properties = variables[names[0]].properties
    # A class that defines how it is saved has its fields in one struct, which mat-io names `any`.
    return (properties["any"][0, 0] if "any" in properties else properties)["LabelData"]


def _matlab_boxes(cell: Any) -> list[list[float]]:
    """The rectangles in one frame's cell. A label with attributes wraps each in a struct."""
    cell = np.asarray(cell)
    if "Position" in (cell.dtype.names or ()):
        return [box for position in cell["Position"].ravel() for box in _matlab_boxes(position)]
    if cell.dtype.kind not in "iuf" or cell.ndim != 2 or cell.shape[1] != 4:
        return []
    boxes = cell.astype(float)
    if (np.abs(boxes) > MAX_NUMBER).any():
        raise ValueError("a box has a number that is too large")
    return boxes[~np.isnan(boxes).any(axis=1) & (boxes[:, 2:] > 0).all(axis=1)].tolist()


def _link(frames: Frames) -> list[dict[int, list[float]]]:
    """Link one label's boxes by distance into objects, each of which maps a frame to its box."""
    if max(map(len, frames)) == 1:
        return [{frame: boxes[0] for frame, boxes in enumerate(frames) if boxes}]
    from scipy.optimize import linear_sum_assignment

    objects: list[dict[int, list[float]]] = []
    last_seen: dict[int, int] = {}
    for frame, boxes in enumerate(frames):
        last_seen = {index: seen for index, seen in last_seen.items() if frame - seen <= _MEMORY}
        just_seen = [index for index, seen in last_seen.items() if seen == frame - 1]
        # While the count stays the same, so do the objects, however fast they move.
        is_steady = len(just_seen) == len(boxes)
        candidates = just_seen if is_steady else list(last_seen)
        old = np.reshape([objects[index][last_seen[index]] for index in candidates], (-1, 1, 4))
        new = np.reshape(boxes, (1, -1, 4))
        shifts = new[..., :2] + new[..., 2:] / 2 - old[..., :2] - old[..., 2:] / 2
        distances = np.sqrt((shifts**2).sum(axis=-1))
        is_near = is_steady | (distances <= _REACH * np.maximum(old, new)[..., 2:].max(axis=-1))
        # Every pair that is too far apart costs the same, so that it can't displace a near one.
        costs = np.where(is_near, distances, distances.sum() + 1)
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        owners = {column: candidates[row] for row, column in pairs if is_near[row, column]}
        for column, box in enumerate(boxes):
            owner = owners.get(column, len(objects))
            if owner == len(objects):
                objects.append({})
            objects[owner][frame], last_seen[owner] = box, frame
    return objects


def _linked_track(rows: dict[int, list[float]], count: int, *, is_linked: bool) -> Track:
    boxes = np.full((count, 4), np.nan)
    boxes[list(rows)] = list(rows.values())
    note = "The label has several boxes in some frames. They were linked into objects by distance."
    return Track.of_boxes(boxes, notes=(note,) if is_linked else ())
