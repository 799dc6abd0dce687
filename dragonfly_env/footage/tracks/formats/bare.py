"""Plain tables with no header: `x,y`, or `frame,x,y`, or `frame,x,y,w,h`."""

from dataclasses import replace

import numpy as np

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.plausibility import doubt_of_boxes, is_time
from dragonfly_env.footage.tracks.record import Objects, Track
from dragonfly_env.footage.tracks.table import counts_frames


def recognizes(file: TrackFile) -> bool:
    width = len(file.table.bare_columns)
    if width not in (3, 5):
        return width == 2
    first = file.table.bare_sample[:, 0]
    steps = np.diff(first)
    counts_up = (first == np.floor(first)).all() and (steps > 0).all()
    return bool(counts_up and (first[0] in (0, 1) or (steps == 1).sum() > len(steps) / 2))


def _doubt(file: TrackFile) -> str:
    rows = file.table.bare_sample
    if rows.shape[1] == 2 and counts_frames(rows[:, 0]) and is_time(rows[:, 1]):
        return "x and y look like a frame number and a time"
    return doubt_of_boxes(rows[:, 1:]) if rows.shape[1] == 5 else ""


def read(file: TrackFile) -> Objects:
    width = len(file.table.bare_columns)
    columns = file.table.bare(range(2, 6), "2 to 5", keep_blank=width % 2 == 0)
    places = list(columns.cells)
    values = columns.numbers(*places[width % 2 :])
    track = Track.of_boxes(values) if width > 3 else Track(values)
    track = replace(track.without((values[:, :2] == -1).all(axis=1)), is_blank=columns.is_blank)
    if width % 2:
        track = replace(track, frames=columns.frames(places[0]), may_count_from_1=True)
        layout = "frame,x,y,w,h" if width > 3 else "frame,x,y"
        track = track.noting(f"The track has no header, and was read as {layout}.")
    return {"": lambda: track}


FORMAT = Format("table with no header", ("bare",), Evidence.ROW_LENGTH, recognizes, read, _doubt)
