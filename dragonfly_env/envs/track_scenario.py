"""The scenarios of `DragonflyTrack-v0`, and an env's list of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dragonfly_env.models import TrackingModel
from dragonfly_env.models.live import LiveModel
from dragonfly_env.models.model import pick
from dragonfly_env.scenario import Scenario
from dragonfly_env.task import Task
from dragonfly_env.utils.cache import LRUCache
from dragonfly_env.utils.errors import InputError, whole_number

# A built-in task's scenario takes about 15 kB, and a few milliseconds to make again.
_MAX_SCENARIO_BYTES = 2**29
# Among more tasks than this, one seldom comes up again, so far fewer are kept.
_MANY_TASKS = 20_000
_MAX_BYTES_AMONG_MANY = 2**26

# Up to this preview, it is cheap and faster to store a state's position once for each target.
_SHORT_PREVIEW = 8


class TrackScenario(Scenario):
    """A `Task` under the options of a `DragonflyTrack-v0` env.

    The state observation is `(stage_terms[stage] − widen(state_terms[state])) / scale`.
    """

    model: TrackingModel
    start_options = ("position",)

    def __init__(
        self,
        task: Task,
        index: int,
        *,
        preview: int,
        model: Callable[..., TrackingModel] = TrackingModel,
        **rules: Any,
    ) -> None:
        self.task = task
        self.key, self.ancestors, self.index = task.key, task.ancestors, index
        make = LiveModel if task.is_live else model
        self.model = make(task.lattice, task.target_outcomes, task.target_probabilities, **rules)
        if not isinstance(self.model, TrackingModel):
            raise InputError(f"model must make a TrackingModel, and {model!r} made {self.model!r}")
        if self.model.is_lost(0, self.model.start):
            raise InputError(
                f"task {index} would start lost: its first target, {task.targets[0].tolist()}, is "
                f"more than lose_at={self.model.lose_at:g} regions from the tracker's start, "
                f"{list(task.start)}. Give a larger lose_at, or begin at a later frame."
            )
        self.rules = self.model.rules
        if type(self.model) not in (TrackingModel, LiveModel):
            self.rules += f" model={type(self.model).__qualname__}"
        self.region_size, self.preview = task.region_size, preview
        self.centers = self.model.positions
        self.regions_key = f"{task.footage.key} {task.lattice.origin} {task.region_size}"
        self._options = {"preview": preview, "model": model, **rules}

        self.scale = np.array([1, 1, 1] + [task.region_size] * (2 + 2 * preview), np.float32)

    @cached_property
    def stage_terms(self) -> np.ndarray:
        """A row for each stage: the time, and the targets that the observation shows."""
        task, stages = self.task, len(self.task.targets)
        expected = (task.target_outcomes * task.target_probabilities[..., np.newaxis]).sum(axis=1)
        terms = np.zeros((stages, len(self.scale)), np.float32)
        terms[:, 0] = np.arange(stages) / (stages - 1)
        padded = np.concatenate([expected, np.tile(expected[-1], (self.preview, 1))]).ravel()
        terms[:, 3:] = sliding_window_view(padded, 2 + 2 * self.preview)[::2]
        return terms

    @cached_property
    def state_terms(self) -> np.ndarray:
        """A row for each state: its position, scaled, and then as it is taken from a target."""
        _, height, width = self.task.footage.shape
        copies = self.preview + 1 if self.preview <= _SHORT_PREVIEW else 1
        terms = np.zeros((self.model.n_states, 3 + 2 * copies), np.float32)
        terms[:, 1:3] = -self.centers / (width, height)
        terms[:, 3:] = np.tile(self.centers, copies)
        return terms

    def widen(self, terms: np.ndarray) -> np.ndarray:
        """Rows of `state_terms`, as wide as the observation."""
        if self.preview <= _SHORT_PREVIEW:
            return terms
        return np.concatenate([terms, np.tile(terms[..., 3:], self.preview)], axis=-1)

    def posing(self, task: Task) -> "TrackScenario":
        """Return a scenario for another task, with this one's options and index."""
        return TrackScenario(task, self.index, **self._options)

    def observe(self, stage: int, states: Any) -> np.ndarray:
        return (self.stage_terms[stage] - self.widen(self.state_terms[states])) / self.scale

    def _candidates(self, observation: np.ndarray) -> np.ndarray:
        gaps = np.abs(self.state_terms[:, 1:3] + observation[1:3]).max(axis=1)
        return gaps.argmin(keepdims=True)

    def describe(self, stage: int, state: int, chance: float = 0.0) -> dict[str, Any]:
        model = self.model
        outcome = 0 if model.is_deterministic else pick(model.target_probabilities[stage], chance)
        position = model.positions[state].copy()
        target = model.target_outcomes[stage, outcome].copy()
        (x, y), (target_x, target_y) = position.tolist(), target.tolist()
        has_own_cost = type(model).cost is not TrackingModel.cost
        cost = (
            model.cost(stage, state) if has_own_cost else model.distance(x - target_x, y - target_y)
        )
        info = {
            "stage": stage,
            "state": state,
            "position": position,
            "target": target,
            "cost": float(cost),
            **self.identity,
            "action_mask": model.action_masks[state].copy(),
        }
        if model.cost_limit is not None:
            info["lost"] = info["cost"] > model.cost_limit
            if info["lost"]:
                info["cost"] = float(model.accumulate(stage, cost))
        return info

    def frame(self, stage: int, color: bool = False) -> np.ndarray:
        return self.task.footage.load(color=color)[stage]

    def state_from(self, options: Mapping[str, Any]) -> int:
        return self.task.lattice.state_at(options["position"])


