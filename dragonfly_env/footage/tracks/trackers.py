"""The tables of DLTdv and Argus, ImageJ, SLEAP, TrackMate and DeepLabCut, known by a header."""

import pickletools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks import cells
from dragonfly_env.footage.tracks.file import MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.headings import Headings
from dragonfly_env.footage.tracks.track import Objects, Track, group_rows, object_name
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

_DLTDV_COLUMN = r"(.+)cam(\d{1,9})([xu])"
# Anyone may write `head_cam1_x`, and mean the usual y. These marks are the tools' own.
_DLTDV_MARKS = re.compile(r"(?i)pt[\W_]*\d|cam_\d+_x|\d[\W_]*u\W*(,|$)")
_AFTER_POINT = re.compile(r"(?i)[\W_]*cam[\W_]*\d+[\W_]*[xu]\b.*")
_WHICH_WAY = (
    "doesn't say which way y grows. Give y_axis='up' (as in Argus and DLTdv 5 to 7) or "
    "y_axis='down', and check the result with `dragonfly-track inspect`."
)
_NO_UNIT = (
    "has no row of units, and TrackMate writes positions in the image's calibrated unit, such as "
    "microns. Give scale=, the number of pixels in one unit, or scale=1 if they are pixels."
)

Labels = list[tuple[str, ...]]
Index = np.ndarray | list[str]
"""Each row's frame, or the path of its image."""


def read_dltdv(file: TrackFile) -> Objects | None:
    """A row for each frame, with `pt1_cam1_X`, `head_cam1_U` or Argus's `Track 1_cam_1_x`."""
    if not (found := file.table.header(_DLTDV_COLUMN)):
        return None
    header, places = found[0], {name: place for place, name in enumerate(found[0].names)}
    # With frame numbers or other positions, it is someone's own table.
    is_own = header.places("x|(?!.*cam).*frame.*") and not header.places(r"pt\d+cam\d+[xu]")
    is_marked = "xypts" in file.path.name.casefold() or _DLTDV_MARKS.search(",".join(header.cells))
    if is_own or not (is_marked or file.format):
        return None

    def track(pair: list[int], camera: int, axis: str) -> Track:
        columns = file.table.below(header, pair, keep_blank=True)
        rows = Track(columns.numbers(*pair), is_blank=columns.is_blank)
        rows = _with_offset(rows, file.path, camera)
        # V grows downward. Y grows upward in Argus and DLTdv 5 to 7, but converters differ.
        return rows if axis == "u" else rows.asking(_WHICH_WAY, "y_axis")

    objects: Objects = {}
    for match in filter(None, map(re.compile(_DLTDV_COLUMN).fullmatch, places)):
        point, camera, axis = match.groups()
        if (second := f"{point}cam{camera}{'v' if axis == 'u' else 'y'}") in places:
            pair = [places[match[0]], places[second]]
            point = _AFTER_POINT.sub("", header.cells[pair[0]].strip())
            objects[object_name(point, f"cam{camera}")] = partial(track, pair, int(camera), axis)
    return objects


def _with_offset(track: Track, path: Path, camera: int) -> Track:
    """Row i belongs to the camera's frame i + offset, which a file beside the track gives."""
    prefix, marker, _ = path.name.rpartition("xypts")
    beside = path.with_name(f"{prefix}offsets.csv")
    if not marker or not beside.is_file():
        return track
    try:
        table = TrackFile(beside).table
        if not (found := table.header(f"cam{camera}offset|camera{camera}")):
            raise InputError(f"{beside} has no column cam{camera}_offset")
        offsets = table.below(*found).numbers(*found[1])
        # The tools write 0 or NaN for the frames that were never shown.
        if not len(values := np.unique(offsets[np.abs(offsets) > 0])):
            return track
        if len(values) > 1 or abs(values[0] - round(values[0])) > 0.25 or abs(values[0]) > MAX_ROWS:
            raise InputError(f"{beside} gives from {values[0]:g} to {values[-1]:g} frames")
    except InputError as error:
        advice = "Give frame_offset=, the video frame on which the first row falls."
        return track.asking(f"has no clear offset ({error}). {advice}", "frame_offset")
    reason = f"{beside.name} gives it for camera {camera}"
    return replace(track, default_offset=(round(values[0]), reason))


def read_imagej(file: TrackFile) -> Objects | None:
    """Manual Tracking's `Track n°, Slice n°, X, Y, …`, in pixels, with slices from 1."""
    # Programs mangle the degree sign in many ways.
    if not (found := file.table.header("trackn.{0,3}", "slicen.{0,3}", "x", "y")):
        return None
    columns, (owner, frame, x, y) = file.table.below(*found), found[1]
    return Track(columns.numbers(x, y), columns.frames(frame, first=1)).split(columns.ids(owner))


