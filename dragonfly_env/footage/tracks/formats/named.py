"""Plain tables whose header names the columns, in any order and letter case."""

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format, bare
from dragonfly_env.footage.tracks.layout import Layout, read_objects
from dragonfly_env.footage.tracks.record import Objects


def recognizes(file: TrackFile) -> bool:
    table = file.table
    if table.usual_header:
        return True
    above = [row for row in table.head if table.bare_rows and row.line < table.bare_rows[0].line]
    width = len(table.bare_columns)
    for row in above if width else ():
        if table.is_comment(row):
            is_header = len(row.filled) == width and all(map(str.isidentifier, row.filled[1:]))
            is_header &= row is above[-1] and not row.filled[0].endswith(":")
        else:
            is_header = len(row.filled) >= width
        if is_header:
            names = ", ".join(row.filled)[:200]
            raise table._refusal(f"no columns are named x and y among {names!r}", row)
    return False


def read(file: TrackFile) -> Objects:
    table, header = file.table, file.table.usual_header
    if header is None:
        return bare.read(file)
    headings = table._headings(header)
    positions, names = headings.positions(), headings.names
    for position in positions.values():
        x, y = position.point
        is_repeated = max(names.count(names[x]), names.count(names[y])) > 1
        if len(position.size) not in (0, 2) or is_repeated:
            problem = "the header must name x and y at most once each, and both w and h or neither"
            raise table._refusal(problem, header)
    spares = headings.spare_positions()
    return read_objects(file, Layout(header, positions, headings.frames, headings.clocks, spares))


FORMAT = Format("table", ("table", "csv", "plain"), Evidence.ANY_HEADER, recognizes, read)
