"""The tasks of a benchmark, each with the name that its rows carry."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dragonfly_env import InputError, Task, load_task


@dataclass(frozen=True)
class NamedTask:
    """A task and its name.

    Attributes:
        drawn: it needs no file, so any machine can make its frames.
    """

    name: str
    task: Task
    drawn: bool = False

    @property
    def key(self) -> int:
        """The task's key."""
        return self.task.key


@dataclass(frozen=True)
class EnvTask:
    """A task that is built into its env, as the chase's is. It has no `Task`, and no footage."""

    name: str
    key: int


BenchTask = NamedTask | EnvTask


def builtin_tasks(
    indices: Iterable[int],
    *,
    difficulty: str = "medium",
    background: str | os.PathLike[str] | None = None,
    scenery: int | Sequence[int] | None = None,
    distractors: int = 0,
    shake: float = 0.0,
) -> list[NamedTask]:
    """Built-in tasks, named as in `builtin-3`, or `builtin-3 hard shake=0.5 on pond.jpg`.

    The options are `Task.builtin`'s. Given n sceneries, task `i` has the one at place `i % n`.
    """
    sceneries = scenery if isinstance(scenery, Sequence) else [scenery]
    if not sceneries:
        raise InputError("scenery must be a whole number or a list of them, not an empty list")
    tasks = []
    for index in indices:
        looks: dict[str, Any] = {
            "scenery": sceneries[index % len(sceneries)] if len(sceneries) > 1 else sceneries[0],
            "distractors": distractors,
            "shake": shake,
        }
        task = Task.builtin(index, difficulty=difficulty, background=background, **looks)
        words = [f"builtin-{index}", *[difficulty] * (difficulty != "medium")]
        if looks["scenery"] not in (None, index):
            words.append(f"scenery={looks['scenery']}")
        words += [f"{look}={looks[look]:g}" for look in ("distractors", "shake") if looks[look]]
        if background is not None:
            words.append(f"on {Path(background).name}")
        tasks.append(NamedTask(" ".join(words), task, drawn=background is None))
    return tasks


def clip_tasks(
    video: str | os.PathLike[str],
    track: str | os.PathLike[str],
    *,
    starts: Sequence[int] | None = None,
    **options: Any,
) -> list[NamedTask]:
    """A clip as one task, or as one for each first frame in `starts`, named as in `clip.mp4@4`.

    `options` are `load_task`'s. A region size or a stride that is chosen for the first start holds
    for the others.
    """
    name = Path(video).absolute().name
    if starts is None:
        return [NamedTask(name, load_task(video, track, **options))]
    tasks = []
    for start in starts:
        task = load_task(video, track, first_frame=start, **options)
        first, second = task.frame_numbers[:2].tolist()
        options.update(region_size=task.region_size, frame_stride=second - first)
        tasks.append(NamedTask(f"{name}@{start}", task))
    return tasks