def read_sleap(file: TrackFile) -> Objects | None:
    """The analysis CSV: `track, frame_idx`, and each node's `.x`, `.y` and `.score`."""
    if not (found := file.table.header("track", "frameidx", "instancescore")):
        return None
    header, (owner, frame, score) = found
    nodes: dict[str, dict[str, int]] = {}
    for place, cell in enumerate(header.cells):
        node, _, field = cell.strip().rpartition(".")
        nodes.setdefault(node, {})[field.casefold()] = place
    nodes = {node: fields for node, fields in nodes.items() if {"x", "y"} <= set(fields)}

    def track(fields: dict[str, int], rows: list[int]) -> Track:
        columns = file.table.below(header, [frame, score, *fields.values()])
        scores = columns.numbers(fields["score"])[:, 0] if "score" in fields else None
        frames = columns.frames(frame)
        own = Track(columns.numbers(fields["x"], fields["y"]), frames, confidence=scores)
        if "visible" in fields:
            own = own.without_flagged(columns.cells[fields["visible"]], "visible")
        # A user's row has no score. It replaces its frame's prediction, unless there are several.
        frames, is_by_user = frames[rows], np.isnan(columns.numbers(score)[rows, 0])
        predicted, counts = np.unique(frames[~is_by_user], return_counts=True)
        corrected = np.intersect1d(predicted[counts == 1], frames[is_by_user])
        if len(corrected):
            own = own.noting(f"Predictions that a user's row replaces: {len(corrected)}.")
        return own.take(np.array(rows)[is_by_user | ~np.isin(frames, corrected)])

    animals = group_rows(file.table.below(header, [owner]).text(owner))
    file.check_limit(len(animals) * len(nodes), MAX_ROWS, "objects")
    return {object_name(a, n): partial(track, nodes[n], animals[a]) for a in animals for n in nodes}


def read_trackmate(file: TrackFile) -> Objects | None:
    """The table of spots, in the image's calibrated units, with frames from 0."""
    if not (found := file.table.header("trackid", "frame", "positionx", "positiony")):
        return None
    header, (owner, frame, x, y) = found
    radius, flags = header.places("radius")[:1], Headings(header.cells).position_at([]).visibility
    columns = file.table.below(header, [owner, frame, x, y, *radius, *flags])
    sizes = 2 * columns.numbers(*radius, *radius) if radius else None
    track = Track(columns.numbers(x, y), columns.frames(frame), sizes)
    for place in flags:
        track = track.without_flagged(columns.cells[place], header.cells[place].strip())
    heading = " ".join(file.table.heading(header, x))
    # Other programs write these four names too, but not in TrackMate's capitals or with its others.
    is_trackmates = "POSITION_X" in heading or header.places("quality|positiont")
    # Its row of units has "( )" for an image that has no calibration.
    if is_trackmates and not any(unit in heading.casefold() for unit in ("(", *cells.PIXEL_UNITS)):
        track = track.asking(_NO_UNIT, "scale")
    track, ids = track.in_unit(cells.foreign_unit(heading)), columns.ids(owner)
    if unlinked := sum(map(cells.is_missing, ids)):
        track = track.noting(f"Spots that belong to no track were left out: {unlinked}.")
    return {name: get for name, get in track.split(ids).items() if not cells.is_missing(name)}


def read_deeplabcut(file: TrackFile) -> Objects | None:
    """Predictions and labels, for one animal or several, as CSV or as `.h5`."""
    if file.kind == "deeplabcut":
        labels, index, values = _read_hdf5(file)
        track = partial(_track, file.path, index, any(len(label) > 3 for label in labels))
        parts = _parts([label[1:] for label in labels])
        return {name: partial(track, values[:, places]) for name, places in parts.items()}
    if not (found := file.table.header("coords", "x", "y")):
        return None
    header, (first, *_) = found
    # The body parts stand right above the coordinates, and any individuals above them.
    above = [row for row in file.table.head if row.line < header.line]
    levels = [row for row in above[-2:-1] if "individuals" in row.names] + above[-1:]
    parts = _parts(list(zip_longest(*(row.cells for row in (*levels, header)), fillvalue="")))
    # Newer label files spread an image's path over three columns, whose headers are empty.
    index_places = range(first, next((i for i in header.places(".+") if i > first), first + 1))

    def read_part(places: list[int]) -> Track:
        columns = file.table.below(header, [*index_places, *places])
        paths = ["/".join(own) for own in zip(*map(columns.text, index_places), strict=True)]
        index = columns.frames(first) if cells.is_number(paths[0].strip("/")) else paths
        return _track(file.path, index, len(levels) > 1, columns.numbers(*places))

    return {name: partial(read_part, places) for name, places in parts.items()}


