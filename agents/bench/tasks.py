"""The tasks of a benchmark, each with the name that its rows carry."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dragonfly_env import Task, load_task


@dataclass(frozen=True)
class NamedTask:
    """A task and its name. One that is `drawn` needs no file, so any machine can make it."""

    name: str
    task: Task
    drawn: bool = False


def builtin_tasks(
    indices: Iterable[int],
    *,
    difficulty: str = "medium",
    background: str | os.PathLike[str] | None = None,
) -> list[NamedTask]:
    """Built-in tasks, named as in `builtin-3`, or `builtin-3 hard on pond.jpg`."""
    suffix = "" if difficulty == "medium" else f" {difficulty}"
    if background is not None:
        suffix += f" on {Path(background).name}"
    return [
        NamedTask(
            f"builtin-{index}{suffix}",
            Task.builtin(index, difficulty=difficulty, background=background),
            drawn=background is None,
        )
        for index in indices
    ]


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
