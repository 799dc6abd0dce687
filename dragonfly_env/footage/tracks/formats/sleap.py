"""SLEAP's analysis CSV: `track, frame_idx`, and each node's `.x`, `.y` and `.score`."""

from functools import partial

import numpy as np

from dragonfly_env.footage.tracks.absence import without_flagged
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track, group_rows, object_name

_NEEDED = ("track", "frameidx", "instancescore")


def _is_header(names: list[str]) -> bool:
    return set(_NEEDED) <= set(names)


def read(file: TrackFile) -> Objects:
    table = file.table
    header = table.required_header(_is_header, "track, frame_idx and instance.score")
    owner, frame, score = map(header.names.index, _NEEDED)
    nodes: dict[str, dict[str, int]] = {}
    for place, cell in enumerate(header.cells):
        node, _, field = cell.strip().rpartition(".")
        nodes.setdefault(node, {})[field.casefold()] = place
    nodes = {node: fields for node, fields in nodes.items() if {"x", "y"} <= set(fields)}

    def track(fields: dict[str, int], rows: list[int]) -> Track:
        columns = table.below(header, [frame, score, *fields.values()])
        points = columns.numbers(fields["x"], fields["y"])
        scores = columns.numbers(fields["score"])[:, 0] if "score" in fields else None
        found = Track(points, frames := columns.frames(frame), confidence=scores)
        if "visible" in fields:
            found = without_flagged(found, columns, fields["visible"], "visible")
        is_replaced = _is_corrected(frames[rows], np.isnan(columns.numbers(score)[rows, 0]))
        if is_replaced.any():
            found = found.noting(f"Predictions that a user's row replaces: {is_replaced.sum()}.")
        return found.take(np.array(rows)[~is_replaced])

    animals = group_rows(table.below(header, [owner]).text(owner))
    file.check_limit(len(animals) * len(nodes), MAX_ROWS, "objects")
    return {
        object_name(animal, node): partial(track, fields, rows)
        for animal, rows in animals.items()
        for node, fields in nodes.items()
    }


def _is_corrected(frames: np.ndarray, is_by_user: np.ndarray) -> np.ndarray:
    """Which rows are predictions that a user corrected. A user's row has no score."""
    # Several predictions in one frame are several animals, and the user's row replaces only one.
    predicted, counts = np.unique(frames[~is_by_user], return_counts=True)
    return ~is_by_user & np.isin(frames, np.intersect1d(predicted[counts == 1], frames[is_by_user]))


def recognizes(file: TrackFile) -> bool:
    return file.table.header(_is_header) is not None


FORMAT = Format("SLEAP", ("sleap",), Evidence.TOOL_HEADER, recognizes, read)
