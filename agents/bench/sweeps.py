"""Expands a benchmark's options into a list of runs, on the user's tasks or on a suite."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agents.bench.plan import Plan
from agents.bench.registry import AGENTS, DEFAULT_AGENTS, Entry, find_agent, options_by_agent, tidy
from agents.bench.run import Run
from agents.bench.tasks import (
    DEFAULT_ENV,
    ENV_OBSERVATION,
    NO_FEATURES,
    BenchTask,
    EnvDescription,
    EnvTask,
    NamedTask,
    in_order,
    scored_tasks,
    split_tasks,
)
from agents.representations import REPRESENTATIONS, Sight, find_representation
from dragonfly_env import InputError
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.envs.base import Stack
from dragonfly_env.suite import SUITES, Suite
from dragonfly_env.utils.errors import whole_number

DEFAULT_STEPS = 100_000
_QUICK_STEPS = 2000
_CURVE_TASKS = 20
_TASK_OPTIONS = (
    *("task", "video", "track", "split", "data"),
    *("difficulty", "scenery", "background", "distractors", "shake", "clutter"),
)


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
    options: Mapping[str, Any] | None = None,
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
        options: keywords for the agents' constructors. Each agent gets those that it takes.
    """
    env_options = dict(env_options or {})
    if refused := [name for name in _TASK_OPTIONS if name in env_options]:
        flag = {"task": "tasks", "split": "suite", "data": "suite"}.get(refused[0], refused[0])
        raise InputError(
            f"{refused[0]} is a part of the tasks, and not an env option: give --{flag}"
        )
    own_options = options_by_agent(agents, options)
    asked = None if representations is None else tidy(representations, REPRESENTATIONS)
    stack = Stack(EnvDescription(env, env_options).make())
    if stack.observer is not stack.core.observer:
        if asked not in (None, [ENV_OBSERVATION]) or view != 1 or color:
            raise InputError(
                f"{env} comes with its observation, which env options can change. To choose "
                f"representations, a view or color, use {DEFAULT_ENV}."
            )
        asked = [ENV_OBSERVATION]
    defaults = {agent: find_agent(agent).representations for agent in own_options}
    rows = [(a, r) for a, own in defaults.items() for r in (own and asked) or own or [NO_FEATURES]]

    train: Sequence[BenchTask] = tasks
    if isinstance(stack.core, TrackEnv):
        usual = stack.core.scenario.preview
        env_options["preview"] = _preview(preview, usual, "preview" in env_options, rows)
    elif tasks or test_tasks:
        raise InputError(f"{env} has a task of its own, and takes no built-in tasks or clips")
    else:
        keys = [scenario.key for scenario in stack.core.scenarios]
        train = [EnvTask(f"{env} task {i}" if keys[1:] else env, k) for i, k in enumerate(keys)]
    plan = Plan(
        EnvDescription(env, env_options),
        tuple(train),
        tuple(test_tasks),
        steps,
        view=view,
        color=color,
        discount=discount,
        curve_tasks=None if curve_tasks is None else whole_number("curve_tasks", curve_tasks, 1),
        group_planners=group_planners,
    )
    for name in asked or ():  # Even those that no agent reads must be usable.
        plan.observe(name, AGENTS["greedy"], plan.train[:1])
    for agent, representation in rows:
        plan.add(agent, representation, seeds, own_options[agent])
    return _with_baselines(plan, seeds) if test_tasks else plan.runs


