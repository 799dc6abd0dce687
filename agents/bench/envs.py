"""An env and what an agent sees of it, as plain data from which any process can make them."""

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
from agents.representations import (
    REPRESENTATIONS,
    Representation,
    as_representation,
    find_representation,
    import_object,
)
from dragonfly_env import InputError
from dragonfly_env.envs import core_of
from dragonfly_env.suite.suite import optimum_loses

DEFAULT_ENV = "DragonflyTrack-v0"

NO_FEATURES = "none"
"""The representation of an agent that reads no features."""

ENV_OBSERVATION = "env-default"
"""The representation on an env that comes in an observation wrapper."""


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
