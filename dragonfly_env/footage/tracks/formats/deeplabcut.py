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

from dragonfly_env.footage.tracks.cells import MAX_NUMBER, is_number, plain_name
from dragonfly_env.footage.tracks.file import MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.track import Objects, Track, object_name
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

Labels = list[tuple[str, ...]]
Frame = tuple[Labels, np.ndarray | list[str], np.ndarray]
"""A pandas table: its columns' labels, its rows' numbers or paths, and its values."""

_is_header = {"coords", "x", "y"}.issubset


def is_hdf5(file: TrackFile) -> bool:
    return file.signature == b"\x89HDF\r\n\x1a\n"


def recognizes(file: TrackFile) -> bool:
    return is_hdf5(file) or file.table.header(_is_header) is not None


def read(file: TrackFile) -> Objects:
    if is_hdf5(file):
        labels, index, values = _read_hdf5(file)
        parts = _parts([label[1:] for label in labels])
        is_stitched = any(len(label) > 3 for label in labels)
        return {
            name: partial(_track, file.path, index, values[:, places], is_stitched)
            for name, places in parts.items()
        }
    table = file.table
    header = table.required_header(_is_header, "scorer, bodyparts and coords")
    # The body parts stand right above the coordinates, and any individuals above them.
    above = [row for row in table.head if row.line < header.line]
    levels = [row for row in above[-2:-1] if "individuals" in row.names] + above[-1:]
    rows = [row.cells for row in (*levels, header)]
    parts = _parts(list(zip_longest(*rows, fillvalue="")))
    first = header.names.index("coords")
    # Newer label files spread an image's path over three columns, whose headers are empty.
    last = next((i for i, name in enumerate(header.names) if i > first and name), first + 1)
    index_places = range(first, last)

    def track(places: list[int]) -> Track:
        columns = table.below(header, [*index_places, *places])
        paths = ["/".join(cells) for cells in zip(*map(columns.text, index_places), strict=True)]
        index = columns.frames(first) if is_number(paths[0].strip("/")) else paths
        return _track(file.path, index, columns.numbers(*places), len(levels) > 1)

    return {name: partial(track, places) for name, places in parts.items()}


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


def _track(
    path: Path, index: np.ndarray | list[str], values: np.ndarray, is_stitched: bool
) -> Track:
    track = Track(values[:, :2], confidence=values[:, 2] if values.shape[1] > 2 else None)
    if isinstance(index, np.ndarray):
        # A table of individuals runs only from the first frame with a tracklet to the last.
        return replace(track, frames=index, is_complete=not is_stitched)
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
        first, second, *_ = sorted(folders)
        raise InputError(
            f"{path} labels more than one video ({first!r}, {second!r}). Give one video's labels."
        )
    return replace(track, frames=np.array(frames, np.int64), images=images)


def _read_hdf5(file: TrackFile) -> Frame:
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"{file.path} is HDF5, which needs an extra: pip install 'dragonfly-env[hdf5]'. "
            "Or give the CSV that DeepLabCut saves with save_as_csv=True."
        ) from error

    with reading(file.path, "DeepLabCut's HDF5"), h5py.File(file.path, "r") as store:
        groups = [store[key] for key in store if _is_inside(store, key)]
        groups = [group for group in groups if "pandas_type" in group.attrs]
        if len(groups) != 1:
            raise InputError(
                f"{file.path} holds {len(groups)} pandas tables, and a DeepLabCut file holds one. "
                "For a SLEAP project, use Export Analysis CSV. From another tool, export CSV."
            )
        frame = _Stored(file, groups[0])
        labels, index, values = frame.as_table() if "table" in groups[0] else frame.as_fixed()
        values[np.isinf(values)] = np.nan
        if values.shape != (len(index), len(labels)) or (np.abs(values) > MAX_NUMBER).any():
            raise ValueError("its values don't fit its labels, or are too large")
        return labels, index, values


def _is_inside(group: Any, name: str) -> bool:
    """Whether `name` is stored here, and is no link to another file."""
    return type(group.get(name, getlink=True)).__name__ == "HardLink"


class _Stored:
    """The two layouts of `DataFrame.to_hdf`: predictions use "table", and labels "fixed"."""

    def __init__(self, file: TrackFile, group: Any) -> None:
        self._file, self._group, self._bytes = file, group, 0

    def as_table(self) -> Frame:
        rows, attributes = self._array("table"), self._group["table"].attrs
        blocks = [name for name in rows.dtype.names or () if name.startswith("values_block")]
        labels = [label for name in blocks for label in _tuples(attributes[f"{name}_kind"])]
        values = np.column_stack([rows[name] for name in blocks]).astype(float, copy=False)
        if rows["index"].dtype.kind == "S":
            return labels, [path.decode() for path in rows["index"]], values
        return labels, rows["index"].astype(np.int64), values

    def as_fixed(self) -> Frame:
        blocks = range(self._group.attrs["nblocks"])
        values = np.column_stack([self._array(f"block{i}_values") for i in blocks]).astype(float)
        labels = [label for i in blocks for label in self._labels(f"block{i}_items")]
        if "axis1" in self._group and (index := self._array("axis1")).dtype.kind == "i":
            return labels, index.astype(np.int64), values
        return labels, ["/".join(label) for label in self._labels("axis1")], values

    def _labels(self, axis: str) -> Labels:
        if axis in self._group:
            return [(name,) for name in self._names(axis)]
        levels = []
        for level in range(self._group.attrs[f"{axis}_nlevels"]):
            names = self._names(f"{axis}_level{level}")
            levels.append([names[code] for code in self._array(f"{axis}_label{level}")])
        return list(zip(*levels, strict=True))

    def _names(self, name: str) -> list[str]:
        return [n.decode() if isinstance(n, bytes) else str(n) for n in self._array(name).tolist()]

    def _array(self, name: str) -> np.ndarray:
        dataset = self._group[name] if _is_inside(self._group, name) else None
        if dataset is None or dataset.external or dataset.is_virtual or dataset.dtype.hasobject:
            raise ValueError(f"{name} is missing, pickled or kept in another file. Export CSV.")
        self._bytes += dataset.nbytes
        self._file.check_limit(self._bytes, MAX_BYTES, "bytes unpacked")
        self._file.check_limit(len(dataset), MAX_ROWS, "rows")
        return dataset[()]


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
