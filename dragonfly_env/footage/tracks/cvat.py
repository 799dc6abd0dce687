"""CVAT for video 1.1: a `<track>` of shapes for each object, from a job, a task or a project."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from xml.etree.ElementTree import Element, fromstring

import numpy as np

from dragonfly_env.footage.tracks.cells import MAX_NUMBER
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, object_name
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

_SHAPES = ("box", "points", "polygon", "polyline", "ellipse", "mask", "cuboid")

Video = tuple[str, tuple[float, float], int]
"""A video's name, its size, and the number that the project gives its first frame."""


def read(file: TrackFile) -> Objects:
    text = "".join(file.lines).lstrip()
    file.check_limit(text.count("<") - text.count("</"), MAX_ROWS, "elements")
    found: dict[tuple[str, Video], list[tuple[float, ...]]] = {}
    with reading(file.path, "CVAT's XML"):
        if "<!DOCTYPE" in text:
            raise ValueError("it declares a document type, whose entities could expand endlessly")
        root = fromstring(text)
        tasks = root.findall("meta//task")
        videos = _videos(tasks if len(tasks) > 1 else [root])
        for track in root.findall("track"):
            video = videos[track.attrib["task_id"]] if len(videos) > 1 else min(videos.values())
            owner = object_name(track.get("id", ""), track.get("label", ""))
            for part, frame, shape in _shapes(track):
                name = object_name(owner, part, video[0] if len(videos) > 1 else "")
                try:
                    found.setdefault((name, video), []).append((int(frame), *_bounds(shape)))
                except (KeyError, ValueError) as error:
                    place = f"the <{shape.tag}> of track {name!r} at frame {frame!r}"
                    raise ValueError(f"{place} has a missing or bad value: {error}") from error
        tracks = {key: np.array(rows, float) for key, rows in found.items()}
    if not tracks:
        raise InputError(
            f"{file.path} is XML with no <track> of shapes. From CVAT, export 'CVAT for video "
            "1.1'. From another tool, export CSV."
        )
    return {name: partial(_track, rows, *video) for (name, video), rows in tracks.items()}


def _shapes(track: Element) -> Iterator[tuple[str, str, Element]]:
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


def _videos(tasks: list[Element]) -> dict[str, Video]:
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


def _track(rows: np.ndarray, video: str, size: tuple[float, float], first_frame: int) -> Track:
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
