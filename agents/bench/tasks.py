"""The tasks of a benchmark, each with the name that its rows carry."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dragonfly_env import InputError, Task, load_task


@dataclass(frozen=True)
class NamedTask:
    """A task, and the name that it has in the results.

    Attributes:
        drawn: whether its frames are drawn without any file, so that any machine can make them.
        split: the suite's split that it is from, if any.
        cluster: its flight or clip within that split. A bootstrap draws a cluster's tasks together.
    """

    name: str
    task: Task
    drawn: bool = False
    split: str = ""
    cluster: str = ""

    @property
    def key(self) -> int:
        """The task's key."""
        return self.task.key


@dataclass(frozen=True)
class EnvTask:
    """A task that has no `Task` here: it is built into its env, or was read from a results file."""

    name: str
    key: int
    split: str = ""
    cluster: str = ""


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
    """Return built-in tasks, with names like `builtin-3` or `builtin-3 hard shake=0.5 on pond.jpg`.

    The options are those of `Task.builtin`. With a list of n sceneries, task `i` gets
    `scenery[i % n]`.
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
    """Return a clip as one task, or as one task for each first frame in `starts`.

    Their names are like `clip.mp4@4`. `options` are those of `load_task`. A region size or a stride
    that is chosen for the first start is used for the others.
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
