"""The runs of a benchmark on the standard suite."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agents.bench._run import Run
from agents.bench._suite_tasks import (
    scored_splits,
    split_tasks,
    title_of,
    training_sets,
    training_tasks,
)
from agents.bench.registry import AGENTS, Entry, find_agent
from agents.bench.runs import _tidy, sweep
from agents.bench.tasks import NamedTask
from agents.representations import find_representation
from dragonfly_env import InputError
from dragonfly_env.errors import whole_number
from dragonfly_env.suite import Suite

MARKS = ("exact-dp", "lookahead", "greedy", "constant-velocity")
"""The planners that every table of the suite shows, from the one that knows most to the least."""

_CURVE_TASKS = 20
_QUICK_STEPS = 2000


def suite_sweep(
    suite: Suite,
    *,
    agents: Sequence[str] = MARKS,
    representations: Sequence[str] | None = None,
    train_on: Sequence[str] = ("plain",),
    splits: Sequence[str] | None = None,
    seeds: int = 1,
    steps: int | None = None,
    options: Mapping[str, Any] | None = None,
    view: int = 1,
    color: bool = False,
    curves: bool = True,
    quick: bool = False,
) -> list[Run]:
    """List the runs that train each agent once for each seed, and score it on the test splits.

    The baselines come first: exact DP, Lookahead, greedy and constant velocity.

    Args:
        suite: from `dragonfly_env.load_suite`.
        agents: as for `sweep`.
        seeds: as for `sweep`.
        view: as for `sweep`.
        color: as for `sweep`.
        representations: by default the scene, or an agent's own representation of the scene.
        train_on: one or more of `"plain"`, `"distractors"` and `"shake"`, which are `train` under
            that look, and `"real"`, which is `real-train`. Their tasks are pooled.
        splits: score on these in place of the test splits. For tuning there are `"validation"`,
            `"validation-distractors"` and `"validation-shake"`.
        steps: the number of env steps that a learner trains for. The default is the suite's budget,
            and more is refused.
        options: keywords for the constructor of each of `agents`.
        curves: record learning curves, on 20 of the scored tasks.
        quick: a short trial. Each split is cut to the tasks over its first scenery, and
            the defaults are 2,000 steps and the validation split.
    """
    budget = suite.budgets["env_steps"]
    usual_steps = _QUICK_STEPS if quick else budget
    steps = usual_steps if steps is None else whole_number("steps", steps, 1)
    if steps > budget:
        raise InputError(f"{suite.name} allows at most {budget:,} env steps, not {steps:,}")
    sets = training_sets(train_on)
    names = scored_splits(suite, splits, quick=quick)
    train = [named for name in sets for named in training_tasks(suite, name, quick=quick)]
    tests = [split_tasks(suite, name, quick=quick) for name in names]
    every_test = [named for test in tests for named in test]
    options = _plain(options or {})

    def runs_of(agent: str, test: Sequence[NamedTask], **more: Any) -> list[Run]:
        planned = sweep(
            train if find_agent(agent).learns else train[:1],
            agents=[agent],
            test_tasks=test,
            steps=steps,
            preview=suite.observation["preview"],
            curve_tasks=_CURVE_TASKS,
            group_planners=True,
            **more,
        )
        title = title_of(suite, quick=quick)
        return [replace(run, suite=title) for run in planned if run.agent == agent]

    # They are deterministic, so one seed is enough. A run for each split serves any later sweep.
    runs = [run for mark in MARKS for test in tests for run in runs_of(mark, test)]
    for agent in _tidy(agents, AGENTS):
        if agent in MARKS:
            continue
        entry = find_agent(agent)
        shown = _default_representations(entry) if representations is None else representations
        for test in [every_test] if entry.learns else tests:
            for run in runs_of(
                agent, test, representations=shown, seeds=seeds, view=view, color=color
            ):
                settings = dict(run.settings)
                if options:
                    settings["agent_settings"] = {**settings["agent_settings"], **options}
                if settings["steps"] and not curves:
                    settings["curve_tasks"] = 0
                described: dict[str, Any] = {
                    "trained_on": "+".join(sets) if entry.learns else "",
                    "variant": _variant(settings, usual_steps, options),
                }
                runs.append(replace(run, settings=settings, legacy_settings=None, **described))
    return runs


def _default_representations(entry: Entry) -> list[str]:
    """Only representations of the scene ask for a preview."""
    own = [name for name in entry.representations if find_representation(name).preview]
    return own or ["scene"]


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(options), sort_keys=True))
    except (TypeError, ValueError) as error:
        raise InputError(
            "an agent's options must be numbers, text or lists of them, so that they can be "
            f"stored with the results ({error})"
        ) from error


def _variant(settings: Mapping[str, Any], usual_steps: int, options: Mapping[str, Any]) -> str:
    """What sets a run apart from the suite's defaults, in words."""
    words = [f"{name}={value}" for name, value in options.items()]
    if settings["steps"] not in (0, usual_steps):
        words.append(f"{settings['steps']:,} steps")
    if settings["view"] != 1:
        words.append(f"view {settings['view']}")
    if settings.get("color"):
        words.append("color")
    return ", ".join(words)
