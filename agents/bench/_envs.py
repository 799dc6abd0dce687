"""An env as plain data, from which any process can make it."""

import inspect
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from agents.bench.tasks import BenchTask, NamedTask
from agents.representations import import_object
from dragonfly_env import InputError
from dragonfly_env.envs import core_of

DEFAULT_ENV = "DragonflyTrack-v0"


@dataclass(frozen=True)
class EnvDescription:
    """The arguments of `gym.make` as plain data, from which any process can make the env.

    Attributes:
        id: a registered id, or `module:id` for one that importing `module` registers.
        options: keywords for the env.
        tasks: its tasks. An env that takes no `task=` keyword, such as the chase, has its own.
    """

    id: str = DEFAULT_ENV
    options: Mapping[str, Any] = field(default_factory=dict)
    tasks: tuple[BenchTask, ...] = ()

    def with_tasks(self, tasks: Sequence[BenchTask]) -> "EnvDescription":
        """Return a description of the same env with other tasks."""
        return replace(self, tasks=tuple(tasks))

    def make(self, spec: EnvSpec | None = None) -> gym.Env:
        """Make the env. Give `spec` in a process that hasn't registered the id."""
        options = dict(self.options)
        if tasks := [named.task for named in self.tasks if isinstance(named, NamedTask)]:
            options["task"] = tasks
        try:
            env = gym.make(spec or self.spec(), **options)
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

    def changed_options(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON would hold them."""
        spec: Any = self.spec()
        parameters = inspect.signature(spec.entry_point).parameters.values()
        defaults = {each.name: each.default for each in parameters} | spec.kwargs
        changed = {}
        for name, value in sorted(self.options.items()):
            try:
                plain = _plain(value)
            except TypeError as error:
                raise InputError(
                    f"the env option {name} must be a number, text, a path or a list of them, so "
                    f"that it can be stored with the results, not {value!r}"
                ) from error
            if name not in defaults or not _is_same(plain, defaults[name]):
                changed[name] = plain
        return changed


def _is_same(plain: Any, default: Any) -> bool:
    try:
        return bool(plain == _plain(default))
    except TypeError:
        return False


def _plain(value: Any) -> Any:
    """Tuples and arrays become lists, and 2.0 becomes 2, so that equal options look equal."""

    def convert(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else os.fspath(part)

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.loads(json.dumps(value, default=convert), parse_float=number)
