"""A `Task` as `DragonflyTrack-v0` poses it, and the env's list of them."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from dragonfly_env.errors import InputError, whole_number
from dragonfly_env.models import TrackingModel
from dragonfly_env.models.model import pick
from dragonfly_env.scenario import Scenario
from dragonfly_env.task import Task

# A built-in task's scenario takes about 30 kB, and a few milliseconds to make again.
_SCENARIOS_KEPT = 2048


class TrackScenario(Scenario):
    """The state observation is `(stage_terms[stage] − state_terms[state]) / scale`."""

    model: TrackingModel
    start_options = ("position",)

    def __init__(self, task: Task, index: int, *, preview: int, **rules: Any) -> None:
        self.task = task
        self.key, self.ancestors, self.index = task.key, task.ancestors, index
        self.model = model = TrackingModel(
            task.lattice, task.target_outcomes, task.target_probabilities, **rules
        )
        self.rules = f"controls={model.controls.tolist()} power={model.power} slip={model.slip}"
        self.region_size, self.preview = task.region_size, preview
        self.centers = model.positions
        self.scenery = f"{task.footage.key} {task.lattice.origin} {task.region_size}"
        self._options = {"preview": preview, **rules}

        stages, height, width = task.footage.shape
        expected = (task.target_outcomes * task.target_probabilities[..., np.newaxis]).sum(axis=1)
        ahead = np.minimum(np.add.outer(np.arange(stages), np.arange(preview + 1)), stages - 1)
        self.stage_terms = np.zeros((stages, 5 + 2 * preview), np.float32)
        self.stage_terms[:, 0] = np.arange(stages) / (stages - 1)
        self.stage_terms[:, 3:] = expected[ahead].reshape(stages, -1)
        self.state_terms = np.zeros((model.n_states, 5 + 2 * preview), np.float32)
        self.state_terms[:, 1:3] = -model.positions / (width, height)
        self.state_terms[:, 3:] = np.tile(model.positions, preview + 1)
        self.scale = np.array([1, 1, 1] + [task.region_size] * (2 + 2 * preview), np.float32)

    def posing(self, task: Task) -> "TrackScenario":
        """Another task under the same rules, in this one's place."""
        return TrackScenario(task, self.index, **self._options)

    def observe(self, stage: int, states: Any) -> np.ndarray:
        return (self.stage_terms[stage] - self.state_terms[states]) / self.scale

    def describe(self, stage: int, state: int, chance: float = 0.0) -> dict[str, Any]:
        model = self.model
        outcome = 0 if model.is_deterministic else pick(model.target_probabilities[stage], chance)
        position = model.positions[state].copy()
        target = model.target_outcomes[stage, outcome].copy()
        (x, y), (target_x, target_y) = position.tolist(), target.tolist()
        return {
            "stage": stage,
            "state": state,
            "position": position,
            "target": target,
            "cost": float(model.distance(x - target_x, y - target_y)),
            "task_index": self.index,
            "task_key": self.key,
            "action_mask": model.action_masks[state].copy(),
        }

    def frame(self, stage: int, color: bool = False) -> np.ndarray:
        return self.task.footage.load(color=color)[stage]

    def state_from(self, options: Mapping[str, Any]) -> int:
        return self.task.lattice.state_at(options["position"])


class TrackScenarios(Sequence[TrackScenario]):
    """An env's tasks, each a `Task` or a built-in one's index, and each posed when first used.

    Attributes:
        reach: the farthest, in regions along either axis, that a target can be from a tracker.
        region_sizes: the tasks' distinct region sizes, in ascending order.
        sample_tasks: every task that was given as a `Task`, and one built-in task that stands
            for those given by index.
    """

    def __init__(self, tasks: Any, builtin_options: dict[str, Any], **options: Any) -> None:
        self._tasks = _as_list(tasks)
        self._builtin_options = builtin_options
        self._options = options
        self._posed: OrderedDict[int, TrackScenario] = OrderedDict()

        distinct = self._tasks[:1] if isinstance(self._tasks, range) else self._tasks
        samples = [task for task in distinct if isinstance(task, Task)]
        if len(samples) < len(distinct):
            # All built-in tasks have one size, so one stands for them all.
            index = next(task for task in distinct if not isinstance(task, Task))
            samples.append(Task.builtin(index, **builtin_options))
        elif builtin_options:
            raise InputError(f"{', '.join(builtin_options)} can only be given for built-in tasks")
        self.sample_tasks = tuple(samples)
        self.region_sizes = tuple(sorted({task.region_size for task in samples}))
        self.reach = max(map(_reach, samples))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_posed": OrderedDict()}

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, index: Any) -> Any:
        if index in self._posed:
            self._posed.move_to_end(index)
            return self._posed[index]
        index = range(len(self))[index]
        self._posed[index] = scenario = TrackScenario(self.task_at(index), index, **self._options)
        if len(self._posed) > _SCENARIOS_KEPT:
            self._posed.popitem(last=False)
        return scenario

    def task_at(self, index: int) -> Task:
        """The task at this place in the list. No scenario or model is built for it."""
        task = self._tasks[index]
        if isinstance(task, Task):
            return task
        posed = self._posed.get(index)
        return Task.builtin(task, **self._builtin_options) if posed is None else posed.task


def _as_list(tasks: Any) -> Sequence[Any]:
    if isinstance(tasks, Task | Integral):
        tasks = [tasks]
    if not isinstance(tasks, list | tuple | range | np.ndarray) or not len(tasks):
        raise InputError(
            f"task must be a built-in task's index, a Task, or a list of them, not {tasks!r}. "
            "For files, give video= and track=."
        )
    if isinstance(tasks, range):
        whole_number("task", min(tasks[0], tasks[-1]))
        return tasks
    return [task if isinstance(task, Task) else whole_number("task", task) for task in tasks]


def _reach(task: Task) -> float:
    _, height, width = task.footage.shape
    points = task.target_outcomes.reshape(-1, 2)
    farthest = max(width, height, points.max(), ((width, height) - points).max())
    return float(np.ceil(farthest / task.region_size))
