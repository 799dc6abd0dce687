"""MOTChallenge: no header, and rows of `frame, id, left, top, width, height, conf, …`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.plausibility import FEWEST_ROWS, doubt_of_boxes
from dragonfly_env.footage.tracks.record import Objects, Track


def recognizes(file: TrackFile) -> bool:
    width = len(file.table.bare_columns)
    if width < 6:
        return False
    rows = file.table.bare_sample
    fits = (rows[:, :2] == np.floor(rows[:, :2])).all(axis=1)
    if width > 6 and width % 2 == 0:
        # A polygon's corners may be whole too, but they don't look like a confidence or a filler.
        fits &= (np.abs(rows[:, 6]) <= 1) | (rows[:, 7] == -1)
    return bool(fits.mean() > 0.5)


def _doubt(file: TrackFile) -> str:
    if sum(1 < len(row.cells) < 6 for row in file.table.bare_rows) > 1:
        return "the rows differ in length"
    rows = file.table.bare_sample
    frames, ids = (len(np.unique(column)) for column in rows[:, :2].T)
    if frames >= FEWEST_ROWS and ids > 0.8 * len(rows):
        return "the second column changes in every row, which an id doesn't"
    steps = np.abs(np.diff(rows[:, :6], axis=0))
    follows = (steps[:, 0] == 0) & (steps[:, 2:].max(axis=1) < rows[1:, 4:6].max(axis=1) / 4)
    if len(rows) >= FEWEST_ROWS and follows.mean() > 0.8:
        return "the rows of one frame look like one object in many frames"
    # Beside a frame and an id, a box's left edge can only be that.
    doubt = doubt_of_boxes(rows[:, 2:6])
    return "" if doubt.startswith("x ") else doubt


def _official(path: Path) -> bool:
    beside = (path.parent.parent / name for name in ("img1", "seqinfo.ini"))
    return path.match("gt/gt.txt") and any(map(Path.exists, beside))


def read(file: TrackFile) -> Objects:
    columns = file.table.bare(range(6, 100), "frame,id,left,top,w,h,…")
    frame, owner, *others = columns.cells
    values = columns.numbers(*others)
    frames = columns.frames(frame, first=1)
    track = Track.of_boxes(values[:, :4], frames=frames)
    if frames.min() == -1:
        doubt = (
            f"MOT counts frames from 1, but {file.path} has a frame 0, so it was read as counting "
            "from 0. Give frame_offset=1 to confirm that, or frame_offset=0 to count from 1."
        )
        track = replace(track, default_offset=(1, "the file has a frame 0"))
        track = track.doubting(doubt, unless="frame_offset")
    if len(others) > 4:
        # 0 asks that the row be ignored, and -1 stands for no value.
        confidence = np.where(values[:, 4] == -1, np.nan, values[:, 4])
        track = replace(track.without(confidence == 0), confidence=confidence)
    return track.split(columns.ids(owner))


_NAMES = ("mot", "motchallenge")
FORMAT = Format("MOTChallenge", _NAMES, Evidence.ROW_PATTERN, recognizes, read, _doubt, _official)
