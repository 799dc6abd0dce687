"""What all the runs of a sweep share: the env and its tasks, checked before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from agents.bench._envs import DEFAULT_ENV, EnvDescription
from agents.bench._own_code import code_digest, env_digest, is_own
from agents.bench._run import ENV_OBSERVATION, NO_FEATURES
from agents.bench._sight import Sight
from agents.bench.registry import Entry
from agents.bench.tasks import BenchTask, EnvTask, NamedTask
from agents.representations import REPRESENTATIONS, find_representation
from dragonfly_env import InputError, Task
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.envs._stack import stack_of
from dragonfly_env.errors import whole_number
from dragonfly_env.features import NoiseSource, Observer, observer_of

_TASK_OPTIONS = (
    *("task", "video", "track"),
    *("difficulty", "scenery", "background", "distractors", "shake"),
)
_FITTED_SIZE = 1024
"""How many features a representation is assumed to have before it is fitted."""


@dataclass(frozen=True)
class Observation:
    """What one agent sees of one task.

    Attributes:
        settings: its part of a run's settings.
        legacy_features: the fingerprint that version 1 of the results folder had for it.
    """

    sight: Sight
    space: gym.Space[Any]
    settings: dict[str, Any]
    legacy_features: str | None


class Setting:
    """The env of a sweep, with its tasks and its preview.

    Attributes:
        has_flights: whether the env takes tasks. Otherwise `tasks` are its own.
        is_wrapped: whether the env comes in an observation wrapper.
    """

    def __init__(
        self,
        env: str,
        options: Mapping[str, Any],
        tasks: Sequence[NamedTask],
        test_tasks: Sequence[NamedTask],
    ) -> None:
        if refused := [name for name in _TASK_OPTIONS if name in options]:
            raise InputError(
                f"{refused[0]} is a part of the tasks, and not an env option: give "
                f"--{'tasks' if refused[0] == 'task' else refused[0]}"
            )
        self.env = EnvDescription(env, dict(options))
        stack = stack_of(self.env.make())
        self.has_flights = isinstance(stack.core, TrackEnv)
        self.is_wrapped = stack.observer is not stack.core.observer
        self.preview = stack.core.scenario.preview if self.has_flights else 1
        self._model = stack.core.model
        self._envs: dict[tuple[Any, ...], gym.Env] = {}

        self.tasks: Sequence[BenchTask] = tasks
        self.test_tasks: Sequence[BenchTask] = test_tasks
        if self.has_flights:
            _check_tasks(tasks, test_tasks)
        elif tasks or test_tasks:
            raise InputError(f"{env} has a task of its own, and takes no built-in tasks or clips")
        else:
            scenarios = stack.core.scenarios
            self.tasks = [
                EnvTask(env if len(scenarios) == 1 else f"{env} task {index}", scenario.key)
                for index, scenario in enumerate(scenarios)
            ]

    def choose_preview(self, asked: int | None, representations: Sequence[str]) -> None:
        """The preview is the user's, or the most that a representation needs, or the env's own."""
        if "preview" in self.env.options:
            if asked not in (None, self.preview):
                raise InputError("give preview either by itself or as an env option, not both")
        elif asked is not None:
            self.preview = whole_number("preview", asked)
        else:
            names = set(representations) - {NO_FEATURES, ENV_OBSERVATION}
            needs = (find_representation(name).preview or 0 for name in names)
            self.preview = max([self.preview, *needs])
        if self.has_flights:
            self.env = replace(self.env, options={**self.env.options, "preview": self.preview})

    def settings(self, discount: float | None) -> dict[str, Any]:
        """The env's part of a run's settings. It is empty for the default env."""
        if discount is None and self._model.horizon is None:
            raise InputError("this env has no horizon, so give a discount below 1 (--discount)")
        options = self.env.changed_options()
        options.pop("preview", None)
        is_discounted = discount is not None and self._model.check_discount(discount) < 1
        settings = {
            "env": None if self.env.id == DEFAULT_ENV else self.env.id,
            "env_options": options or None,
            "env_code": env_digest(self.env),
            "discount": discount if is_discounted else None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def has_chance(self, tasks: Sequence[BenchTask]) -> bool:
        """Whether the same actions can meet different costs on any of these tasks."""
        return not self._model.is_deterministic or any(
            isinstance(named, NamedTask) and named.task.target_outcomes.shape[1] > 1
            for named in tasks
        )

    def observe(
        self, name: str, entry: Entry, tasks: Sequence[BenchTask], *, view: int, color: bool
    ) -> Observation:
        """What `entry`'s agent sees of `tasks` in the representation with this name."""
        found = None if name in (NO_FEATURES, ENV_OBSERVATION) else find_representation(name)
        takes = found.options if found else ()
        options: dict[str, Any] = {"view": view} if "view" in takes else {}
        if color and "color" in takes:
            options["color"] = True
        env = self._make(name, tasks, options)
        sight = Sight.of(observer_of(env).source)
        if color and "color" not in takes and found and sight in (Sight.REGION, Sight.SCENE):
            raise InputError(f"{name} can't be shown in color. These can: {_in_color()}.")
        if "append" in takes and entry.append and (sight != Sight.SCENE or entry.appends_to_scene):
            options["append"] = entry.append
            env = self._make(name, tasks, options)

        source, space = observer_of(env).source, env.observation_space
        settings = {"view": 1, "append": None, **options, "features": source.fingerprint}
        settings["encoder_code"] = code_digest(name)
        if found and found.fit:
            # The run's training tasks and seed are in its key, and they decide the fit.
            settings["features"] = f"{name}, fitted to {source.fingerprint}"
            stand_in, states = NoiseSource(_FITTED_SIZE, 0), core_of(env).observation_space
            space = Observer(stand_in, states, settings["append"]).space
        if not is_own(name):
            return Observation(sight, space, settings, None)
        # Two objects of one module may share a fingerprint and still differ.
        return Observation(sight, space, {**settings, "encoder": name}, source.legacy_fingerprint)

    def _make(self, name: str, tasks: Sequence[BenchTask], options: dict[str, Any]) -> gym.Env:
        # An observation's space and fingerprint depend on a task only through its region size.
        samples = {n.task.region_size: n for n in tasks if isinstance(n, NamedTask)}
        key = name, frozenset(samples), *options.items()
        if key not in self._envs:
            env = self.env.with_tasks([*samples.values()]).make()
            if name not in (NO_FEATURES, ENV_OBSERVATION):
                env = find_representation(name).wrap(env, **options)
            self._envs[key] = env
        return self._envs[key]


def takes_tasks(env: str, options: Mapping[str, Any]) -> bool:
    """Whether this env plays the tasks that it is given. The chase has its own."""
    plain = {name: value for name, value in options.items() if name not in _TASK_OPTIONS}
    return isinstance(core_of(EnvDescription(env, plain).make()), TrackEnv)


def _in_color() -> str:
    names = [name for name in REPRESENTATIONS if "color" in find_representation(name).options]
    return ", ".join([*names, "and your own encoders"])


def _check_tasks(tasks: Sequence[NamedTask], test_tasks: Sequence[NamedTask]) -> None:
    if not tasks:
        raise InputError("a benchmark needs at least one task")
    seen: dict[Task, str] = {}
    for place, named in enumerate([*tasks, *test_tasks]):
        if named.task in seen:
            fault = "a test task must be new" if place >= len(tasks) else "it would count twice"
            raise InputError(f"{named.name} is the same task as {seen[named.task]}: {fault}")
        seen[named.task] = named.name
