"""Expands a benchmark's options into a list of runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from agents.bench._envs import DEFAULT_ENV
from agents.bench._own_code import code_digest, is_own
from agents.bench._run import ENV_OBSERVATION, NO_FEATURES, Run, label
from agents.bench._setting import Setting
from agents.bench._sight import Wording, baseline_for
from agents.bench.registry import AGENTS, DEFAULT_AGENTS, Entry, find_agent
from agents.bench.tasks import BenchTask, NamedTask
from agents.representations import REPRESENTATIONS
from dragonfly_env import InputError
from dragonfly_env.cache import GIB
from dragonfly_env.errors import flag, whole_number

__all__ = ["DEFAULT_STEPS", "MAX_RUNS", "NO_FEATURES", "Run", "is_own", "label", "sweep"]

DEFAULT_STEPS = 100_000
MAX_RUNS = 100_000

_Split = tuple[tuple[BenchTask, ...], tuple[BenchTask, ...]]


def sweep(
    tasks: Sequence[NamedTask] = (),
    *,
    agents: Sequence[str] = DEFAULT_AGENTS,
    representations: Sequence[str] | None = None,
    test_tasks: Sequence[NamedTask] = (),
    seeds: int = 1,
    steps: int = DEFAULT_STEPS,
    view: int = 1,
    preview: int | None = None,
    color: bool = False,
    env: str = DEFAULT_ENV,
    env_options: Mapping[str, Any] | None = None,
    discount: float | None = None,
    curve_tasks: int | None = None,
    group_planners: bool = False,
) -> list[Run]:
    """List a run for each agent, representation, task and seed.

    A combination that can't work raises `InputError` here, before anything runs.

    Args:
        tasks: the tasks, from `builtin_tasks` or `clip_tasks`. Leave them out for an env that has
            its own, such as the chase.
        agents: names in `AGENTS`, or `module:Class`.
        representations: names such as `"state"`, `"scene"` or `"motion"`, a saved code's path, or
            `module:name`. By default each agent has its own.
        test_tasks: score on these. A learner then trains on all of `tasks` at once, and a planner
            is given each test task itself. Each learner's baseline is added: the planner that
            knows the same future targets as the learner's observation shows.
        seeds: run seeds 0 to `seeds − 1`.
        steps: the number of env steps that a learner trains for.
        view: representations of the region show `view × view` regions around the tracker.
        preview: the number of future stages that the state and the scene show, and that `lookahead`
            knows. By default it is 5 if any agent sees the scene, and otherwise the env's own.
        color: show pictures in color.
        env: the id of any Dragonfly env, or `module:id` for one that `module` registers.
        env_options: keywords for the env.
        discount: score discounted costs, with this factor. An infinite horizon needs one.
        curve_tasks: record learning curves on only this many test tasks, spread evenly.
        group_planners: give a planner that reads no features all its tasks in one run, which is
            quicker where there are hundreds.
    """
    seeds, steps = whole_number("seeds", seeds, 1), whole_number("steps", steps, 1)
    entries = {name: find_agent(name) for name in _tidy(agents, AGENTS)}
    asked = None if representations is None else _tidy(representations, REPRESENTATIONS)
    setting = Setting(env, env_options or {}, tasks, test_tasks)
    if setting.is_wrapped:
        if asked not in (None, [ENV_OBSERVATION]) or view != 1 or color:
            raise InputError(
                f"{env} comes with its observation, which env options can change. To choose "
                f"representations, a view or color, use {DEFAULT_ENV}."
            )
        asked = [ENV_OBSERVATION]
    planning = _Planning(
        setting,
        asked,
        seeds=seeds,
        steps=steps,
        view=view,
        color=flag("color", color),
        discount=discount,
        curve_tasks=None if curve_tasks is None else whole_number("curve_tasks", curve_tasks, 1),
        group_planners=group_planners,
    )
    setting.choose_preview(preview, [r for e in entries.values() for r in planning.features(e)])
    for name in asked or ():  # Even those that no agent reads must be usable.
        setting.observe(name, AGENTS["greedy"], setting.tasks[:1], view=view, color=False)

    for name, entry in entries.items():
        planning.add(name, entry)
    if test_tasks:
        planning.add_baselines()
    return planning.runs


class _Planning:
    """Gathers the runs of a sweep, agent by agent."""

    def __init__(
        self,
        setting: Setting,
        asked: list[str] | None,
        *,
        seeds: int,
        steps: int,
        view: int,
        color: bool,
        discount: float | None,
        curve_tasks: int | None,
        group_planners: bool,
    ) -> None:
        self._setting, self._asked = setting, asked
        self._seeds, self._steps, self._view, self._color = seeds, steps, view, color
        self._curve_tasks, self._group_planners = curve_tasks, group_planners
        self._env_settings = setting.settings(discount)
        self._baselines: dict[str, dict[str, None]] = {}
        self.runs: list[Run] = []

    def features(self, entry: Entry) -> Sequence[str]:
        return (self._asked or entry.representations) if entry.representations else [NO_FEATURES]

    def add(self, name: str, entry: Entry) -> None:
        if name == "lookahead" and self._setting.preview == 0:
            raise InputError("lookahead needs a preview of at least 1")
        features, splits = self.features(entry), self._splits(entry)
        if len(self.runs) + len(features) * len(splits) * self._seeds > MAX_RUNS:
            raise InputError(f"that is over {MAX_RUNS:,} runs: give fewer tasks or seeds")
        identity = {"agent": name, "agent_code": code_digest(name)}
        for representation, split in product(features, splits):
            run = self._unseeded_run(identity, entry, representation, split)
            _check_memory(run)
            self.runs += [_seeded(run, seed) for seed in range(self._seeds)]
            if entry.learns:
                append = run.settings["append"] or run.env.options.get("append")
                baseline = baseline_for(run.sight, append, self._setting.preview)
                seen = "state" if representation == NO_FEATURES else representation
                self._baselines.setdefault(baseline, {})[seen] = None

    def add_baselines(self) -> None:
        present = {run.agent for run in self.runs}
        default = "lookahead" if self._setting.preview else "constant-velocity"
        for name in self._baselines or [default]:
            if name not in present:
                self.add(name, AGENTS[name])
        for place, run in enumerate(self.runs):
            if seen := self._baselines.get(run.agent):
                given = f"{run.given} (the baseline for {', '.join(seen)})"
                self.runs[place] = replace(run, given=given)

    def _splits(self, entry: Entry) -> list[_Split]:
        train, test = tuple(self._setting.tasks), tuple(self._setting.test_tasks)
        if test and entry.learns:
            return [(train, test)]
        is_grouped = self._group_planners and not entry.learns and not entry.representations
        if is_grouped or not self._setting.has_flights:
            return [(test or train, test or train)]
        return [((task,), (task,)) for task in test or train]

    def _unseeded_run(
        self, identity: dict[str, Any], entry: Entry, representation: str, split: _Split
    ) -> Run:
        setting, (train, test) = self._setting, split
        seen = setting.observe(
            representation, entry, train + test, view=self._view, color=self._color
        )
        takes_steps = entry.learns and entry.takes_steps
        # What is at its default adds nothing, so that the keys of earlier versions hold.
        settings = {
            **identity,
            "agent_settings": entry.settings(seen.space),
            **seen.settings,
            **self._env_settings,
            "preview": setting.preview,
            "steps": self._steps if takes_steps else 0,
            "train": [named.key for named in train],
            "test": [named.key for named in test],
        }
        if setting.has_chance(test):
            settings["scoring"] = "expected"
        if takes_steps and (self._curve_tasks or math.inf) < len(test):
            settings["curve_tasks"] = self._curve_tasks
        legacy = None
        if seen.legacy_features is not None:
            legacy = {**settings, "features": seen.legacy_features}
            del legacy["encoder"]

        shown = {**settings, **setting.env.options}
        wording = Wording(setting.has_flights, bool(setting.test_tasks), setting.preview)
        given = wording.fill(entry.given, seen.sight, shown["view"], shown["append"])
        name = identity["agent"]
        return Run(
            name, representation, 0, train, test, given, settings, setting.env, seen.sight, legacy
        )


def _seeded(run: Run, seed: int) -> Run:
    legacy = run.legacy_settings and {**run.legacy_settings, "seed": seed}
    return replace(run, seed=seed, settings={**run.settings, "seed": seed}, legacy_settings=legacy)


def _tidy(names: Sequence[str], known: Mapping[str, Any]) -> list[str]:
    """Each name once, and the built-in ones in their own spelling."""
    if isinstance(names, str) or not names:
        raise InputError(f"give a list of names, such as {list(known)[:2]}, not {names!r}")
    spelled = ((name, name.lower().replace("_", "-")) for name in names)
    return list(dict.fromkeys(plain if plain in known else name for name, plain in spelled))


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
