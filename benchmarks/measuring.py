"""Time and peak memory of a piece of work, in a process of its own."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measurement:
    """What the work returned, the seconds that it took, and its process's peak resident bytes."""

    result: Any
    seconds: float
    peak_bytes: int


def measure(work: Callable[..., Any], *arguments: Any) -> Measurement:
    """Run `work(*arguments)` in a new process, so that nothing earlier counts or is warm."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, work, arguments).result()


def _run(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Measurement:
    start = time.perf_counter()
    result = work(*arguments)
    return Measurement(result, time.perf_counter() - start, _peak_bytes())


def _peak_bytes() -> int:
    if sys.platform == "linux":
        # Linux's getrusage would start from the parent's peak.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
