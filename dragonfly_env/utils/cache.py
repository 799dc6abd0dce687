"""The one least-recently-used cache, which is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np

GIB = 2**30

# What Python spends on an entry's key, array header and links. Small features are mostly this.
_ENTRY_OVERHEAD = 400

T = TypeVar("T")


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
