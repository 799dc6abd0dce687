"""MOTChallenge: no header, and rows of `frame, id, left, top, width, height, conf, …`."""

from dataclasses import replace

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks._advice import advise, corner_roles
from dragonfly_env.footage.tracks._plausibility import CORNERS, doubt_of_mot
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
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
    if fits.mean() <= 0.5:
        return False
    if doubt := doubt_of_mot(rows):
        roles = corner_roles(file.table, "frame", "id") if CORNERS in doubt else None
        from_1 = " If its frames count from 1, as MOT's do, add frame_offset=-1." if roles else ""
        raise InputError(
            f"{file.path} has no header, and doesn't look like MOT's frame,id,left,top,w,h: "
            f"{doubt}. If it is MOT, give format='mot'.{from_1} {advise(file.table, None, roles)}"
        )
    return True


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


FORMAT = Format("MOTChallenge", ("mot", "motchallenge"), Evidence.ROW_PATTERN, recognizes, read)
