"""A pandas table in an HDF5 file, read without PyTables, which would run the pickles in it."""

import pickletools
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.columns import MAX_NUMBER
from dragonfly_env.footage.tracks.file import MAX_BYTES, MAX_ROWS, TrackFile
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

SIGNATURE = b"\x89HDF\r\n\x1a\n"

Labels = list[tuple[str, ...]]


def read_data_frame(file: TrackFile) -> tuple[Labels, np.ndarray | list[str], np.ndarray]:
    """The columns' labels, the rows' numbers or paths, and the values `(rows, columns)`."""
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
                "From SLEAP or another tool, export CSV."
            )
        frame = _Frame(file, groups[0])
        labels, index, values = frame.as_table() if "table" in groups[0] else frame.as_fixed()
        values[np.isinf(values)] = np.nan
        if values.shape != (len(index), len(labels)) or (np.abs(values) > MAX_NUMBER).any():
            raise ValueError("its values don't fit its labels, or are too large")
        return labels, index, values


def _is_inside(group: Any, name: str) -> bool:
    """Whether `name` is stored here, and is no link to another file."""
    return type(group.get(name, getlink=True)).__name__ == "HardLink"


class _Frame:
    """The two layouts of `DataFrame.to_hdf`: predictions use "table", and labels "fixed"."""

    def __init__(self, file: TrackFile, group: Any) -> None:
        self._file = file
        self._group = group
        self._bytes = 0

    def as_table(self) -> tuple[Labels, np.ndarray | list[str], np.ndarray]:
        rows, attributes = self._array("table"), self._group["table"].attrs
        blocks = [name for name in rows.dtype.names or () if name.startswith("values_block")]
        labels = [label for name in blocks for label in _tuples(attributes[f"{name}_kind"])]
        values = np.column_stack([rows[name] for name in blocks]).astype(float, copy=False)
        if rows["index"].dtype.kind == "S":
            return labels, [path.decode() for path in rows["index"]], values
        return labels, rows["index"].astype(np.int64), values

    def as_fixed(self) -> tuple[Labels, np.ndarray | list[str], np.ndarray]:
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
