"""`DragonflyTrack-v0`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dragonfly_env.builtin.footage import LOOKS
from dragonfly_env.envs.base import ModelEnv
from dragonfly_env.envs.render import FrameCursor, draw_stage
from dragonfly_env.footage import load_task
from dragonfly_env.models import LiveModel, TrackingModel
from dragonfly_env.models.model import pick
from dragonfly_env.models.tracking import CONTROLS
from dragonfly_env.scenario import Scenario
from dragonfly_env.task import Task
from dragonfly_env.utils.cache import LRUCache
from dragonfly_env.utils.errors import InputError, UnknownKeywordError, flag, whole_number

MAX_PREVIEW = 1000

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

    def __init__(self, task: Task, index: int, *, preview: int, model: Any, **rules: Any) -> None:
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

    @property
    def nbytes(self) -> int:
        """About the most memory that this takes, Python's objects included."""
        model, width = self.model, len(self.scale)
        terms = len(self.task.targets) * width + model.n_states * min(width, 5 + 2 * _SHORT_PREVIEW)
        arrays = model.successors, model.positions, model.action_masks
        return 7600 + 4 * terms + sum(array.nbytes for array in arrays)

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
        if type(model).cost is TrackingModel.cost:
            cost = model.distance(x - target_x, y - target_y)
        else:
            cost = model.cost(stage, state)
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
        region_sizes: the tasks' distinct region sizes, in ascending order.
        sample_tasks: every task that was given as a `Task`, and one built-in task that stands
            for those given by index.
    """

    def __init__(self, tasks: Sequence[Any], live: bool, drawing: dict, **options: Any) -> None:
        self._tasks, self._options = tasks, options
        self._draw = partial(Task.live if live else Task.builtin, **drawing)
        limit = _MAX_SCENARIO_BYTES if len(self) <= _MANY_TASKS else _MAX_BYTES_AMONG_MANY
        self._posed = LRUCache[TrackScenario](limit, keep_newest=True)

        distinct = self._tasks[:1] if isinstance(self._tasks, range) else self._tasks
        samples = [task for task in distinct if isinstance(task, Task)]
        if len(samples) < len(distinct):
            # All built-in tasks have one size, so one stands for them all.
            index = next(task for task in distinct if not isinstance(task, Task))
            samples.append(self._draw(index))
        elif drawing:
            raise InputError(f"{', '.join(drawing)} can only be given for built-in tasks")
        if live and not all(task.is_live for task in samples):
            raise InputError(
                "the live game needs tasks from Task.live, since its answer key rests on their "
                "chain. For other tasks, give DragonflyTrackGame-v0 preview=0, past=3."
            )
        is_any_live = any(task.is_live for task in samples)
        if is_any_live and options["preview"]:
            raise InputError(
                f"a live task's future is hidden, and preview={options['preview']} would show it. "
                "Give preview=0, as DragonflyTrackLive-v0 does by default."
            )
        if is_any_live and options["model"] is not TrackingModel:
            raise InputError("a live task is solved on its chain, so it takes no model=")
        self.sample_tasks = tuple(samples)
        self.region_sizes = tuple(sorted({task.region_size for task in samples}))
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
        return self._posed.put(index, TrackScenario(self.task_at(index), index, **self._options))

    def task_at(self, index: int) -> Task:
        """The task at this place in the list. No scenario or model is built for it."""
        task = self._tasks[index]
        if isinstance(task, Task):
            return task
        posed = self._posed.get(index)
        return self._draw(task) if posed is None else posed.task


# skrl knows a Gymnasium env by its direct bases, so `gym.Env` is named again.
class TrackEnv(ModelEnv, gym.Env):
    """Follow a known target through the frames of a video, with five controls.

    The agent moves a square of `a` pixels, the *tracker*. The part of the frame that it covers is
    its *region*, and the positions that it can take form a *lattice*. A *task* is a sequence of
    frames with the target's position in each, and each frame is one *stage*, or time step.

    ## Actions
    `Action.LEFT, RIGHT, UP, DOWN, STAY` = 0…4. A move is one region long (`a` pixels). One that
    would leave the lattice stays in place, and is 0 in `info["action_mask"]`.

    ## Observation
    float32: `stage/(N−1)`, `x/width`, `y/height`, then `(target − position)/a` for this stage and
    the next `preview` stages. Past the end the last target repeats. A random target shows its
    expected position. The observation wrappers show pictures or their features instead.

    ## Reward
    Minus the cost of the stage entered, `|position − target|²` in px², divided by `a²`.
    With `lose_at=R`, it is `1 − cost/(R·a)²`, and 0 on the step that loses the target.

    ## Start and end
    N frames are N stages and N − 1 steps. The last step terminates, and nothing truncates.
    With `lose_at=R`, a step that ends more than R regions from the target terminates too.
    `reset` takes the options `task_index`, `stage`, `position` and `random_start`.

    ## Info
    `stage`, `state`, `position`, `target`, `cost`, `task_index`, `task_key`, `rules_key` and
    `action_mask`. `lose_at=R` adds `lost`. The step that loses the target costs `(R·a)²` for its
    own stage and for each that remains, so that a short episode and a whole one can be compared.

    Args:
        task: a built-in task's index, a `Task`, or a list or range of them for `reset` to draw
            from. They may differ in frame size and region size. By default, built-in task 0.
        live: play only live tasks, so that an index means `Task.live(index)`.
        video: a video file to make the task from. It needs `track`.
        track: a file with the target's positions in `video`.
        preview: how many future targets the observation shows.
        random_start: start each episode from a random stage and a random reachable position.
        slip: the probability that an action fails, and the tracker stays where it is.
        controls: the move `(dx, dy)` of each action, in regions, to replace the usual five.
        distance: `"absolute"` costs `|dx| + |dy|`, and divides rewards by `a`.
        lose_at: the distance, in regions, beyond which the target is lost. By default it never is.
        model: a subclass of `TrackingModel` with other costs or dynamics, or a function that takes
            the same arguments and makes one.
        difficulty: as for `Task.builtin`, and so are `scenery` and `background`.
        render_mode: `"rgb_array"` or `"human"`.
        **options: the looks of `Task.builtin`, such as `shake`, or the options of `load_task`.
    """

    scenario: TrackScenario
    scenarios: TrackScenarios

    def __init__(
        self,
        *,
        task: Any = None,
        live: bool = False,
        video: str | os.PathLike[str] | None = None,
        track: str | os.PathLike[str] | None = None,
        preview: int = 1,
        random_start: bool = False,
        slip: float = 0.0,
        controls: Any = CONTROLS,
        distance: str = "squared",
        lose_at: float | None = None,
        model: Callable[..., TrackingModel] = TrackingModel,
        difficulty: str | None = None,
        scenery: int | None = None,
        background: str | os.PathLike[str] | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        preview = whole_number("preview", preview, 0, MAX_PREVIEW)
        if not callable(model):
            raise InputError(f"model must be a subclass of TrackingModel, not {model!r}")
        drawing = {"difficulty": difficulty, "scenery": scenery, "background": background}
        drawing |= {name: options.pop(name, None) for name in LOOKS}
        drawing = {name: value for name, value in drawing.items() if value is not None}
        rules = {"slip": slip, "controls": controls, "distance": distance}
        if lose_at is not None:  # A subclass of the model needn't take an option that isn't in use.
            rules["lose_at"] = lose_at
        tasks, live = _tasks(task, video, track, options), flag("live", live)
        scenarios = TrackScenarios(tasks, live, drawing, preview=preview, model=model, **rules)
        reach = [max(map(_reach, scenarios.sample_tasks))] * (2 + 2 * preview)
        low = -np.array([0, 0, 0, *reach], np.float32)
        space = gym.spaces.Box(low, np.array([1, 1, 1, *reach], np.float32))
        super().__init__(scenarios, space, random_start=random_start, render_mode=render_mode)
        self._cursor = FrameCursor()

    @property
    def task(self) -> Task:
        """The current task."""
        return self.scenario.task

    def close(self) -> None:
        super().close()
        self._cursor = FrameCursor()

    def _draw(self, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        frame = self._cursor.read(self.task.footage, self.stage)
        return draw_stage(frame, self.task.lattice, targets, [positions])


def _tasks(task: Any, video: Any, track: Any, load_options: dict[str, Any]) -> Sequence[Any]:
    """The env's tasks, each a `Task` or a built-in one's index."""
    known = list(inspect.signature(load_task).parameters)
    if unknown := [name for name in load_options if name not in known]:
        own = list(inspect.signature(TrackEnv).parameters)[:-1]
        raise UnknownKeywordError(
            f"TrackEnv() got an unexpected keyword argument {unknown[0]!r}: the env has no option "
            f"{unknown[0]!r}. It takes {', '.join([*own, *LOOKS, *known[2:]])}."
        )
    if video is not None or track is not None:
        if task is not None:
            raise InputError("give either task=, or video= and track=, not both")
        if video is None:
            raise InputError("video= and track= go together: give both")
        return [load_task(video, track, **load_options)]
    if load_options:
        raise InputError(f"{', '.join(load_options)} can only be given with video= and track=")
    if task is None or isinstance(task, Task | Integral):
        task = [0 if task is None else task]
    if not isinstance(task, list | tuple | range | np.ndarray) or not len(task):
        raise InputError(
            f"task must be a built-in task's index, a Task, or a list of them, not {task!r}. "
            "For files, give video= and track=."
        )
    if isinstance(task, range):
        whole_number("task", min(task[0], task[-1]))
        return task
    return [each if isinstance(each, Task) else whole_number("task", each) for each in task]


def _reach(task: Task) -> float:
    """The farthest, in regions along either axis, that a target can be from a tracker."""
    _, height, width = task.footage.shape
    points = task.target_outcomes.reshape(-1, 2)
    farthest = max(width, height, points.max(), ((width, height) - points).max())
    return float(np.ceil(farthest / task.region_size))
