"""A bound on the memory that solved value tables take, over all models together."""

import threading
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from dragonfly_env.cache import GIB

if TYPE_CHECKING:
    from dragonfly_env.models.model import Model

_Key = tuple[int, float]


class ValueCache:
    """Keeps the most recently used value tables within `max_bytes`, which you may set.

    A table that was dropped is solved again when it is next needed. The newest one stays even if
    it passes the bound on its own. Each model holds its own tables, so they are freed with it.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._nbytes = 0
        self._entries: OrderedDict[_Key, tuple[weakref.ref[Model], int]] = OrderedDict()
        # The garbage collector may run while the lock is held, so it only leaves a note here.
        self._freed: list[_Key] = []
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        """The memory that the tables take now."""
        with self._lock:
            self._forget_freed()
            return self._nbytes

    def table(self, model: "Model", discount: float) -> np.ndarray:
        """`model.solve(discount)`, read-only."""
        key = id(model), discount
        if (table := model._solutions.get(discount)) is not None:
            with suppress(KeyError):
                self._entries.move_to_end(key)
            return table
        table = model.solve(discount)
        table.flags.writeable = False
        with self._lock:
            self._forget_freed()
            self._drop(key)
            model._solutions[discount] = table
            self._entries[key] = weakref.ref(model, lambda _: self._freed.append(key)), table.nbytes
            self._nbytes += table.nbytes
            self._shrink(self.max_bytes, keep=1)
        return table

    def clear(self) -> None:
        """Drop every table."""
        with self._lock:
            self._shrink(0, keep=0)

    def _shrink(self, max_bytes: int, keep: int) -> None:
        while self._nbytes > max_bytes and len(self._entries) > keep:
            self._release(*self._entries.popitem(last=False))

    def _forget_freed(self) -> None:
        while self._freed:
            self._drop(self._freed.pop())

    def _drop(self, key: _Key) -> None:
        if key in self._entries:
            self._release(key, self._entries.pop(key))

    def _release(self, key: _Key, entry: "tuple[weakref.ref[Model], int]") -> None:
        reference, nbytes = entry
        self._nbytes -= nbytes
        if (model := reference()) is not None:
            model._solutions.pop(key[1], None)


value_cache = ValueCache(GIB)
"""The value tables that this process solved last. Set `max_bytes` to change its bound."""
