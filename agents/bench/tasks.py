"""What a benchmark plays: its named tasks, and its env as data from which any process makes it."""

import inspect
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from agents.representations import (
    REPRESENTATIONS,
    Representation,
    as_representation,
    find_representation,
    import_object,
)
from dragonfly_env import InputError, Suite, Task, load_task
from dragonfly_env.envs import core_of
from dragonfly_env.suite.suite import optimum_loses

DEFAULT_ENV = "DragonflyTrack-v0"
NO_FEATURES = "none"
"""The representation of an agent that reads no features."""

ENV_OBSERVATION = "env-default"
"""The representation on an env that comes in an observation wrapper."""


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


@dataclass(frozen=True)
class EnvDescription:
    """An env and its observation, from which any process can make them.

    Attributes:
        id: a registered id, or `module:id` for one that importing `module` registers.
        options: keywords for the env.
        shows: the name of its observation.
        representation: the wrapper that gives that, unless the env comes with it.
        registered: the id's spec, for a process that can't import it.
    """

    id: str = DEFAULT_ENV
    options: Mapping[str, Any] = field(default_factory=dict)
    shows: str = ENV_OBSERVATION
    representation: Representation | None = None
    registered: EnvSpec | None = None

    @property
    def takes(self) -> tuple[str, ...]:
        """Which of the options `view`, `color` and `append` its observation takes."""
        return getattr(self.representation or REPRESENTATIONS.get(self.shows), "options", ())

    def showing(self, name: str, own: Any = None) -> "EnvDescription":
        """Return the env in this representation. `own` is the user's object of that name."""
        if name in (NO_FEATURES, self.shows):
            return self
        found = find_representation(name) if own is None else as_representation(own)
        return replace(self, shows=name, representation=found)

    def make(self, tasks: Sequence[BenchTask] = (), **options: Any) -> gym.Env:
        """Make the env on these tasks, with these options of its observation. Nothing is fitted."""
        if self.representation is None:
            return self.bare(tasks, **options)
        return self.representation.apply(self.bare(tasks), **options)

    def bare(self, tasks: Sequence[BenchTask], **options: Any) -> gym.Env:
        """Make the env as it comes. One such as the chase has its own task, and takes none."""
        if own := [named.task for named in tasks if isinstance(named, NamedTask)]:
            options["task"] = own
        try:
            env = gym.make(self.registered or self.spec(), **{**self.options, **options})
        except TypeError as error:
            # Gymnasium appends all the keywords, which may be a thousand tasks.
            reason = str(error).partition(" was raised from the environment creator")[0]
            raise InputError(f"{self.id} can't be made with these options: {reason}") from error
        core_of(env)
        return env

    def spec(self) -> EnvSpec:
        """The id's entry in Gymnasium's registry, with its entry point loaded."""
        module, _, name = self.id.rpartition(":")
        if module:
            import_object(module)
        if name not in gym.registry:
            known = ", ".join(each for each in gym.registry if each.startswith("Dragonfly"))
            raise InputError(
                f"there is no env {self.id!r}. Give one of {known}, or your own as module:id."
            )
        spec = gym.registry[name]
        if isinstance(spec.entry_point, str):
            creator: Any = load_env_creator(spec.entry_point)
            return replace(spec, entry_point=creator)
        return spec

    def own_modules(self) -> list[str]:
        """The modules that register and define the env, unless it is one of Dragonfly's."""
        modules = self.id.rpartition(":")[0], getattr(self.spec().entry_point, "__module__", "")
        return [name for name in modules if name and not name.startswith("dragonfly_env.")]

    def scorable(self, tasks: Sequence[NamedTask], *, refuse: bool) -> list[NamedTask]:
        """Leave out the known flights that even the optimum loses in this env, or refuse them."""
        scenarios = core_of(self.bare(tasks)).scenarios
        lost = [n for n, own in zip(tasks, scenarios, strict=True) if optimum_loses(own.model)]
        if lost and (refuse or len(lost) == len(tasks)):
            raise InputError(
                f"{lost[0].name} can't be scored: even the optimal policy loses its target, so "
                "standing still would score nearly as well. Leave it out, or make it with a larger "
                "region_size or a smaller frame_stride."
            )
        return [named for named in tasks if named not in lost]

    def changed_options(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON would hold them."""
        spec: Any = self.spec()
        parameters = inspect.signature(spec.entry_point).parameters.values()
        defaults = {each.name: each.default for each in parameters} | spec.kwargs
        return {
            name: plain_data(name, value, parse_float=_whole_if_it_is)
            for name, value in sorted(self.options.items())
            if name not in defaults or not np.array_equal(value, defaults[name])
        }


def plain_data(name: str, value: Any, **parsing: Any) -> Any:
    """An option as JSON holds it, so that it can be stored with the results."""

    def convert(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else os.fspath(part)

    try:
        return json.loads(json.dumps(value, default=convert), **parsing)
    except (TypeError, ValueError) as error:
        raise InputError(
            "options must be numbers, text, paths or lists of them, so that they can be stored "
            f"with the results, and {name} is {value!r}"
        ) from error


def _whole_if_it_is(text: str) -> float:
    """2.0 becomes 2, so that equal options give equal keys."""
    return int(float(text)) if float(text).is_integer() else float(text)
