"""SLEAP's analysis CSV: `track, frame_idx`, and each node's `.x`, `.y` and `.score`."""

from functools import partial

from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track, group_rows, object_name


def _is_header(names: list[str]) -> bool:
    return {"track", "frameidx", "instancescore"} <= set(names)


def read(file: TrackFile) -> Objects:
    table = file.table
    header = table.required_header(_is_header, "track, frame_idx and instance.score")
    owner, frame = header.names.index("track"), header.names.index("frameidx")
    nodes: dict[str, dict[str, int]] = {}
    for place, cell in enumerate(header.cells):
        node, _, field = cell.strip().rpartition(".")
        nodes.setdefault(node, {})[field.casefold()] = place
    nodes = {node: fields for node, fields in nodes.items() if {"x", "y"} <= set(fields)}

    def track(fields: dict[str, int], rows: list[int]) -> Track:
        columns = table.below(header, [frame, *fields.values()])
        points = columns.numbers(fields["x"], fields["y"])
        scores = columns.numbers(fields["score"])[:, 0] if "score" in fields else None
        return Track(points, columns.frames(frame), confidence=scores).take(rows)

    animals = group_rows(table.below(header, [owner]).text(owner))
    file.check_limit(len(animals) * len(nodes), MAX_ROWS, "objects")
    return {
        object_name(animal, node): partial(track, fields, rows)
        for animal, rows in animals.items()
        for node, fields in nodes.items()
    }


def recognizes(file: TrackFile) -> bool:
    return file.table.header(_is_header) is not None


FORMAT = Format("SLEAP", ("sleap",), Evidence.TOOL_HEADER, recognizes, read)
