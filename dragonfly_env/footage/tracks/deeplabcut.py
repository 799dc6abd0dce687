"""DeepLabCut's predictions and labels, for one animal or several, as CSV or as `.h5`.

An `.h5` is a pandas table. It is read without PyTables, which would run the pickles in it.
"""

import pickletools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import is_number, listing, plain_name
from dragonfly_env.footage.tracks.file import MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, object_name
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

Labels = list[tuple[str, ...]]
Index = np.ndarray | list[str]
"""Each row's frame, or the path of its image."""


def read(file: TrackFile) -> Objects | None:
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
        paths = ["/".join(cells) for cells in zip(*map(columns.text, index_places), strict=True)]
        index = columns.frames(first) if is_number(paths[0].strip("/")) else paths
        return _track(file.path, index, len(levels) > 1, columns.numbers(*places))

    return {name: partial(read_part, places) for name, places in parts.items()}


def _parts(labels: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Each body part's x, y and likelihood columns, from labels that end in the coordinate."""
    parts: dict[str, dict[str, int]] = {}
    for place, label in enumerate(labels):
        name = object_name(*(cell.strip() for cell in label[:-1]))
        parts.setdefault(name, {})[plain_name("".join(label[-1:]))] = place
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
    folders, images, frames = set(), [], []
    for image_path in index:
        *folder, image = re.split(r"[/\\]", image_path)
        number = re.search(r"(\d{1,9})\D*\.\w+$", image[-255:])
        if number is None:
            raise InputError(f"{path}: {image_path!r} is no frame number or numbered image")
        folders.add("/".join(folder))
        images.append(image)
        frames.append(int(number[1]))
    if len(folders) > 1:
        videos = listing(sorted(folders), 2)
        raise InputError(f"{path} labels more than one video ({videos}). Give one video's labels.")
    return replace(track, frames=np.array(frames, np.int64), images=images)


def _read_hdf5(file: TrackFile) -> tuple[Labels, Index, np.ndarray]:
    """The labels of the columns, the index and the values of the file's one pandas table."""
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
        labels, index, blocks = _unpack(arrays, groups[0].attrs)
        values = np.column_stack(blocks).astype(float, copy=False)
        if values.shape != (len(index), len(labels)):
            raise ValueError("its values don't fit its labels")
        return labels, index, values


def _unpack(arrays: dict[str, Any], attributes: Any) -> tuple[Labels, Index, list[np.ndarray]]:
    """The two layouts of `DataFrame.to_hdf`: predictions use "table", and labels "fixed"."""

    def read(name: str) -> np.ndarray:
        return arrays[name][()]

    def labels_of(axis: str) -> Labels:
        if axis in arrays:
            return [(name,) for name in _texts(read(axis))]
        count = attributes[f"{axis}_nlevels"]
        levels = [read(f"{axis}_level{i}")[read(f"{axis}_label{i}")] for i in range(count)]
        return list(zip(*map(_texts, levels), strict=True))

    if "table" in arrays:
        rows, kinds = read("table"), arrays["table"].attrs
        names = [name for name in rows.dtype.names or () if name.startswith("values_block")]
        labels = [label for name in names for label in _tuples(kinds[f"{name}_kind"])]
        index = _texts(rows["index"]) if rows["index"].dtype.kind == "S" else rows["index"]
        return labels, index, [rows[name] for name in names]
    blocks = range(attributes["nblocks"])
    is_numbered = "axis1" in arrays and arrays["axis1"].dtype.kind == "i"
    index = read("axis1") if is_numbered else list(map("/".join, labels_of("axis1")))
    labels = [label for block in blocks for label in labels_of(f"block{block}_items")]
    return labels, index, [read(f"block{block}_values") for block in blocks]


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
