"""Digests that stay the same from one process and machine to the next."""

import hashlib

import numpy as np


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
