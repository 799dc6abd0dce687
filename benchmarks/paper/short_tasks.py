"""Tasks as short as the paper's, cut from longer ones by a rule that looks at no pixel."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice

import gymnasium as gym
import numpy as np

from agents import ExactDP, evaluate
from dragonfly_env import InputError, Task
from dragonfly_env.frames import Footage
from dragonfly_env.models import Lattice, TrackingModel
from dragonfly_env.utils.cache import digest

STATES = 30
"""The paper's estimate of the states at a task's last stage (section 3.3)."""

FEWEST_TASKS = 4
_MOST_STAGES = 10


class Excerpt(Footage):
    """The kept frames of `whole` from `first` up to `stop`."""

    def __init__(self, whole: Footage, first: int, stop: int) -> None:
        self._whole, self._first = whole, first
        self.shape = (stop - first, *whole.shape[1:])
        self.frame_numbers = whole.frame_numbers[first:stop]
        self._key = digest(whole.key, first, stop)

    @property
    def key(self) -> str:
        return self._key

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        with closing(self._whole.stream(color=color, start=self._first + start)) as frames:
            yield from islice(frames, self.shape[0] - start)


def builtin_tasks(count: int) -> list[Task]:
    """From each of the first built-in tasks, the excerpt in which greedy falls furthest behind."""
    return [hardest(excerpts(Task.builtin(index))) for index in range(count)]


def footage_tasks(task: Task, count: int) -> list[Task]:
    """Likewise, from each of `count` equal runs of one task's excerpts, or as many as there are."""
    candidates = excerpts(task)
    if len(candidates) < FEWEST_TASKS:
        raise InputError(
            f"the experiments need {FEWEST_TASKS} short tasks whose optimum isn't free, and "
            f"these {len(task.targets)} frames, with {len(task.lattice)} places for the tracker, "
            f"give {len(candidates)}. Give more frames, a smaller --frame-stride or a smaller "
            "--region-size."
        )
    runs = np.array_split(np.arange(len(candidates)), min(count, len(candidates)))
    return [hardest([candidates[index] for index in run]) for run in runs]


def excerpts(task: Task) -> list[Task]:
    """One from each frame on, up to the stage whose reachable states number nearest to 30."""
    stages, height, width = task.footage.shape
    found = []
    for first in range(stages):
        lattice = Lattice.through(
            task.targets[first], region_size=task.region_size, width=width, height=height
        )
        model = TrackingModel(lattice, task.targets[first : first + 1])
        misses = [abs(len(model.reachable(stage)) - STATES) for stage in range(_MOST_STAGES)]
        stop = first + 1 + int(np.argmin(misses))
        targets = task.targets[first:stop]
        # Two stages leave nothing to plan, and an optimal cost of 0 leaves no ratio to take.
        if first + 3 <= stop <= stages and TrackingModel(lattice, targets).solve()[0, model.start]:
            frames = Excerpt(task.footage, first, stop)
            found.append(Task(frames, targets, region_size=task.region_size))
    return found


def hardest(tasks: Sequence[Task]) -> Task:
    """The first of those in which greedy costs the most times the optimum."""
    return min(tasks, key=optimal_ratio)


def optimal_ratio(task: Task) -> float:
    """The optimal cost over greedy's."""
    env = gym.make("DragonflyTrack-v0", task=task, disable_env_checker=True)
    return evaluate(ExactDP(env), env).ratio_to_greedy
