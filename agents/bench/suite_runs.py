"""A suite's data as tasks, envs and runs."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agents.bench.envs import DEFAULT_ENV, NO_FEATURES, EnvDescription
from agents.bench.plan import Plan, options_by_agent, tidy
from agents.bench.registry import Entry, find_agent
from agents.bench.run import Run
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, find_representation
from dragonfly_env import InputError
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.suite import SUITES, Suite

_CURVE_TASKS = 20
_QUICK_STEPS = 2000


def suite_sweep(
    suite: Suite,
    *,
    agents: Sequence[str] | None = None,
    representations: Sequence[str] | None = None,
    train_on: Sequence[str] | None = None,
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

    The suite's baselines come first: its planners, and the floors `stay` and `random`.

    Args:
        suite: from `dragonfly_env.load_suite`.
        agents: as for `sweep`. By default there are only the baselines.
        seeds: as for `sweep`.
        view: as for `sweep`.
        color: as for `sweep`.
        options: as for `sweep`.
        representations: by default the suite's observation, or those that the agent declares.
        train_on: one or more of the suite's looks, or `"real"`. Their training tasks are pooled.
            The default is the first look, `blank`.
        splits: score on these in place of the test splits, such as a validation split for tuning.
        steps: the number of env steps that a learner trains for. The default is the suite's budget,
            and more is refused.
        curves: record learning curves, on 20 of the scored tasks.
        quick: a short trial. Each split is cut to the tasks over its first background, and the
            defaults are 2,000 steps and the validation splits.
    """
    training = {split.look: name for name, split in suite.splits.items() if split.role == "train"}
    looks = [*training][:1] if train_on is None else _chosen("train on", train_on, [*training])
    budget = suite.budget(*looks)
    usual_steps = min(_QUICK_STEPS, budget) if quick else budget
    tests = scored_tasks(suite, splits, quick=quick)
    bare, shown = envs_of(suite)
    plan = Plan(
        bare,
        tuple(named for look in looks for named in _tasks(suite, training[look], quick=quick)),
        tuple(named for test in tests.values() for named in test),
        usual_steps if steps is None else steps,
        view=view,
        color=color,
        curve_tasks=_CURVE_TASKS if curves else 0,
        group_planners=True,
        shown=shown,
    )
    if plan.steps > budget:
        raise InputError(
            f"{suite.name} allows at most {budget:,} env steps on {'+'.join(looks)}, "
            f"not {plan.steps:,}"
        )

    named = options_by_agent(suite.baselines if agents is None else agents, options)
    rows: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in suite.baselines]
    rows += [row for row in named.items() if row not in rows]
    asked = None if representations is None else tidy(representations, REPRESENTATIONS)
    for agent, own_options in rows:
        entry = find_agent(agent)
        # One seed is enough for a baseline that makes no random choice.
        count = 1 if agent in suite.baselines and agent != "random" else seeds
        for representation in _representations(entry, asked, suite):
            # A planner has a run for each split, which then serves any later sweep.
            for test in [plan.test] if entry.learns else tests.values():
                plan.add(agent, representation, count, test=test, options=own_options)
    return [
        replace(
            run,
            suite=title_of(suite, quick=quick),
            protocol=suite,
            trained_on="" if run.train == run.test else "+".join(looks),
            variant=_variant(run, usual_steps),
        )
        for run in plan.runs
    ]


def title_of(suite: Suite, *, quick: bool) -> str:
    """The suite's name, marked wherever its figures must not be taken for that suite's scores."""
    standard = SUITES.get(suite.name, suite)
    defining = "env_id", "observation", "looks", "splits", "score", "budgets", "look_budgets"
    is_modified = any(getattr(suite, name) != getattr(standard, name) for name in defining)
    return suite.name + " (modified)" * is_modified + " (quick trial)" * quick


def envs_of(suite: Suite) -> tuple[EnvDescription, EnvDescription]:
    """The bare env under the suite's rules, which representations wrap, and the suite's own env."""
    shown = EnvDescription(suite.env_id, dict(suite.observation), shows=suite.representation)
    own = core_of(shown.make()).scenario
    taken = inspect.signature(TrackEnv).parameters
    rules = {name: value for name, value in suite.observation.items() if name in taken}
    bare = EnvDescription(DEFAULT_ENV, {**rules, "preview": own.preview})
    plain = core_of(bare.make()).scenario
    if (own.rules, type(own.model)) != (plain.rules, type(plain.model)):
        raise InputError(
            f"{suite.name}'s env has other rules ({own.rules}) than {DEFAULT_ENV} has under the "
            "same options. List each option that changes the rules in the suite's `observation`."
        )
    return bare, shown


def scored_tasks(
    suite: Suite, splits: Sequence[str] | None, *, quick: bool
) -> dict[str, tuple[NamedTask, ...]]:
    """The tasks of these splits. The default is the test splits, or those of a trial if `quick`."""
    if splits is None:
        splits = suite.trial_splits if quick else suite.test_splits
    known = [name for name, split in suite.splits.items() if split.role != "train"]
    return {name: _tasks(suite, name, quick=quick) for name in _chosen("score on", splits, known)}


def extra_sight(settings: Mapping[str, Any]) -> str:
    """What a run sees beside the suite's picture, in words."""
    return f"with the {settings['append']}" if settings["append"] else ""


def _tasks(suite: Suite, name: str, *, quick: bool) -> tuple[NamedTask, ...]:
    """A task's name is its split, its cluster and, for a real one, its first frame."""
    split = suite.splits[name]
    if split.clips and not suite.data:
        raise InputError(
            f"{name} needs the real clips. Give their folder as --data, or to load_suite as "
            "data=. docs/datasets.md says how to get them."
        )
    named = tuple(
        NamedTask(f"{name}/{task.clip}@{task.frame_numbers[0]}", task, False, name, task.clip)
        if task.clip
        else NamedTask(f"{name}/{place}", task, bool(task.footage.renderer), name, str(place))
        for place, task in enumerate(suite[name])
    )
    if quick and split.clips:
        return tuple(each for each in named if each.cluster == named[0].cluster)
    return named[:: len(split.sceneries)] if quick else named


def _chosen(purpose: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    """These names in the suite's order, since the order is part of a run's key."""
    listed = [names] if isinstance(names, str) else names
    asked = {name if name in known else name.lower().replace("_", "-") for name in listed}
    if not asked or not asked <= set(known):
        what = ", ".join(map(repr, sorted(asked - set(known)))) or "nothing"
        raise InputError(f"can't {purpose} {what}. Give one or more of {', '.join(known)}.")
    return [name for name in known if name in asked]


def _representations(entry: Entry, asked: list[str] | None, suite: Suite) -> Sequence[str]:
    if not entry.representations:
        return [NO_FEATURES]
    if asked or entry.suite_representations:
        return asked or entry.suite_representations
    own = [name for name in entry.representations if find_representation(name).shows_scene]
    return own or [suite.representation]


def _variant(run: Run, usual_steps: int) -> str:
    """What sets a run apart from the suite's defaults, in words."""
    settings = run.settings
    words = [
        run.variant,
        f"{settings['steps']:,} steps" * (settings["steps"] not in (0, usual_steps)),
        f"view {settings['view']}" * (settings["view"] != 1),
        "color" * bool(settings.get("color")),
        extra_sight(settings),
    ]
    return ", ".join(filter(None, words))
