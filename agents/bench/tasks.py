"""The tasks of a benchmark, each with the name that its rows carry."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dragonfly_env import InputError, Suite, Task, load_task


@dataclass(frozen=True)
class NamedTask:
    """A task, and the name that it has in the results.

    Attributes:
        split: the suite's split that it is from, if any.
        cluster: its flight or clip within that split. A bootstrap draws a cluster's tasks together.
    """

    name: str
    task: Task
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
        tasks.append(NamedTask(" ".join(words), task))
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


def split_tasks(suite: Suite, name: str, *, quick: bool) -> tuple[NamedTask, ...]:
    """Return a split's tasks, with names like `wild-test/3` or `real-test/CLIP@FRAME`.

    With `quick`, they are only those over its first background.
    """
    split = suite.splits[name]
    if split.clips and not suite.data:
        raise InputError(
            f"{name} needs the real clips. Give their folder as --data, or to load_suite as "
            "data=. docs/datasets.md says how to get them."
        )
    named = named_tasks(name, suite[name])
    if quick and split.clips:
        return tuple(each for each in named if each.cluster == named[0].cluster)
    return named[:: len(split.sceneries)] if quick else named


def named_tasks(split: str, tasks: Sequence[Task]) -> tuple[NamedTask, ...]:
    """Name each task by its split, and by its place there or its clip and first frame."""
    return tuple(
        NamedTask(f"{split}/{task.clip}@{task.frame_numbers[0]}", task, split, task.clip)
        if task.clip
        else NamedTask(f"{split}/{place}", task, split, str(place))
        for place, task in enumerate(tasks)
    )


def stored_task(name: str, key: int = 0) -> EnvTask:
    """Return a task of `split_tasks` that a file knows only by its name."""
    split, _, rest = name.partition("/")
    return EnvTask(name, key, split, rest.partition("@")[0])


def scored_tasks(
    suite: Suite, splits: Sequence[str] | None, *, quick: bool, training: bool = False
) -> dict[str, tuple[NamedTask, ...]]:
    """The tasks of these splits. The default is the test splits, or those of a trial if `quick`."""
    if splits is None:
        splits = suite.trial_splits if quick else suite.test_splits
    known = [name for name, split in suite.splits.items() if training or split.role != "train"]
    names = in_order("score on", splits, known)
    return {name: split_tasks(suite, name, quick=quick) for name in names}


def in_order(purpose: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    """These splits or looks in the suite's order, since the order is part of a run's key."""
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, Iterable) or not all(isinstance(name, str) for name in listed):
        raise InputError(f"give what to {purpose} by name: one or more of {', '.join(known)}")
    asked = {name if name in known else name.lower().replace("_", "-") for name in listed}
    if not asked or not asked <= set(known):
        what = ", ".join(map(repr, sorted(asked - set(known)))) or "nothing"
        raise InputError(f"can't {purpose} {what}. Give one or more of {', '.join(known)}.")
    return [name for name in known if name in asked]
