"""A cache of arrays that is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import numpy as np

GIB = 2**30

# What Python spends on an entry's key, array header and links. Small features are mostly this.
_ENTRY_OVERHEAD = 400


class ArrayCache:
    """A least-recently-used cache of arrays, which holds at most `max_bytes`.

    A copied or unpickled cache starts empty. With `keep_newest`, the latest array stays even if it
    alone is larger than the bound.
    """

    def __init__(self, max_bytes: int, keep_newest: bool = False) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._keep_newest = keep_newest
        self._arrays: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayCache, (self.max_bytes, self._keep_newest)

    def get(self, key: Hashable) -> np.ndarray | None:
        """Return the read-only array stored under `key`, or None."""
        try:
            self._arrays.move_to_end(key)
            return self._arrays[key]
        except KeyError:
            return None

    def put(self, key: Hashable, array: np.ndarray) -> np.ndarray:
        """Store `array` without copying it, make it read-only, and return it.

        Don't store a view: it would keep its whole base array in memory, uncounted.
        """
        array.flags.writeable = False
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self.nbytes += array.nbytes + _ENTRY_OVERHEAD
            while self.nbytes > self.max_bytes and len(self._arrays) > self._keep_newest:
                _, oldest = self._arrays.popitem(last=False)
                self.nbytes -= oldest.nbytes + _ENTRY_OVERHEAD
        return array

    def clear(self) -> None:
        """Drop every array."""
        with self._lock:
            self._arrays.clear()
            self.nbytes = 0
