"""Timing in turns, so that a change in the machine's load falls on both sides alike."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What every group of rows is given. `data` holds the real clips, in `clips/`."""

    data: Path | None
    repeats: int
    many_tasks: tuple[int, ...] = ()


@dataclass(frozen=True)
class Row:
    """Two rates, in `unit`, and the least that their ratio should be. With no peer, one figure."""

    work: str
    peer: str
    goal: float | None
    ours: float
    theirs: float | None
    unit: str
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / (self.theirs or math.nan)


def alternate(*runs: Callable[[], float], repeats: int) -> list[float]:
    """Each run's median rate, after a warm-up. A run returns how many units of work it did."""
    for run in runs:
        run()
    rates: list[list[float]] = [[] for _ in runs]
    for _ in range(repeats):
        for run, own in zip(runs, rates, strict=True):
            start = time.perf_counter()
            units = run()
            own.append(units / (time.perf_counter() - start))
    return [statistics.median(own) for own in rates]
