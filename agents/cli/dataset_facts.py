"""What `inspect` prints about a folder of clips."""

from collections.abc import Iterator, Sequence

import numpy as np

from dragonfly_env import Task
from dragonfly_env.footage.datasets.dataset import Dataset
from dragonfly_env.footage.datasets.difficulty import PREVIEW, Difficulty, measure
from dragonfly_env.utils.progress import progress

# Past this many values in a task's table, the summary would take longer than the load.
_MOST_VALUES = 5_000_000


def dataset_facts(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Labels and texts: a line for each clip, then the totals, then what needs attention."""
    measured: list[Difficulty] = []
    lines = []
    for clip, tasks in progress(dataset.clips, "Solving the tasks"):
        difficulties = [each for task in tasks if (each := _measure(task))]
        measured += difficulties
        first, second = tasks[0].frame_numbers[:2]
        reading, breaks = clip.pairing.reading, len(clip.flight.pieces) - 1
        stages = _span([len(task.targets) for task in tasks])
        parts = [
            f"{_count(len(tasks), 'task')} of {stages} stages",
            f"stride {second - first}",
            f"region {tasks[0].region_size} px",
        ]
        if ratios := [d.greedy / d.optimal for d in difficulties if d.optimal]:
            parts.append(f"greedy costs {_span(ratios, '.2f')} times the optimum")
        if breaks:
            parts.append(f"split at {_count(breaks, 'cut')} or long {_plural(breaks, 'gap')}")
        if len(reading.objects) > 1:
            parts.append(f"follows {reading.selected!r} of {len(reading.objects)} objects")
        lines.append(f"{clip.name}: {', '.join(parts)}")
    for index, line in enumerate(lines):
        yield "" if index else "Clips", line

    tasks = dataset.tasks
    yield "Folder", str(dataset.folder)
    yield "Format", "; ".join(dict.fromkeys(c.pairing.reading.format for c, _ in dataset.clips))
    yield (
        "Tasks",
        f"{_count(len(tasks), 'task')} from {_count(dataset.clip_count, 'clip')}, with "
        f"{sum(len(task.targets) for task in tasks):,} stages in all",
    )
    if solved := [d for d in measured if d.optimal]:
        yield (
            "Greedy",
            f"costs a median of {np.median([d.greedy / d.optimal for d in solved]):.2f} times the "
            f"optimum, and over 1.2 times on {sum(d.planning_matters for d in measured)} of "
            f"{_count(len(measured), 'task')}",
        )
        yield (
            "Lookahead",
            f"of {PREVIEW} stages stays near the target, and within 1.1 times the optimum, on "
            f"{sum(d.can_be_followed for d in measured)} of {_count(len(measured), 'task')}",
        )
    for name, doubt in dataset.doubts:
        yield "Warning", f"{name}: {doubt}"
    for name, kept in dataset.copies:
        yield "Copy", f"{name} was left out, as a copy of {kept}"
    yield "Skipped", _count(len(dataset.skipped), "clip") if dataset.skipped else "none"
    for name, reason in dataset.skipped:
        yield from (("", line) for line in f"{name}: {reason}".splitlines())


def _measure(task: Task) -> Difficulty | None:
    stages, height, width = task.footage.shape
    if stages * len(task.lattice) > _MOST_VALUES:
        return None
    return measure(task.targets, task.region_size, width, height)


def _span(values: Sequence[float], spec: str = "") -> str:
    return " to ".join(dict.fromkeys(format(value, spec) for value in (min(values), max(values))))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {_plural(number, noun)}"


def _plural(number: int, noun: str) -> str:
    return noun if number == 1 else f"{noun}s"
