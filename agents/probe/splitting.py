"""Keeping the tasks that are fitted on apart from those that are scored."""

from collections.abc import Sequence

import numpy as np

from dragonfly_env import InputError, Task
from dragonfly_env.utils.errors import whole_number


def split_by_clip(tasks: Sequence[Task], *, seed: int = 0) -> tuple[list[Task], list[Task]]:
    """Training tasks, and test tasks from a third of the clips. No clip is in both.

    Each list takes one task from every clip before it takes a second from any, so that the start
    of a list is as varied as it can be.
    """
    clips = _shuffled_clips(tasks, seed)
    if len(clips) < 2:
        raise InputError(f"holding out by clip takes at least two clips, not {len(clips)}")
    count = round(len(clips) / 3)
    return _in_turns(clips[count:]), _in_turns(clips[:count])


def varied_first(tasks: Sequence[Task]) -> list[Task]:
    """The tasks of real clips in a fixed, shuffled order, in which the clips take turns."""
    return _in_turns(_shuffled_clips(tasks, 0))


def clusters_of(tasks: Sequence[Task]) -> list[str | int]:
    """Each task's clip. A task that has none stands alone."""
    return [task.clip or index for index, task in enumerate(tasks)]


def check_unseen(train: Sequence[Task], test: Sequence[Task]) -> None:
    """Refuse test tasks that share a task or a clip with the training tasks."""
    clips = {task.clip for task in train} & {task.clip for task in test} - {None}
    if clips or set(train) & set(test):
        shared = f"the clip {min(map(str, clips))}" if clips else "a task"
        raise InputError(
            f"train and test share {shared}, and the scores are of unseen tasks. "
            "split_by_clip(tasks) makes two lists that share none."
        )


def _shuffled_clips(tasks: Sequence[Task], seed: int) -> list[list[Task]]:
    by_clip: dict[str | int, list[Task]] = {}
    for cluster, task in zip(clusters_of(tasks), tasks, strict=True):
        by_clip.setdefault(cluster, []).append(task)
    rng, clips = np.random.default_rng(whole_number("seed", seed)), list(by_clip.values())
    shuffled = [clips[index] for index in rng.permutation(len(clips))]
    return [[clip[index] for index in rng.permutation(len(clip))] for clip in shuffled]


def _in_turns(clips: list[list[Task]]) -> list[Task]:
    turns = [pair for clip in clips for pair in enumerate(clip)]
    return [task for _, task in sorted(turns, key=lambda pair: pair[0])]
