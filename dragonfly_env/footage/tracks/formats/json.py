"""Anti-UAV's JSON: `gt_rect`, with a box for each frame, and `exist`. Other JSON is refused."""

import json
import math
import re
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import MAX_NUMBER
from dragonfly_env.footage.tracks.file import EXPORT, MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, listing
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

_START = re.compile(r'\{\s*["}]|\[\s*([\[{\]]|-?[\d.]+\s*,)')
# JSON under a comment, or pasted with its fence, is still refused as JSON.
_REMARK = re.compile(r"\A(```|//|/\*).*\n")


def recognizes(file: TrackFile) -> bool:
    beginning = _REMARK.sub("", file.beginning)
    # One line of JSON above a table is its title.
    first, _, rest = beginning.partition("\n")
    is_title = first.rstrip().endswith(("}", "]")) and re.match(r"\s*[^\s\[\]{},`]", rest)
    return bool(_START.match(beginning)) and not is_title


def read(file: TrackFile) -> Objects:
    text = "".join(file.lines).strip()
    file.check_limit(len(text), MAX_BYTES // 8, "characters of JSON")
    with reading(file.path, "JSON"):
        content, end = json.JSONDecoder().raw_decode(text)
    keys = list(content) if isinstance(content, dict) else []
    if "gt_rect" not in keys or end < len(text):
        kind = f"JSON with the keys {listing(keys[:8])}" if keys else "a JSON list"
        raise InputError(
            f"{file.path} is {'several JSON values' if end < len(text) else kind}. The only JSON "
            f"that is read is Anti-UAV's, with 'gt_rect' and 'exist'. {EXPORT}"
        )
    boxes, exists = content["gt_rect"], content.get("exist")
    if not isinstance(boxes, list) or not boxes:
        raise InputError(f"{file.path}: 'gt_rect' must be a list with a box for each frame")
    file.check_limit(len(boxes), MAX_ROWS, "rows")
    track = Track.of_boxes(np.array([_box(file, *numbered) for numbered in enumerate(boxes)]))
    if exists is not None:
        is_list = isinstance(exists, list) and len(exists) == len(boxes)
        if not is_list or any(flag not in (0, 1) for flag in exists):
            raise InputError(
                f"{file.path}: 'exist' must hold a 0 or a 1 for each of the {len(boxes)} boxes"
            )
        track = track.without(np.array(exists) == 0)
    return {"": lambda: track}


def _box(file: TrackFile, frame: int, box: Any) -> list[float]:
    if box in (None, [], [0]):
        return [math.nan] * 4
    if not isinstance(box, list) or len(box) != 4 or not all(map(_is_coordinate, box)):
        raise InputError(
            f"{file.path}: the box of frame {frame} must be [left, top, width, height] or [], "
            f"not {str(box)[:80]}"
        )
    return [math.nan if value is None else float(value) for value in box]


def _is_coordinate(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and not MAX_NUMBER < abs(value) < math.inf)
