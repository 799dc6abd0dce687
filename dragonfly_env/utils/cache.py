"""The cache in memory, the cache on disk, and digests for keys that hold on any machine."""

import hashlib
import io
import os
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.utils.errors import InputError, real_number
from dragonfly_env.utils.files import atomic_write

GIB = 2**30

# What Python spends on an entry's key, array header and links. Small features are mostly this.
_ENTRY_OVERHEAD = 400

# An entry on disk is a CRC-32 of its key and its content, and then an .npy file.
_SUBFOLDER = "arrays-v1"
_DEFAULT_GIB = 8
# A process measures the folder again whenever it has written this share of the bound.
_SLACK = 0.05
_ABANDONED_SECONDS = 3600

T = TypeVar("T")


def digest(*parts: object) -> str:
    """A hex digest of arrays, and of plain Python values by their `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).data)
        else:
            state.update(f"{part!r};".encode())
    return state.hexdigest()[:32]


def integer_key(*parts: object) -> int:
    """The digest as a 48-bit integer, which survives JSON, float64 and spreadsheets."""
    return int(digest(*parts)[:12], 16)


class LRUCache(Generic[T]):
    """Holds at most `max_bytes`. With `keep_newest`, the latest entry stays even if it is larger.

    Arrays are stored without a copy, and made read-only. Don't store a view: it would keep its
    whole base array in memory, uncounted. A copied or unpickled cache starts empty.
    """

    def __init__(self, max_bytes: int, keep_newest: bool = False) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._keep_newest = keep_newest
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        # Re-entrant, since the garbage collector may call `discard` while it is held.
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_bytes, self._keep_newest)

    def get(self, key: Hashable) -> T | None:
        """Return what is stored under `key`, or None."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def fetch(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what is stored under `key`. If nothing is, store what `make` returns."""
        return self.put(key, make()) if (value := self.get(key)) is None else value

    def put(self, key: Hashable, value: Any) -> T:
        """Store `value`, which has `nbytes`, and return it or what another thread stored first."""
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        entry = value, value.nbytes + _ENTRY_OVERHEAD
        with self._lock:
            if (kept := self._entries.setdefault(key, entry)) is entry:
                self.nbytes += entry[1]
            while self.nbytes > self.max_bytes and len(self._entries) > self._keep_newest:
                _, (_, freed) = self._entries.popitem(last=False)
                self.nbytes -= freed
        return kept[0]

    def discard(self, key: Hashable) -> None:
        """Drop what is stored under `key`, if anything is."""
        with self._lock:
            _, freed = self._entries.pop(key, (None, 0))
            self.nbytes -= freed

    def clear(self) -> None:
        """Drop everything."""
        with self._lock:
            self._entries.clear()
            self.nbytes = 0


class DiskCache:
    """The folder that keeps shrunk frames and video metadata between runs. Use `disk_cache`.

    Any number of processes can share it, and it is safe to delete. An entry that is missing, is
    damaged or couldn't be written is computed again.
    """

    def __init__(self) -> None:
        self._written: dict[Path, int] = {}

    @property
    def folder(self) -> Path:
        """`DRAGONFLY_CACHE`, or by default `dragonfly` in the user's cache folder."""
        if chosen := os.environ.get("DRAGONFLY_CACHE"):
            return Path(chosen).expanduser()
        from platformdirs import user_cache_path

        return user_cache_path("dragonfly", appauthor=False)

    @property
    def max_bytes(self) -> int:
        """The size limit, which is `DRAGONFLY_CACHE_GIB` or 8 GiB.

        Past it, the least recently used entries are deleted.
        """
        text = os.environ.get("DRAGONFLY_CACHE_GIB") or _DEFAULT_GIB
        try:
            return int(real_number("DRAGONFLY_CACHE_GIB", float(text)) * GIB)
        except ValueError:
            raise InputError(
                f"DRAGONFLY_CACHE_GIB must be a number of at least 0, not {text!r}"
            ) from None

    def __contains__(self, key: str) -> bool:
        return os.access(self._path(key), os.R_OK)

    def get(self, key: str) -> np.ndarray | None:
        """Return the array stored under `key`, or None if it is missing or damaged."""
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        content = stored[4:]
        if stored[:4] != _checksum(key, content):
            _remove(path)
            return None
        with suppress(OSError):
            os.utime(path)
        array: np.ndarray = np.load(io.BytesIO(content), allow_pickle=False)
        return array

    def put(self, key: str, array: np.ndarray) -> None:
        """Keep `array` under `key`, if the disk and the bound allow."""
        path, max_bytes = self._path(key), self.max_bytes
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        content = buffer.getvalue()
        if len(content) > max_bytes * (1 - _SLACK):
            return
        written = self._written.get(path.parent, max_bytes) + len(content)
        if written > max_bytes * _SLACK:
            self._shrink_to(max_bytes * (1 - _SLACK) - len(content))
            written = 0
        self._written[path.parent] = written
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path, sync=False) as file:
                file.write(_checksum(key, content) + content)

    def fetch(self, key: str, make: Callable[[], ArrayLike]) -> np.ndarray:
        """Return the array under `key`, which `make` makes if it isn't there."""
        if (array := self.get(key)) is None:
            self.put(key, array := np.asarray(make()))
        return array

    def clear(self) -> None:
        """Delete every entry. Other files in the folder are left alone."""
        self._shrink_to(0)

    def _path(self, key: str) -> Path:
        return self.folder / _SUBFOLDER / digest(key)

    def _files(self) -> Iterator[tuple[Path, os.stat_result]]:
        with suppress(OSError):
            for path in (self.folder / _SUBFOLDER).iterdir():
                with suppress(OSError):  # Another process may just have removed it.
                    yield path, path.stat()

    def _shrink_to(self, limit: float) -> None:
        kept = 0
        for path, status in sorted(self._files(), key=lambda file: -file[1].st_mtime_ns):
            if path.name.startswith("."):  # It is being written, unless its writer was killed.
                if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    _remove(path)
            elif (kept := kept + status.st_size) > limit:
                _remove(path)


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(digest(key).encode())).to_bytes(4, "little")


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


disk_cache = DiskCache()
"""The disk cache. `disk_cache.clear()` empties it."""
