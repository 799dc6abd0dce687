"""Whether a record of version 1 is intact. It has no checksum, but most figures in it repeat."""

import math
from typing import Any

import numpy as np

from agents.bench.records import MEASURES, Measures, Record
from agents.bench.run import Run
from agents.bench.tasks import BenchTask, NamedTask
from dragonfly_env.suite import ratio

_POINT = set(MEASURES)
_SCORE = {*_POINT, "optimal_cost", "greedy_cost", "positions"}


def is_consistent(record: Record, run: Run) -> bool:
    """Whether the record has the right shape for `run`, and its figures agree with each other."""
    try:
        texts = [*record.notes, *record.versions.values()]
        return (
            isinstance(record.notes, list)
            and all(isinstance(text, str) for text in texts)
            and len({len(curve) for curve in record.curves}) == 1
            and all(
                _task_agrees(*parts)
                for parts in zip(run.test, record.scores, record.curves, strict=True)
            )
        )
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        return False


def _task_agrees(named: BenchTask, score: Measures, curve: list[Measures]) -> bool:
    if not isinstance(named, NamedTask) or score.keys() != _SCORE:
        return False
    task, positions = named.task, np.array(score["positions"], float)
    unit = len(task.targets) * task.region_size**2
    return (
        positions.shape == task.targets.shape
        and np.square(positions - task.targets).sum() == score["cost"]
        and curve[-1] == {name: score[name] for name in _POINT}
        and all(_point_agrees(point, score, unit) for point in curve)
    )


def _point_agrees(point: Measures, score: Measures, unit: float) -> bool:
    cost, optimum = point["cost"], score["optimal_cost"]
    derived: dict[str, Any] = {
        "regret": cost - optimum,
        "normalized_regret": (cost - optimum) / unit,
        "ratio_to_greedy": ratio(cost, score["greedy_cost"]),
        "ratio_to_optimum": ratio(cost, optimum),
    }
    return (
        point.keys() == _POINT
        and all(point[name] == value for name, value in derived.items())
        and all(0 <= point[name] < math.inf for name in ("steps", "seconds", "cpu_seconds"))
    )
