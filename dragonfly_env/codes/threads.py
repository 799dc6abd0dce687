"""Sharing a batch of tiles among threads, without touching any global setting."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

CHUNK = 256
"""Tiles a call: enough to outweigh Python's overhead, few enough to stay in the CPU's cache."""

_IMPORTING_PROCESS = os.getpid()


@cache
def _available_cores() -> int:
    from joblib import cpu_count  # Unlike os.cpu_count, it heeds affinity and container quotas.

    return cpu_count()


def default_threads() -> int:
    """One in a worker process. Otherwise the available cores, at most `OMP_NUM_THREADS`."""
    if multiprocessing.parent_process() or os.getpid() != _IMPORTING_PROCESS:
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = _available_cores()
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores


def map_chunks(work: Callable[[slice], Any], count: int, threads: int | None) -> list[Any]:
    """Call `work` on slices that cover `range(count)`, and list what it returns."""
    chunks = [slice(start, start + CHUNK) for start in range(0, count, CHUNK)]
    threads = min(threads or default_threads(), len(chunks)) if len(chunks) > 1 else 1
    if threads == 1:
        return list(map(work, chunks))
    # A pool that outlived the call would be dead in a forked child.
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, chunks))
