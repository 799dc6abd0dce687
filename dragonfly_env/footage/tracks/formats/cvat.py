"""CVAT for video 1.1: a `<track>` of shapes for each object, from a job, a task or a project."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn
from xml.parsers import expat

import numpy as np

from dragonfly_env.footage.tracks.cells import MAX_NUMBER
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, object_name
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

_SHAPES = ("box", "points", "polygon", "polyline", "ellipse", "mask", "cuboid")
_FACTS = ("id", "name", "size", "subset", "start_frame", "frame_filter")

Video = tuple[str, tuple[float, float], int]
"""A video's name, its size, and the number that the project gives its first frame."""


def recognizes(file: TrackFile) -> bool:
    return file.beginning.startswith(("<?xml", "<annotation", "<!"))


def read(file: TrackFile) -> Objects:
    found = _Annotations(file)
    with reading(file.path, "CVAT's XML"):
        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler = found.doctype
        parser.StartElementHandler, parser.EndElementHandler = found.start, found.end
        parser.CharacterDataHandler = found.data
        parser.Parse("".join(file.lines).lstrip(), True)
        videos = _videos(found.tasks)
    if not found.objects:
        raise InputError(
            f"{file.path} is XML with no <track> of shapes. From CVAT, export 'CVAT for video "
            "1.1'. From another tool, export CSV."
        )
    objects: Objects = {}
    for (name, task_id), shapes in found.objects.items():
        video = next(iter(videos.values())) if len(videos) == 1 else videos.get(task_id)
        if video is None:
            raise InputError(f"{file.path}: track {name!r} belongs to none of the project's tasks")
        name = object_name(name, video[0] if len(videos) > 1 else "")
        objects[name] = partial(_track, shapes, *video)
    return objects


class _Annotations:
    """Takes an XML parser's events, so that no tree is built.

    Attributes:
        objects: by name and task id, each shape's frame, left, top, right and bottom.
        tasks: the `_FACTS`, width and height of each video.
    """

    def __init__(self, file: TrackFile) -> None:
        self.objects: dict[tuple[str, str], list[tuple[float, ...]]] = {}
        self.tasks: list[dict[str, str]] = [{}]
        self._file = file
        self._open: list[tuple[str, dict[str, str]]] = [("", {}), ("", {})]
        self._count = 0

    def doctype(self, *_: object) -> NoReturn:
        raise ValueError("it declares a document type, whose entities could expand without bound")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._count += 1
        self._file.check_limit(self._count, MAX_ROWS, "elements")
        if tag == "task" and self.tasks[-1]:
            self.tasks.append({})
        elif tag in _SHAPES and self._open[-1][0] in ("track", "skeleton"):
            self._add(tag, attributes)
        self._open.append((tag, attributes))

    def data(self, text: str) -> None:
        (parent, _), (tag, _) = self._open[-2:]
        if parent == "original_size" or (parent == "task" and tag in _FACTS):
            self.tasks[-1][tag] = self.tasks[-1].get(tag, "")[:200] + text

    def end(self, tag: str) -> None:
        self._open.pop()

    def _add(self, tag: str, attributes: dict[str, str]) -> None:
        (outer_tag, outer), (parent_tag, parent) = self._open[-2:]
        track, part = parent, ""
        if outer_tag == "track":
            # A skeleton's points lie in a <skeleton> for each frame, or in tracks of their own.
            holder = attributes if parent_tag == "skeleton" else parent
            track, part = outer, holder.get("label", "")
        elif parent_tag == "skeleton":
            return
        name = object_name(track.get("id", ""), track.get("label", ""), part)
        frame = attributes.get("frame", parent.get("frame", ""))
        try:
            shape = (int(frame), *_bounds(tag, attributes))
            if any(MAX_NUMBER < abs(value) < math.inf for value in shape):
                raise ValueError("a number is too large")
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self._file.path}: track {name!r} has a <{tag}> with a missing or bad value at "
                f"frame {frame!r}: {error}"
            ) from error
        self.objects.setdefault((name, track.get("task_id", "")), []).append(shape)


def _bounds(tag: str, attributes: dict[str, str]) -> Sequence[float]:
    """The shape's left, top, right and bottom."""

    def numbers(*names: str) -> list[float]:
        return [float(attributes[name]) for name in names]

    if attributes.get("outside") == "1":
        return [math.nan] * 4
    if tag == "box":
        return numbers("xtl", "ytl", "xbr", "ybr")
    if tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        return x - rx, y - ry, x + rx, y + ry
    if tag == "cuboid":
        corners = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]
        values = numbers(*(axis + corner for corner in corners for axis in "xy"))
    else:
        values = [float(value) for value in re.split("[,;]", attributes["points"])]
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def _videos(tasks: list[dict[str, str]]) -> dict[str, Video]:
    """Each task's video, by its id. A project numbers frames on through each subset's tasks."""
    videos, lengths = {}, Counter[str]()
    for task in tasks:
        task_id, name, subset = (task.get(fact, "").strip() for fact in ("id", "name", "subset"))
        size = (float(task.get("width", 0)), float(task.get("height", 0)))
        videos[task_id] = name, size, lengths[subset]
        if len(tasks) > 1:
            step = re.search(r"step\s*=\s*(\d+)", task.get("frame_filter", ""))
            lengths[subset] += int(task.get("start_frame", 0))
            lengths[subset] += int(task.get("size", 0)) * (int(step[1]) if step else 1)
    return videos


def _track(shapes: list, video: str, size: tuple[float, float], first_frame: int) -> Track:
    rows = np.array(shapes)
    rows[np.isinf(rows)] = np.nan
    frames, near, far = rows[:, 0].astype(np.int64), rows[:, 1:3], rows[:, 3:]
    # Boxes that were rescaled after export outgrow the stated size, which then says nothing.
    is_size_true = all(0 < side < MAX_NUMBER for side in size) and not (far > np.add(size, 1)).any()
    sizes = np.where(far > near, far - near, np.nan)
    track = Track((near + far) / 2, frames, sizes=sizes, resolution=size if is_size_true else None)
    if 0 < first_frame <= frames.min():
        reason = f"the project numbers the frames of {video!r} from {first_frame}"
        track = replace(track, default_offset=(-first_frame, reason))
    return track
