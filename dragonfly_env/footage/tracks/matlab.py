"""MATLAB's Video Labeler: a `groundTruth` object in a `.mat` file, read through mat-io.

Each frame lists the rectangles of each label as rows of `x, y, w, h`. The rows have no identity,
so where a label has several at once, they are linked from frame to frame by distance.
"""

import hashlib
import json
import warnings
from functools import partial
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import MAX_NUMBER
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, object_name
from dragonfly_env.utils.disk_cache import disk_cache
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

# Part of the disk cache's key. Raise it with any change to what `_parse` returns.
_PARSER_VERSION = 1
_MOST_BOXES_A_FRAME = 1000
# A box may continue an object that was last seen this many frames ago, this many box sides away.
_MEMORY, _REACH = 15, 2

Frames = list[list[list[float]]]
"""For each frame, the boxes of one label."""


def read(file: TrackFile) -> Objects:
    objects: Objects = {}
    for label, frames in _labels(file).items():
        linked = _link(frames)
        for number, rows in enumerate(linked, start=1):
            name = object_name(label, str(number) if len(linked) > 1 else "")
            objects[name] = partial(_track, rows, len(frames), is_linked=len(linked) > 1)
    if not objects:
        raise InputError(f"{file.path} has no rectangle labels, and no other kind can be read")
    return objects


def _labels(file: TrackFile) -> dict[str, Frames]:
    """Each label's boxes. Parsing is slow, so the result is kept in the disk cache."""
    with reading(file.path, "a track"):
        key = f"matlab-{_PARSER_VERSION}-{hashlib.sha256(file.path.read_bytes()).hexdigest()}"
    if (stored := disk_cache.get(key)) is not None:
        return json.loads(stored.tobytes())
    labels = _parse(file)
    disk_cache.put(key, np.frombuffer(json.dumps(labels).encode(), np.uint8))
    return labels


def _parse(file: TrackFile) -> dict[str, Frames]:
    try:
        from matio import load_from_mat
    except ImportError as error:
        raise InputError(
            f"{file.path} is a MATLAB file, which needs an extra and Python 3.11 or later: "
            "pip install 'dragonfly-env[matlab]'."
        ) from error

    # mat-io warns about every variable that it can't convert, and only one of them matters here.
    with reading(file.path, "a MATLAB file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        table = _label_data(load_from_mat(str(file.path)))
        if isinstance(table, np.ndarray):
            columns = {name: table[name].ravel() for name in table.dtype.names or ()}
        else:
            columns = dict(table.items())
        labels = {name: [_boxes(cell) for cell in cells] for name, cells in columns.items()}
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


def _boxes(cell: Any) -> list[list[float]]:
    """The rectangles in one frame's cell. A label with attributes wraps each in a struct."""
    cell = np.asarray(cell)
    if "Position" in (cell.dtype.names or ()):
        return [box for position in cell["Position"].ravel() for box in _boxes(position)]
    if cell.dtype.kind not in "iuf" or cell.ndim != 2 or cell.shape[1] != 4:
        return []
    boxes = cell.astype(float)
    if (np.abs(boxes) > MAX_NUMBER).any():
        raise ValueError("a box has a number that is too large")
    return boxes[~np.isnan(boxes).any(axis=1) & (boxes[:, 2:] > 0).all(axis=1)].tolist()


def _link(frames: Frames) -> list[dict[int, list[float]]]:
    """Group one label's boxes into objects, each of which maps a frame to its box."""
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


def _track(rows: dict[int, list[float]], count: int, *, is_linked: bool) -> Track:
    boxes = np.full((count, 4), np.nan)
    boxes[list(rows)] = list(rows.values())
    note = "The label has several boxes in some frames. They were linked into objects by distance."
    return Track.of_boxes(boxes, notes=(note,) if is_linked else ())
