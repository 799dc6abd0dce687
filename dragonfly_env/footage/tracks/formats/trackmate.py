"""TrackMate's table of spots, in the image's calibrated units, with frames from 0."""

from dragonfly_env.footage.tracks.absence import without_flagged
from dragonfly_env.footage.tracks.cells import PIXEL_UNITS, is_missing
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.headings import Headings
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
    flags = Headings(header.cells).position_at([x, y]).visibility
    columns = file.table.below(header, [owner, frame, x, y, *radius, *flags])
    track = Track(
        columns.numbers(x, y),
        columns.frames(frame),
        sizes=2 * columns.numbers(*radius, *radius) if radius else None,
        unit=file.table.unit(header, x),
    )
    for place in flags:
        track = without_flagged(track, columns, place, header.cells[place].strip())
    titles = " ".join(file.table.titles(header, x))
    # Other programs write these four names too, but not in TrackMate's capitals or with its others.
    is_trackmates = "POSITION_X" in titles or {"quality", "positiont"} & set(header.names)
    if is_trackmates and not track.unit and not any(px in titles.casefold() for px in PIXEL_UNITS):
        doubt = (
            f"{file.path} has no row of units, so its positions were read as pixels. TrackMate "
            "writes them in the image's calibrated unit, such as microns. Give scale=, the number "
            "of pixels in one unit, or scale=1 if they are pixels."
        )
        track = track.doubting(doubt, unless="scale")
    ids = columns.ids(owner)
    if unlinked := sum(map(is_missing, ids)):
        track = track.noting(f"Spots that belong to no track were left out: {unlinked}.")
    return {name: get for name, get in track.split(ids).items() if not is_missing(name)}


FORMAT = Format("TrackMate", ("trackmate",), Evidence.TOOL_HEADER, recognizes, read)
