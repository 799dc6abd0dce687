"""How the project's Numba kernels are compiled. Importing this loads Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, and caches on disk wherever Numba can write.

    Numba tries the source's folder and then the user's cache folder. If neither is writable it
    refuses to cache, and the kernel is compiled anew in each process.
    """
    if function is None:
        return partial(kernel, **options)
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:
        return numba.njit(function, nogil=True, **options)