def _parts(labels: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Each body part's x, y and likelihood columns, from labels that end in the coordinate."""
    parts: dict[str, dict[str, int]] = {}
    for place, label in enumerate(labels):
        name = object_name(*(cell.strip() for cell in label[:-1]))
        parts.setdefault(name, {})[cells.plain_name("".join(label[-1:]))] = place
    return {
        name: [places[field] for field in ("x", "y", "likelihood") if field in places]
        for name, places in parts.items()
        if {"x", "y"} <= set(places)
    }


def _track(path: Path, index: Index, is_stitched: bool, values: np.ndarray) -> Track:
    track = Track(values[:, :2], confidence=values[:, 2] if values.shape[1] > 2 else None)
    if isinstance(index, np.ndarray):
        # A table of individuals runs only from the first frame with a tracklet to the last.
        return replace(track, frames=index.astype(np.int64), is_complete=not is_stitched)
    paths = [PureWindowsPath(image) for image in index]
    numbers = [re.search(r"(\d{1,9})\D*\.\w+$", image.name[-255:]) for image in paths]
    if None in numbers:
        raise InputError(f"{path}: {index[numbers.index(None)]!r} is no frame or numbered image")
    if len(folders := sorted({image.parent.as_posix() for image in paths})) > 1:
        videos = cells.listing(folders, 2)
        raise InputError(f"{path} labels more than one video ({videos}). Give one video's labels.")
    frames = np.array([int(number[1]) for number in numbers if number], np.int64)
    return replace(track, frames=frames, images=[image.name for image in paths])


def _read_hdf5(file: TrackFile) -> tuple[Labels, Index, np.ndarray]:
    """The labels of the columns, the index and the values of the file's one pandas table.

    It is read without PyTables, which would run the pickles in it.
    """
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"{file.path} is HDF5, which needs an extra: pip install 'dragonfly-env[hdf5]'. "
            "Or give the CSV that DeepLabCut saves with save_as_csv=True."
        ) from error

    def members(group: Any) -> dict[str, Any]:
        """Links are left out, since they may lead to other files."""
        return {n: group[n] for n in group if isinstance(group.get(n, getlink=True), h5py.HardLink)}

    with reading(file.path, "DeepLabCut's HDF5"), h5py.File(file.path, "r") as store:
        groups = [group for group in members(store).values() if "pandas_type" in group.attrs]
        if len(groups) != 1:
            raise InputError(
                f"{file.path} holds {len(groups)} pandas tables, and a DeepLabCut file holds one. "
                "For a SLEAP project, use Export Analysis CSV. From another tool, export CSV."
            )
        arrays = {n: own for n, own in members(groups[0]).items() if isinstance(own, h5py.Dataset)}
        if any(own.external or own.is_virtual or own.dtype.hasobject for own in arrays.values()):
            raise ValueError("some of it is pickled, or kept in another file. Export CSV.")
        file.check_limit(sum(own.nbytes for own in arrays.values()), MAX_BYTES, "bytes unpacked")
        file.check_limit(max(map(len, arrays.values())), MAX_ROWS, "rows")
        labels, index, blocks = _unpack({n: own[()] for n, own in arrays.items()}, groups[0])
        values = np.column_stack(blocks).astype(float, copy=False)
        if values.shape != (len(index), len(labels)):
            raise ValueError("its values don't fit its labels")
        return labels, index, values


def _unpack(arrays: dict[str, Any], group: Any) -> tuple[Labels, Index, list[np.ndarray]]:
    """The two layouts of `DataFrame.to_hdf`: predictions use "table", and labels "fixed"."""

    def labels_of(axis: str) -> Labels:
        if axis in arrays:
            return [(name,) for name in _texts(arrays[axis])]
        count = group.attrs[f"{axis}_nlevels"]
        levels = [arrays[f"{axis}_level{i}"][arrays[f"{axis}_label{i}"]] for i in range(count)]
        return list(zip(*map(_texts, levels), strict=True))

    if "table" in arrays:
        rows, kinds = arrays["table"], group["table"].attrs
        names = [name for name in rows.dtype.names or () if name.startswith("values_block")]
        labels = [label for name in names for label in _tuples(kinds[f"{name}_kind"])]
        index = _texts(rows["index"]) if rows["index"].dtype.kind == "S" else rows["index"]
        return labels, index, [rows[name] for name in names]
    blocks = range(group.attrs["nblocks"])
    is_numbered = "axis1" in arrays and arrays["axis1"].dtype.kind == "i"
    index = arrays["axis1"] if is_numbered else list(map("/".join, labels_of("axis1")))
    labels = [label for block in blocks for label in labels_of(f"block{block}_items")]
    return labels, index, [arrays[f"block{block}_values"] for block in blocks]


def _texts(array: np.ndarray) -> list[str]:
    return [own.decode() if isinstance(own, bytes) else str(own) for own in array.tolist()]


def _tuples(pickled: bytes) -> Labels:
    """The tuples in a pickled list of tuples of strings. Its opcodes are listed, never run."""
    tuples: Labels = []
    strings: list[str] = []
    memo: dict[Any, list[str]] = {}
    for opcode, argument, _ in pickletools.genops(bytes(pickled)):
        if opcode.name in ("UNICODE", "STRING"):
            strings.append(str(argument))
        elif opcode.name == "PUT":
            memo[argument] = strings[-1:]
        elif opcode.name == "GET":
            strings += memo[argument]
        elif opcode.name == "TUPLE":
            tuples.append(tuple(strings))
            strings = []
        elif opcode.name not in ("MARK", "LIST", "APPEND", "STOP"):
            raise ValueError("its column names are pickled objects, not text. Export CSV.")
    return tuples
