"""Makes the runs of a sweep, on a suite or not. What can't work is refused before anything runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym

from agents.bench.registry import Entry, find_agent
from agents.bench.run import Run, is_own, label
from agents.bench.tasks import DEFAULT_ENV, BenchTask, EnvDescription, NamedTask
from agents.representations import REPRESENTATIONS, Sight, find_representation
from dragonfly_env import InputError, Task
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.features.source import NoiseSource, Observer, observer_of
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import flag, whole_number

MAX_RUNS = 100_000
_FITTED_SIZE = 1024
"""How many features a representation is assumed to have before it is fitted."""

Tasks = tuple[BenchTask, ...]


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
        if self.discount is None and core.model.horizon is None:
            raise InputError("this env has no horizon, so give a discount below 1 (--discount)")
        # What is at its default adds nothing to the settings, so the keys of earlier versions hold.
        self._env_settings: dict[str, Any] = {}
        if self.env.id != DEFAULT_ENV:
            self._env_settings["env"] = self.env.id
        if options := {n: v for n, v in self.env.changed_options().items() if n != "preview"}:
            self._env_settings["env_options"] = options
        if self.discount is not None and core.model.check_discount(self.discount) != 1:
            self._env_settings["discount"] = self.discount

    def add(
        self,
        agent: str,
        representation: str,
        seeds: int,
        options: Mapping[str, Any],
        part: tuple[Tasks, Tasks] | None = None,
    ) -> None:
        """Add one row's runs. `part` has their training and test tasks, if not the plan's."""
        entry = find_agent(agent)
        if agent == "lookahead" and self.preview == 0:
            raise InputError("lookahead needs a preview of at least 1")
        parts = self._parts(entry, *(part or (self.train, self.test)))
        if len(self.runs) + len(parts) * whole_number("seeds", seeds, 1) > MAX_RUNS:
            raise InputError(f"that is over {MAX_RUNS:,} runs: give fewer tasks or seeds")
        env, takes_steps = self._env_for(representation), entry.learns and entry.takes_steps
        # `Benchmark` fills in the versions of the user's own code.
        code = dict.fromkeys(["agent_code", "encoder_code"] + ["env_code"] * any(env.own_modules()))
        variant = ", ".join(f"{name}={value}" for name, value in options.items())
        for train, scored in parts:
            sight, space, seen, legacy = self.observe(representation, entry, train + scored)
            settings = {
                "agent": agent,
                "agent_settings": {**entry.settings(space), **options},
                **(code | seen | self._env_settings),
                "preview": self.preview,
                "steps": self.steps if takes_steps else 0,
                "train": [named.key for named in train],
                "test": [named.key for named in scored],
            }
            if self._has_chance(scored):
                settings["scoring"] = "expected"
            if takes_steps and self.curve_tasks is not None and self.curve_tasks < len(scored):
                settings["curve_tasks"] = self.curve_tasks
            given = self._fill_in(entry.given, sight, {**seen, **env.options})
            run = Run(agent, representation, 0, train, scored, given, settings, env, sight)
            _check_memory(run)
            run = replace(run, is_planner=not entry.learns, legacy_features=legacy, variant=variant)
            for seed in range(seeds):
                self.runs.append(replace(run, seed=seed, settings={**settings, "seed": seed}))

    def observe(
        self, name: str, entry: Entry, tasks: Tasks
    ) -> tuple[Sight, gym.Space[Any], dict[str, Any], str | None]:
        """What `entry`'s agent sees of `tasks` in the representation with this name.

        Returns:
            Its kind, its space, its part of a run's settings, and `Run.legacy_features`.
        """
        shown = self._env_for(name).showing(name)
        found = shown.representation
        options: dict[str, Any] = {"view": self.view} if "view" in shown.takes else {}
        if self.color and "color" in shown.takes:
            options["color"] = True
        if self.shown and "past" in shown.takes and "past" in self.shown.options:
            options["past"] = self.shown.options["past"]
        env = self._make(shown, tasks, options)
        sight = (found and found.kind) or Sight.of(env)
        is_picture = sight in (Sight.REGION, Sight.SCENE)
        if self.color and "color" not in options and is_picture and entry.representations:
            known = [n for n in REPRESENTATIONS if "color" in find_representation(n).options]
            raise InputError(
                f"{name} can't be shown in color. These can: {', '.join(known)}, and your own "
                "encoders."
            )
        appends = entry.append and (sight is not Sight.SCENE or entry.appends_to_scene)
        if appends and "append" in shown.takes:
            options["append"] = entry.append
            env = self._make(shown, tasks, options)

        source, space = observer_of(env).source, env.observation_space
        settings = {"view": 1, "append": None, **options, "features": source.fingerprint}
        if found and found.fit:
            # The run's training tasks and seed are in its key, and they decide the fit.
            settings["features"] = f"{name}, fitted to {source.fingerprint}"
            stand_in, states = NoiseSource(_FITTED_SIZE, 0), core_of(env).observation_space
            space = Observer(stand_in, states, settings["append"]).space
        if is_own(name):  # Two encoders may share a fingerprint and still differ.
            return sight, space, {**settings, "encoder": name}, source.legacy_fingerprint
        return sight, space, settings, None

    def _env_for(self, representation: str) -> EnvDescription:
        return self.shown if self.shown and representation == self.shown.shows else self.env

    def _make(self, shown: EnvDescription, tasks: Tasks, options: dict[str, Any]) -> gym.Env:
        # An observation's space and fingerprint depend on a task only through its region size.
        samples = {n.task.region_size: n for n in tasks if isinstance(n, NamedTask)}
        key = shown.shows, frozenset(samples), *options.items()
        if key not in self._envs:
            self._envs[key] = shown.make([*samples.values()], **options)
        return self._envs[key]

    def _parts(self, entry: Entry, train: Tasks, test: Tasks) -> list[tuple[Tasks, Tasks]]:
        """The training and the test tasks of each run of a seed."""
        if test and entry.learns:
            return [(train, test)]
        tasks = test or train
        is_grouped = self.group_planners and not entry.learns and not entry.representations
        if is_grouped or not self._has_flights:
            return [(tasks, tasks)]
        return [((task,), (task,)) for task in tasks]

    def _has_chance(self, tasks: Tasks) -> bool:
        """Whether the same actions can meet different costs on any of these tasks."""
        return not self._model.is_deterministic or any(
            isinstance(named, NamedTask) and named.task.target_outcomes.shape[1] > 1
            for named in tasks
        )

    def _fill_in(self, given: str, sight: Sight, options: Mapping[str, Any]) -> str:
        """An `Entry.given`, as it holds for an agent whose observation has these options."""
        state = "the state" + f" (with {self._ahead(self.preview)})" * self._has_flights
        frames = f"this frame and the next {self.preview}" if self.preview else "this frame"
        frames += f" and the last {options.get('past')}" * bool(options.get("past"))
        regions = "one region" if (view := options["view"]) == 1 else f"{view}×{view} regions"
        observation, features = {
            Sight.STATE: (state, "the next stage's state observations"),
            Sight.SCENE: (f"the scene of {frames}", "the next stage's scenes"),
            Sight.REGION: (f"{regions} of this frame only", "the next frame's regions"),
            Sight.NO_PICTURE: ("features that come from no picture", "the next stage's features"),
        }[sight]
        if options["append"]:
            observation += ", the stage" if options["append"] == "stage" else f", {state}"
        flight = "knows the test task" if self.test else "the whole flight"
        words = {
            "{flight}": flight if self._has_flights else "every stage's costs",
            "{next}": self._ahead(1),
            "{preview}": self._ahead(self.preview),
            "{observation}": observation,
            "{features}": features,
        }
        for placeholder, text in words.items():
            is_hidden = self._model.is_live and placeholder in ("{flight}", "{next}")
            given = given.replace(
                placeholder, "the chain, the targets so far" if is_hidden else text
            )
        return given

    def _ahead(self, count: int) -> str:
        if not self._has_flights:
            return "the next stage's costs"
        return {0: "no future target", 1: "the next target"}.get(count, f"the next {count} targets")


def _check_tasks(train: Any, test: Any) -> None:
    if not train:
        raise InputError("a benchmark needs at least one task")
    seen: dict[Task, str] = {}
    for place, named in enumerate([*train, *test]):
        if named.task in seen:
            fault = "a test task must be new" if place >= len(train) else "it would count twice"
            raise InputError(f"{named.name} is the same task as {seen[named.task]}: {fault}")
        seen[named.task] = named.name
    if test:
        from dragonfly_env.footage.sharing import check_unseen  # It brings OpenCV.

        check_unseen([named.task for named in train], [named.task for named in test])


def _check_memory(run: Run) -> None:
    """Episodes draw their tasks at random, so frames that don't fit would be made anew for each."""
    footage = run.footage
    for own in footage:
        own.check_size(color=run.color)
    if footage and (needed := run.frame_bytes) > (limit := footage[0].max_bytes):
        raise InputError(
            f"{label(run.agent, run.representation)} needs the frames of {len(footage)} tasks at "
            f"once, which take {needed / GIB:.3g} GiB, and the limit is {limit / GIB:.3g} GiB. "
            f"Give at most {len(footage) * limit // needed} training and test tasks in all, or "
            "use the scene, which holds no whole frames."
        )