class TrackScenarios(Sequence[TrackScenario]):
    """The scenarios of an env's tasks. Each is built when it is first used.

    Attributes:
        reach: the farthest, in regions along either axis, that a target can be from a tracker.
        region_sizes: the tasks' distinct region sizes, in ascending order.
        sample_tasks: every task that was given as a `Task`, and one built-in task that stands
            for those given by index.
    """

    def __init__(
        self, tasks: Any, live: bool, builtin_options: dict[str, Any], **options: Any
    ) -> None:
        self._tasks = _as_list(tasks)
        self._draw = partial(Task.live if live else Task.builtin, **builtin_options)
        self._options = options
        limit = _MAX_SCENARIO_BYTES if len(self) <= _MANY_TASKS else _MAX_BYTES_AMONG_MANY
        self._posed = LRUCache[TrackScenario](limit, keep_newest=True)

        distinct = self._tasks[:1] if isinstance(self._tasks, range) else self._tasks
        samples = [task for task in distinct if isinstance(task, Task)]
        if len(samples) < len(distinct):
            # All built-in tasks have one size, so one stands for them all.
            index = next(task for task in distinct if not isinstance(task, Task))
            samples.append(self._draw(index))
        elif builtin_options:
            raise InputError(f"{', '.join(builtin_options)} can only be given for built-in tasks")
        _check_live(samples, live, options)
        self.sample_tasks = tuple(samples)
        self.region_sizes = tuple(sorted({task.region_size for task in samples}))
        self.reach = max(map(_reach, samples))
        if options.get("lose_at") is not None:
            # A task that lose_at doesn't suit is refused now, and not when training first draws it.
            for index, task in enumerate(distinct):
                if isinstance(task, Task) and task.target_outcomes[0].tolist() != [[*task.start]]:
                    TrackScenario(task, index, **options)

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, index: Any) -> Any:
        if (scenario := self._posed.get(index)) is not None:
            return scenario
        index = range(len(self))[index]
        scenario = TrackScenario(self.task_at(index), index, **self._options)
        return self._posed.keep(index, scenario, _nbytes(scenario))

    def task_at(self, index: int) -> Task:
        """The task at this place in the list. No scenario or model is built for it."""
        task = self._tasks[index]
        if isinstance(task, Task):
            return task
        posed = self._posed.get(index)
        return self._draw(task) if posed is None else posed.task


def _check_live(tasks: Sequence[Task], live: bool, options: Mapping[str, Any]) -> None:
    if live and not all(task.is_live for task in tasks):
        raise InputError(
            "the live game needs tasks from Task.live, since its answer key rests on their chain. "
            "For other tasks with no future frames, give DragonflyTrackGame-v0 preview=0, past=3."
        )
    if any(task.is_live for task in tasks):
        if options["preview"]:
            raise InputError(
                f"a live task's future is hidden, and preview={options['preview']} would show it. "
                "Give preview=0, as DragonflyTrackLive-v0 does by default."
            )
        if options["model"] is not TrackingModel:
            raise InputError("a live task is solved on its chain, so it takes no model=")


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


def _nbytes(scenario: TrackScenario) -> int:
    """About the most memory that a scenario takes, Python's objects included."""
    model, width = scenario.model, len(scenario.scale)
    terms = len(scenario.task.targets) * width + model.n_states * min(width, 5 + 2 * _SHORT_PREVIEW)
    arrays = model.successors, model.positions, model.action_masks
    return 8000 + 4 * terms + sum(array.nbytes for array in arrays)


def _reach(task: Task) -> float:
    _, height, width = task.footage.shape
    points = task.target_outcomes.reshape(-1, 2)
    farthest = max(width, height, points.max(), ((width, height) - points).max())
    return float(np.ceil(farthest / task.region_size))