def suite_sweep(
    suite: Suite,
    *,
    agents: Sequence[str] | None = None,
    representations: Sequence[str] | None = None,
    train_on: Sequence[str] | None = None,
    train_size: int | Sequence[int] | None = None,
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
        seeds: as for `sweep`, like `view`, `color` and `options`.
        representations: by default the suite's observation, or those that the agent declares.
        train_on: one or more of the suite's looks, or `"real"`. Their training tasks are pooled.
            The default is the first look, `blank`.
        train_size: train on only the first N tasks of each look, once for each N in a list.
        splits: score on these in place of the test splits, such as a validation split for tuning.
        steps: the number of env steps that a learner trains for. The default is the suite's budget,
            and more is refused.
        curves: record learning curves, on 20 of the scored tasks.
        quick: a short trial. Each split is cut to the tasks over its first background, and the
            defaults are 2,000 steps and the validation splits.
    """
    training = {split.look: name for name, split in suite.splits.items() if split.role == "train"}
    looks = [*training][:1] if train_on is None else in_order("train on", train_on, [*training])
    budget = suite.budget(*looks)
    usual_steps = min(_QUICK_STEPS, budget) if quick else budget
    tests = scored_tasks(suite, splits, quick=quick)
    bare, shown = envs_of(suite)
    if title_of(suite, quick=False) not in SUITES:  # A standard suite has no task to refuse.
        bare.scorable([named for test in tests.values() for named in test], refuse=True)
    pools = [split_tasks(suite, training[look], quick=quick) for look in looks]
    trainings = [
        tuple(named for pool in pools for named in pool[:size])
        for size in _sizes(train_size, max(map(len, pools)))
    ]
    plan = Plan(
        bare,
        trainings[-1],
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
            parts = [(train, plan.test) for train in trainings]
            for part in parts if entry.learns else [(test, test) for test in tests.values()]:
                plan.add(agent, representation, count, own_options, part)
    return [
        replace(
            run,
            suite=title_of(suite, quick=quick),
            protocol=suite,
            trained_on="" if run.train == run.test else "+".join(looks),
            variant=_variant(run, usual_steps, sum(map(len, pools))),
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


def takes_tasks(env: str, options: Mapping[str, Any]) -> bool:
    """Whether this env plays the tasks that it is given. The chase has its own."""
    plain = {name: value for name, value in options.items() if name not in _TASK_OPTIONS}
    return isinstance(core_of(EnvDescription(env, plain).make()), TrackEnv)


def _preview(asked: int | None, own: int, is_option: bool, rows: list[tuple[str, str]]) -> int:
    """The preview is the user's, or the most that a representation needs, or the env's own."""
    if is_option and asked not in (None, own):
        raise InputError("give preview either by itself or as an env option, not both")
    if is_option or asked is not None:
        return own if asked is None else whole_number("preview", asked)
    names = {name for _, name in rows} - {NO_FEATURES, ENV_OBSERVATION}
    return max([own, *(find_representation(name).preview or 0 for name in names)])


def _with_baselines(plan: Plan, seeds: int) -> list[Run]:
    """Add the planner that knows the same future as each learner sees, and say so in its row."""
    seen_by: dict[str, dict[str, None]] = {}
    for run in plan.runs:
        if run.train != run.test:
            sees_future = run.sight in (Sight.STATE, Sight.SCENE) or run.option("append") == "state"
            baseline = "lookahead" if sees_future and plan.preview else "constant-velocity"
            seen = "state" if run.representation == NO_FEATURES else run.representation
            seen_by.setdefault(baseline, {})[seen] = None
    present = {run.agent for run in plan.runs}
    for name in seen_by or ["lookahead" if plan.preview else "constant-velocity"]:
        if name not in present:
            plan.add(name, NO_FEATURES, seeds, {})
    return [
        replace(run, given=f"{run.given} (the baseline for {', '.join(seen_by[run.agent])})")
        if run.agent in seen_by
        else run
        for run in plan.runs
    ]


def _representations(entry: Entry, asked: list[str] | None, suite: Suite) -> Sequence[str]:
    if not entry.representations:
        return [NO_FEATURES]
    if asked or entry.suite_representations:
        return asked or entry.suite_representations
    own = [name for name in entry.representations if find_representation(name).shows_scene]
    return own or [suite.representation]


def _sizes(asked: Any, most: int) -> list[int]:
    listed = [most] if asked is None else asked if isinstance(asked, Iterable) else [asked]
    sizes = sorted({whole_number("train_size", size, 1) for size in listed})
    if not sizes or sizes[-1] > most:
        raise InputError(f"train_size takes numbers from 1 to the {most:,} training tasks")
    return sizes


def _variant(run: Run, usual_steps: int, usual_size: int) -> str:
    """What sets a run apart from the suite's defaults, in words."""
    settings = run.settings
    words = [
        run.variant,
        f"{settings['steps']:,} steps" * (settings["steps"] not in (0, usual_steps)),
        f"view {settings['view']}" * (settings["view"] != 1),
        "color" * bool(settings.get("color")),
        f"with the {settings['append']}" * bool(settings["append"]),
        f"{len(run.train)} of the tasks" * (run.train != run.test and len(run.train) < usual_size),
    ]
    return ", ".join(filter(None, words))
