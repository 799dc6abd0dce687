"""`DragonflyTrack-v0`."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.builtin.looks import LOOKS
from dragonfly_env.envs.base import ModelEnv
from dragonfly_env.envs.render import FrameCursor, draw_stage
from dragonfly_env.envs.track_scenario import TrackScenario, TrackScenarios
from dragonfly_env.footage import load_task
from dragonfly_env.models.tracking import CONTROLS, TrackingModel
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError, UnknownKeywordError, flag, whole_number

MAX_PREVIEW = 1000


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
        difficulty: as for `Task.builtin`.
        scenery: as for `Task.builtin`.
        background: as for `Task.builtin`.
        render_mode: `"rgb_array"` or `"human"`.
        **options: the looks of `Task.builtin`, such as `clutter`, `distractors` and `shake`, or
            the options of `load_task`.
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
        builtin_options = {"difficulty": difficulty, "scenery": scenery, "background": background}
        builtin_options |= {name: options.pop(name, None) for name in LOOKS}
        scenarios = TrackScenarios(
            _tasks(task, video, track, options),
            flag("live", live),
            {name: value for name, value in builtin_options.items() if value is not None},
            preview=preview,
            slip=slip,
            controls=controls,
            distance=distance,
            model=model,
            # A subclass of the model needn't take an option that isn't in use.
            **({} if lose_at is None else {"lose_at": lose_at}),
        )
        reach = [scenarios.reach] * (2 + 2 * preview)
        space = gym.spaces.Box(
            -np.array([0, 0, 0, *reach], np.float32), np.array([1, 1, 1, *reach], np.float32)
        )
        super().__init__(scenarios, space, random_start=random_start, render_mode=render_mode)
        self._cursor = FrameCursor()

    @property
    def task(self) -> Task:
        """The current task."""
        return self.scenario.task

    def close(self) -> None:
        super().close()
        self._cursor.close()

    def _draw(self, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        frame = self._cursor.read(self.task.footage, self.stage)
        return draw_stage(frame, self.task.lattice, targets, [positions])


def _tasks(task: Any, video: Any, track: Any, load_options: dict[str, Any]) -> Any:
    known = list(inspect.signature(load_task).parameters)
    if unknown := [name for name in load_options if name not in known]:
        own = list(inspect.signature(TrackEnv).parameters)[:-1]
        raise UnknownKeywordError(
            f"TrackEnv() got an unexpected keyword argument {unknown[0]!r}: the env has no option "
            f"{unknown[0]!r}. It takes {', '.join([*own, *LOOKS, *known[2:]])}."
        )
    if video is None and track is None:
        if load_options:
            raise InputError(f"{', '.join(load_options)} can only be given with video= and track=")
        return 0 if task is None else task
    if task is not None:
        raise InputError("give either task=, or video= and track=, not both")
    if video is None:
        raise InputError("video= and track= go together: give both")
    return load_task(video, track, **load_options)
