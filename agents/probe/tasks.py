"""The tasks that readouts are fitted and scored on, and their frames as an encoder sees them."""

from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env import InputError, Task, load_suite
from dragonfly_env.codes.image_models import Shape
from dragonfly_env.envs import core_of
from dragonfly_env.suite.suite import Suite, optimum_loses
from dragonfly_env.utils.disk_cache import disk_cache
from dragonfly_env.utils.errors import one_of, whole_number
from dragonfly_env.utils.hashing import digest


def game_of(tasks: Sequence[Task]) -> gym.Env:
    """An env with the game's rules, which draws no scene."""
    rules = {name: Suite.observation[name] for name in ("lose_at", "preview")}
    return gym.make("DragonflyTrack-v0", task=tasks, **rules)


def can_be_won(task: Task) -> bool:
    """Whether the optimal policy keeps this target in the game, so that a score means something."""
    return not optimum_loses(core_of(game_of([task])).scenarios[0].model)


def as_tasks(name: str, tasks: Any) -> list[Task]:
    """A list of tasks, from one or from the name of one of the suite's drawn splits."""
    if isinstance(tasks, str):
        suite = load_suite()
        return suite[one_of(f"{name}, unless it is a list of tasks,", tasks, suite)]
    tasks = list(tasks) if np.iterable(tasks) else [tasks]
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise InputError(f"{name} must be a split's name, or a list of at least one Task")
    return tasks


def split_by_clip(tasks: Sequence[Task], *, seed: int = 0) -> tuple[list[Task], list[Task]]:
    """Training tasks, and test tasks from a third of the clips. No clip is in both.

    In each list the clips take turns, so that its start is as varied as it can be.
    """
    clips = shuffled_clips(tasks, seed)
    if len(clips) < 2:
        raise InputError(f"holding out by clip takes at least two clips, not {len(clips)}")
    count = round(len(clips) / 3)
    return in_turns(clips[count:]), in_turns(clips[:count])


def shuffled_clips(tasks: Sequence[Task], seed: int = 0) -> list[list[Task]]:
    """Each clip's tasks. A task that has no clip stands alone."""
    by_clip: dict[str | int, list[Task]] = {}
    for index, task in enumerate(tasks):
        by_clip.setdefault(task.clip or index, []).append(task)
    rng, clips = np.random.default_rng(whole_number("seed", seed)), list(by_clip.values())
    shuffled = [clips[index] for index in rng.permutation(len(clips))]
    return [[clip[index] for index in rng.permutation(len(clip))] for clip in shuffled]


def in_turns(groups: Sequence[Sequence[Any]]) -> list[Any]:
    """One item from every group, then a second from each, and so on."""
    return [item for item in chain(*zip_longest(*groups)) if item is not None]


def draw_frames(tasks: Sequence[Task], rng: np.random.Generator) -> list[tuple[int, int]]:
    """The frames that show their target, each a task's index and a stage. The tasks take turns."""
    by_task = []
    for index in rng.permutation(len(tasks)).tolist():
        places = target_places(tasks[index])
        shown = np.flatnonzero(((places > 0) & (places < 1)).all(axis=1))
        by_task.append([(index, stage) for stage in rng.permutation(shown).tolist()])
    return in_turns(by_task)


def frames_of(task: Task, shape: Shape) -> np.ndarray:
    """The task's whole frames at this shape, as uint8 `(stages, 3, rows, columns)`."""
    import cv2

    def shrunk() -> np.ndarray:
        stream = task.footage.stream(color=True)
        frames = [cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA) for frame in stream]
        return np.stack(frames)

    return np.moveaxis(stored(digest("RGB frames", pixels_key(task), shape), shrunk), -1, 1)


def pixels_key(task: Task) -> tuple[str, str]:
    """What identifies the task's frames."""
    return task.footage.key, task.footage.renderer


def stored(key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """The array in the disk cache, which `make` makes if it isn't there."""
    if (array := disk_cache.get(key)) is None:
        disk_cache.put(key, array := make())
    return array


def target_places(task: Task) -> np.ndarray:
    """Each stage's target `(x, y)`, as shares of the frame's width and height."""
    return (task.targets + 0.5) / task.footage.shape[:0:-1]
