"""A bound on the memory that solved value tables take, over all models together."""

import weakref
from typing import Any

import numpy as np

from dragonfly_env.utils.cache import GIB, LRUCache


class ValueCache(LRUCache[tuple[np.ndarray, Any]]):
    """Keeps the most recently used value tables within `max_bytes`, which you may set.

    A table that was dropped is solved again when it is next needed. The newest one stays even if
    it passes the bound on its own. A model's tables are freed with it.
    """

    def table(self, model: Any, discount: float) -> np.ndarray:
        """`model.solve(discount)`, read-only."""
        key = id(model), discount
        if (entry := self.get(key)) is None:
            table = model.solve(discount)
            table.flags.writeable = False
            watcher = weakref.ref(model, lambda _: self.discard(key))
            entry = self.keep(key, (table, watcher), table.nbytes)
        return entry[0]


value_cache = ValueCache(GIB, keep_newest=True)
"""The value tables that this process solved last. Set `max_bytes` to change its bound."""
