"""CVAT for video 1.1: a `<track>` for each object, of boxes, points, polygons or ellipses."""

import math
import re
from collections.abc import Sequence
from functools import partial

import numpy as np
from defusedxml.ElementTree import XMLParser

from dragonfly_env.errors import InputError
from dragonfly_env.footage.files import reading
from dragonfly_env.footage.tracks import hdf5
from dragonfly_env.footage.tracks.columns import MAX_NUMBER
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track, object_name

_SHAPES = ("box", "points", "polygon", "polyline", "ellipse")


class _Annotations:
    """Takes an XML parser's events, so that no tree is built."""

    def __init__(self, file: TrackFile) -> None:
        self.shapes: dict[str, list[tuple[float, ...]]] = {}
        self.size: dict[str, str] = {}
        self._file = file
        self._open: list[str] = []
        self._track = ""
        self._count = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._count += 1
        self._file.check_limit(self._count, MAX_ROWS, "elements")
        if tag == "track":
            self._track = object_name(attributes.get("id", ""), attributes.get("label", ""))
        elif tag in _SHAPES and self._open[-1:] == ["track"]:
            try:
                shape = (int(attributes["frame"]), *_bounds(tag, attributes))
                if any(abs(value) > MAX_NUMBER for value in shape):
                    raise ValueError("a number is too large")
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"{self._file.path}: track {self._track!r} has a <{tag}> with a missing or "
                    f"bad value at frame {attributes.get('frame')!r}: {error}"
                ) from error
            self.shapes.setdefault(self._track, []).append(shape)
        self._open.append(tag)

    def data(self, text: str) -> None:
        if self._open[-2:-1] == ["original_size"]:
            self.size[self._open[-1]] = self.size.get(self._open[-1], "")[:100] + text

    def end(self, tag: str) -> None:
        self._open.pop()

    def close(self) -> None:
        pass


def _bounds(tag: str, attributes: dict[str, str]) -> Sequence[float]:
    """The shape's left, top, right and bottom."""
    if attributes.get("outside") == "1":
        return [math.nan] * 4
    if tag == "box":
        return [float(attributes[name]) for name in ("xtl", "ytl", "xbr", "ybr")]
    if tag == "ellipse":
        x, y, rx, ry = (float(attributes[name]) for name in ("cx", "cy", "rx", "ry"))
        return x - rx, y - ry, x + rx, y + ry
    values = [float(value) for value in re.split("[,;]", attributes["points"])]
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def recognizes(file: TrackFile) -> bool:
    if file.signature == hdf5.SIGNATURE:
        return False
    first = next((line.lstrip() for line in file.lines if not line.isspace()), "")
    return first.startswith(("<?xml", "<annotations", "<!"))


def read(file: TrackFile) -> Objects:
    found = _Annotations(file)
    with reading(file.path, "CVAT's XML"):
        parser = XMLParser(target=found, forbid_dtd=True)
        parser.feed("".join(file.lines).lstrip())
        parser.close()
        size = (float(found.size.get("width", 0)), float(found.size.get("height", 0)))
    if not found.shapes:
        raise InputError(
            f"{file.path} has no <track> of shapes. From CVAT, export 'CVAT for video 1.1'; "
            "from another tool, export CSV."
        )
    return {name: partial(_track, shapes, size) for name, shapes in found.shapes.items()}


def _track(shapes: list[tuple[float, ...]], size: tuple[float, float]) -> Track:
    rows = np.array(shapes)
    near, far = rows[:, 1:3], rows[:, 3:]
    # Boxes that were rescaled after export outgrow the stated size, which then says nothing.
    is_size_true = all(0 < side < MAX_NUMBER for side in size) and not (far > np.add(size, 1)).any()
    return Track(
        (near + far) / 2,
        rows[:, 0].astype(np.int64),
        sizes=np.where(far > near, far - near, np.nan),
        resolution=size if is_size_true else None,
    )


FORMAT = Format("CVAT for video", ("cvat",), Evidence.SIGNATURE, recognizes, read)
