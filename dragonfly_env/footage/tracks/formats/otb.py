"""OTB, GOT-10k and LaSOT: no header, and a row of `left, top, width, height` for each frame."""

import re
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.plausibility import doubt_of_boxes
from dragonfly_env.footage.tracks.record import Objects, Track
from dragonfly_env.utils.errors import InputError

_ABSENCE_FILES = ("absence.label", "full_occlusion.txt", "out_of_view.txt")


def recognizes(file: TrackFile) -> bool:
    return len(file.table.bare_columns) == 4


def _doubt(file: TrackFile) -> str:
    return doubt_of_boxes(file.table.bare_sample)


def _official(path: Path) -> bool:
    beside = ["img"] if path.match("groundtruth_rect*.txt") else _ABSENCE_FILES
    return path.match("groundtruth*.txt") and any(path.with_name(name).exists() for name in beside)


def read(file: TrackFile) -> Objects:
    columns = file.table.bare(range(4, 5), "x,y,w,h", keep_blank=True)
    track = Track.of_boxes(columns.numbers(*columns.cells), is_blank=columns.is_blank)
    for path in map(file.path.with_name, _ABSENCE_FILES):
        if path.is_file():
            is_absent = np.zeros(len(track.points), bool)
            is_absent[~columns.is_blank] = _flags(path, int((~columns.is_blank).sum()))
            track = track.without(is_absent)
            track = track.noting(f"Frames that {path.name} marks as absent: {is_absent.sum()}.")
    return {"": lambda: track}


def _flags(path: Path, count: int) -> list[bool]:
    flags = re.sub(r"[\s,;]", "", "".join(TrackFile(path).lines))
    if len(flags) != count or set(flags) - {"0", "1"}:
        raise InputError(
            f"{path} must hold a 0 or a 1 for each of the {count} boxes in the track beside it. "
            "Move it away if it belongs to another."
        )
    return [flag == "1" for flag in flags]


_TITLE, _NAMES = "x,y,w,h boxes (OTB, GOT-10k, LaSOT)", ("otb", "got10k", "lasot")
FORMAT = Format(_TITLE, _NAMES, Evidence.ROW_LENGTH, recognizes, read, _doubt, _official)
