"""TrackMate's table of spots, in the image's calibrated units, with frames from 0."""

from dragonfly_env.footage.tracks.cells import is_missing
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track

_NEEDED = ("trackid", "frame", "positionx", "positiony")


def _is_header(names: list[str]) -> bool:
    return set(_NEEDED) <= set(names)


def recognizes(file: TrackFile) -> bool:
    return file.table.header(_is_header) is not None


def read(file: TrackFile) -> Objects:
    header = file.table.required_header(_is_header, "TRACK_ID, FRAME, POSITION_X and POSITION_Y")
    owner, frame, x, y = map(header.names.index, _NEEDED)
    radius = [header.names.index("radius")] if "radius" in header.names else []
    columns = file.table.below(header, [owner, frame, x, y, *radius])
    track = Track(
        columns.numbers(x, y),
        columns.frames(frame),
        sizes=2 * columns.numbers(*radius, *radius) if radius else None,
        unit=file.table.unit(header, x),
    )
    # Spots that were never linked have no track.
    return {
        name: get for name, get in track.split(columns.ids(owner)).items() if not is_missing(name)
    }


FORMAT = Format("TrackMate", ("trackmate",), Evidence.TOOL_HEADER, recognizes, read)
