"""Makes every run, on a suite or not. What can't work is refused before anything runs."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym

from agents.bench.envs import DEFAULT_ENV, EnvDescription, View, plain_data
from agents.bench.own_code import is_own, own_code
from agents.bench.registry import AGENTS, Entry, find_agent
from agents.bench.run import Run, label
from agents.bench.tasks import BenchTask, NamedTask
from agents.bench.wording import Wording
from agents.representations import REPRESENTATIONS, Sight, find_representation
from dragonfly_env import InputError, Task
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.envs.base import ModelEnv
from dragonfly_env.features import NoiseSource, Observer, observer_of
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import flag, whole_number

MAX_RUNS = 100_000
_FITTED_SIZE = 1024
"""How many features a representation is assumed to have before it is fitted."""

Tasks = tuple[BenchTask, ...]


@dataclass(frozen=True)
class _Seen:
    """What one agent sees of one task.

    Attributes:
        settings: its part of a run's settings.
        legacy_features: the fingerprint that version 1 of the results folder had for it.
    """

    sight: Sight
    space: gym.Space[Any]
    settings: dict[str, Any]
    legacy_features: str | None


@dataclass
class Plan:
    """What all the runs of a sweep share, and those runs. The fields are as for `sweep`.

    Attributes:
        train, test: the tasks. With no test tasks, each training task has runs of its own.
        shown: a suite's env, for the representation that it comes in. It has the rules of `env`.
    """

    env: EnvDescription
    train: Tasks
    test: Tasks
    steps: int
    view: int = 1
    color: bool = False
    discount: float | None = None
    curve_tasks: int | None = None
    group_planners: bool = False
    shown: EnvDescription | None = None
    runs: list[Run] = field(default_factory=list)
    _envs: dict[tuple[Any, ...], gym.Env] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.steps, self.color = whole_number("steps", self.steps, 1), flag("color", self.color)
        core = core_of(self.env.make())
        self._model, self._has_flights = core.model, isinstance(core, TrackEnv)
        self.preview = core.scenario.preview if self._has_flights else 1
        if self._has_flights:
            _check_tasks(self.train, self.test)
        self._env_settings = self._settings_of(core)

    def add(
        self,
        agent: str,
        representation: str,
        seeds: int,
        *,
        test: Tasks | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> list[Run]:
        """Add and return one row's runs. `test` is a part of the test tasks, for a planner."""
        entry, options = find_agent(agent), dict(options or {})
        if agent == "lookahead" and self.preview == 0:
            raise InputError("lookahead needs a preview of at least 1")
        parts = self._parts(entry, self.test if test is None else test)
        if len(self.runs) + len(parts) * whole_number("seeds", seeds, 1) > MAX_RUNS:
            raise InputError(f"that is over {MAX_RUNS:,} runs: give fewer tasks or seeds")
        env = self._env_for(representation)
        code = own_code(agent, representation, env=env, is_planning=True)
        wording = Wording(self._has_flights, bool(self.test), self.preview)
        takes_steps = entry.learns and entry.takes_steps
        runs = []
        for train, scored in parts:
            seen = self.observe(representation, entry, train + scored)
            # What is at its default adds nothing, so that the keys of earlier versions hold.
            settings = {
                "agent": agent,
                "agent_code": code.get(agent),
                "agent_settings": {**entry.settings(seen.space), **options},
                **seen.settings,
                "encoder_code": code.get(representation),
                **self._env_settings,
                **({"env_code": code[env.id]} if env.id in code else {}),
                "preview": self.preview,
                "steps": self.steps if takes_steps else 0,
                "train": [named.key for named in train],
                "test": [named.key for named in scored],
            }
            if self._has_chance(scored):
                settings["scoring"] = "expected"
            if takes_steps and self.curve_tasks is not None and self.curve_tasks < len(scored):
                settings["curve_tasks"] = self.curve_tasks
            shown = {**settings, **env.options}
            given = wording.fill(entry.given, seen.sight, shown["view"], shown["append"])
            variant = ", ".join(f"{name}={value}" for name, value in options.items())
            run = Run(agent, representation, 0, train, scored, given, settings, env, seen.sight)
            _check_memory(run)
            run = replace(run, variant=variant, code=code)
            runs += [_seeded(run, seed, seen.legacy_features) for seed in range(seeds)]
        self.runs += runs
        return runs

    def observe(self, name: str, entry: Entry, tasks: Tasks) -> _Seen:
        """What `entry`'s agent sees of `tasks` in the representation with this name."""
        view = View(self._env_for(name), name)
        found = view.representation
        options: dict[str, Any] = {"view": self.view} if "view" in view.takes else {}
        if self.color and "color" in view.takes:
            options["color"] = True
        env = self._make(view, name, tasks, options)
        sight = (found and found.kind) or Sight.of(env)
        is_picture = sight in (Sight.REGION, Sight.SCENE)
        if self.color and "color" not in options and is_picture and entry.representations:
            known = [n for n in REPRESENTATIONS if "color" in find_representation(n).options]
            raise InputError(
                f"{name} can't be shown in color. These can: {', '.join(known)}, and your own "
                "encoders."
            )
        appends = entry.append and (sight is not Sight.SCENE or entry.appends_to_scene)
        if appends and "append" in view.takes:
            options["append"] = entry.append
            env = self._make(view, name, tasks, options)

        source, space = observer_of(env).source, env.observation_space
        settings = {"view": 1, "append": None, **options, "features": source.fingerprint}
        if found and found.fit:
            # The run's training tasks and seed are in its key, and they decide the fit.
            settings["features"] = f"{name}, fitted to {source.fingerprint}"
            stand_in, states = NoiseSource(_FITTED_SIZE, 0), core_of(env).observation_space
            space = Observer(stand_in, states, settings["append"]).space
        if not is_own(name):
            return _Seen(sight, space, settings, None)
        # Two objects of one module may share a fingerprint and still differ.
        return _Seen(sight, space, {**settings, "encoder": name}, source.legacy_fingerprint)

    def _env_for(self, representation: str) -> EnvDescription:
        return self.shown if self.shown and representation == self.shown.shows else self.env

    def _make(self, view: View, name: str, tasks: Tasks, options: dict[str, Any]) -> gym.Env:
        # An observation's space and fingerprint depend on a task only through its region size.
        samples = {n.task.region_size: n for n in tasks if isinstance(n, NamedTask)}
        key = name, frozenset(samples), *options.items()
        if key not in self._envs:
            self._envs[key] = view.make([*samples.values()], **options)
        return self._envs[key]

    def _parts(self, entry: Entry, test: Tasks) -> list[tuple[Tasks, Tasks]]:
        """The training and the test tasks of each run of a seed."""
        if test and entry.learns:
            return [(self.train, test)]
        tasks = test or self.train
        is_grouped = self.group_planners and not entry.learns and not entry.representations
        if is_grouped or not self._has_flights:
            return [(tasks, tasks)]
        return [((task,), (task,)) for task in tasks]

    def _settings_of(self, core: ModelEnv) -> dict[str, Any]:
        """The env's part of a run's settings. It is empty for the default env."""
        discount = self.discount
        if discount is None and core.model.horizon is None:
            raise InputError("this env has no horizon, so give a discount below 1 (--discount)")
        options = self.env.changed_options()
        options.pop("preview", None)
        settings = {
            "env": None if self.env.id == DEFAULT_ENV else self.env.id,
            "env_options": options or None,
            "discount": None
            if discount is None or core.model.check_discount(discount) == 1
            else discount,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def _has_chance(self, tasks: Tasks) -> bool:
        """Whether the same actions can meet different costs on any of these tasks."""
        return not self._model.is_deterministic or any(
            isinstance(named, NamedTask) and named.task.target_outcomes.shape[1] > 1
            for named in tasks
        )


def tidy(names: Sequence[str], known: Mapping[str, Any]) -> list[str]:
    """Each name once, and the built-in ones in their own spelling."""
    if isinstance(names, str) or not names:
        raise InputError(f"give a list of names, such as {list(known)[:2]}, not {names!r}")
    spelled = ((name, name.lower().replace("_", "-")) for name in names)
    return list(dict.fromkeys(plain if plain in known else name for name, plain in spelled))


def options_by_agent(
    agents: Sequence[str], options: Mapping[str, Any] | None
) -> dict[str, dict[str, Any]]:
    """Each agent's name, with those of the options that its constructor takes."""
    found: dict[str, dict[str, Any]] = {agent: {} for agent in tidy(agents, AGENTS)}
    for name, value in sorted((options or {}).items()):
        if name in ("env", "seed"):
            raise InputError(f"the benchmark gives each agent its {name}, so that is not an option")
        takers = [agent for agent in found if _takes(find_agent(agent), name)]
        if not takers:
            raise InputError(f"{name} is not an option of {' or of '.join(found)}")
        for agent in takers:
            found[agent][name] = plain_data(name, value)
    return found


def _takes(entry: Entry, option: str) -> bool:
    parameters = inspect.signature(entry.make).parameters.values()
    return any(each.name == option or each.kind is each.VAR_KEYWORD for each in parameters)


def _seeded(run: Run, seed: int, legacy_features: str | None) -> Run:
    settings, legacy = {**run.settings, "seed": seed}, None
    if legacy_features is not None:
        legacy = {**settings, "features": legacy_features}
        del legacy["encoder"]
    return replace(run, seed=seed, settings=settings, legacy_settings=legacy)


def _check_tasks(train: Any, test: Any) -> None:
    if not train:
        raise InputError("a benchmark needs at least one task")
    seen: dict[Task, str] = {}
    for place, named in enumerate([*train, *test]):
        if named.task in seen:
            fault = "a test task must be new" if place >= len(train) else "it would count twice"
            raise InputError(f"{named.name} is the same task as {seen[named.task]}: {fault}")
        seen[named.task] = named.name


def _check_memory(run: Run) -> None:
    """Episodes draw their tasks at random, so frames that don't fit would be made anew for each."""
    footage = run.footage
    for own in footage:
        own.check_size(color=run.color)
    needed = sum(math.prod(own.shape) for own in footage) * (3 if run.color else 1)
    if footage and needed > (limit := footage[0].max_bytes):
        raise InputError(
            f"{label(run.agent, run.representation)} needs the frames of {len(footage)} tasks at "
            f"once, which take {needed / GIB:.3g} GiB, and the limit is {limit / GIB:.3g} GiB. "
            f"Give at most {len(footage) * limit // needed} training and test tasks in all, or "
            "use the scene, which holds no whole frames."
        )
