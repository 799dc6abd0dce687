"""Plain tables with no header: `x,y`, or `frame,x,y`, or `frame,x,y,w,h`."""

from dataclasses import replace

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track
from dragonfly_env.footage.tracks.table import counts_frames

# A column that rises by exactly 1 for this long counts frames, wherever it starts.
_SURE_COUNT = 50


def recognizes(file: TrackFile) -> bool:
    width = len(file.table.bare_columns)
    if width not in (3, 5):
        return width == 2
    first = file.table.bare_sample[:, 0]
    steps = np.diff(first)
    counts_up = (first == np.floor(first)).all() and (steps > 0).all()
    if not (counts_up and (first[0] in (0, 1) or (steps == 1).sum() > len(steps) / 2)):
        return False
    if doubt := width == 5 and doubt_of_boxes(file.table.bare_sample[:, 1:]):
        raise InputError(
            f"{file.path} has a frame number, four more columns and no header. Of the four, "
            f"{doubt}. Add a header that names them, or give format='bare' for x,y,w,h."
        )
    return True


def doubt_of_boxes(rows: np.ndarray) -> str:
    """Why four columns don't look like x,y,w,h, if they don't."""
    rows = rows[(rows[:, 2:] > 0).all(axis=1)]
    if len(rows) < 4:
        return ""
    if counts_frames(rows[:, 0] - rows[0, 0] * (len(rows) >= _SURE_COUNT)):
        return "the first looks like a frame number"
    if rows[:, 3].max() <= 1 and rows[:, 2].min() > 2:
        return "the last looks like a confidence"
    sides = rows[:, 2:] - rows[:, :2]
    if (sides > 0).all() and sides.std(axis=0).sum() < rows[:, 2:].std(axis=0).sum() / 2 - 0.1:
        return "they look like two corners (x1,y1,x2,y2)"
    return ""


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


FORMAT = Format("table with no header", ("bare",), Evidence.ROW_LENGTH, recognizes, read)
