"""The suite's score of a policy that was trained elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from agents import play
from agents.bench import tables
from agents.bench.registry import find_agent
from agents.bench.results import FLOORS, as_dicts, episode_table, place_of, standings
from agents.bench.sweeps import envs_of, title_of
from agents.bench.tasks import (
    NO_FEATURES,
    BenchTask,
    EnvDescription,
    NamedTask,
    named_tasks,
    scored_tasks,
)
from agents.bootstrap import Estimate
from agents.representations import Representation, Sight
from dragonfly_env import InputError, Suite, Task, load_suite
from dragonfly_env.envs import core_of
from dragonfly_env.features import observer_of
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.progress import progress

Splits = dict[str, Sequence[NamedTask]]


@dataclass(frozen=True)
class SuiteScore:
    """What `score_policy` returns. Print it for a table.

    Attributes:
        suite: the suite's name, with a mark wherever these aren't that suite's scores.
        scores: each split's score, with `.value` and a 95% `.interval`.
        lost: each split's share of episodes in which the target was lost, or None if it can't be.
        over_greedy: each split's paired difference from greedy's score.
        differences: the paired differences between splits, as in `"shake-test - plain-test"`.
        baselines: the scores of the suite's planners and floors, by name and then by split.
        told_state: whether the policy was told the state, and so didn't play from pixels alone.
        table: a row for each policy and task, with the columns of `Results.table`. `policy` is
            the policy's place in the list.
    """

    suite: str
    scores: Mapping[str, Estimate]
    lost: Mapping[str, float | None]
    over_greedy: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    baselines: Mapping[str, Mapping[str, Estimate]] = field(repr=False)
    told_state: bool
    table: pd.DataFrame = field(repr=False, compare=False)
    _text: str = field(repr=False)

    @property
    def episodes(self) -> list[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        return as_dicts(self.table)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Each split's episode scores as a `(runs, tasks)` array, which rliable takes."""
        runs, by_split = self.table["policy"].nunique(), self.table.groupby("split", sort=False)
        return {split: np.array(own).reshape(runs, -1) for split, own in by_split["score"]}

    def __str__(self) -> str:
        return self._text


def score_policy(
    policy: Any,
    suite: Suite | None = None,
    *,
    splits: Sequence[str] | Mapping[str, Sequence[Task]] | None = None,
    representation: str | Callable[[gym.Env], gym.Env] | None = None,
    quick: bool = False,
) -> SuiteScore:
    """Play a trained policy once on every task of the suite's test splits, and score it.

    Its `info` tells nothing of the state, unless it is a `Planner`.

    Args:
        policy: anything that `evaluate` takes: an object with `act`, a model with
            Stable-Baselines3's `predict`, or a function from an observation to an action. Give a
            list of policies, one from each training seed, for an interval that covers the seeds.
        suite: by default `visual-v2`. With `data=`, `load_suite` adds the real test split.
        splits: score on these in place of the test splits. They are names of the suite's splits,
            or a dict from names to lists of your own tasks. Scores on training tasks or on your
            own are marked.
        representation: what the policy sees, by default the suite's observation. It is a name as
            in `bench`, or a function that puts the env, which shows the state, in your wrappers.
        quick: play only the tasks over each split's first background, by default of validation.
    """
    suite = load_suite() if suite is None else suite
    if not isinstance(suite, Suite):
        raise InputError(f"suite must be what load_suite returns, not {suite!r}")
    if not (policies := policy if isinstance(policy, list | tuple) else [policy]):
        raise InputError("the list of policies is empty")
    bare, shown = envs_of(suite)
    view = _view(bare, shown, shown.shows if representation is None else representation)
    chosen, mark = _splits(suite, bare, splits, quick=quick)
    title = title_of(suite, quick=quick) + mark
    sees = representation if isinstance(representation, str) else "its own representation"
    names = {"agent": "policy", "label": f"policy on {sees}" if representation else "policy"}

    rows = []
    for split, tasks in chosen.items():
        for place, each in enumerate(policies):
            # A wrapper may keep statistics, so no two policies share an env.
            with view.make(tasks) as env:
                indices = progress(range(len(tasks)), f"Scoring on {split}")
                played = play(each, env, indices, blind=True)
                played["told_state"] |= _shows_state(env)
            rows += _rows(played, tasks, seed=place, policy=place, suite=title, **names)
    table = episode_table(rows, suite, "policy")
    rows += [row for name in suite.baselines for row in play_baseline(name, bare, *chosen.values())]
    ranked = standings(episode_table(rows, suite), suite)

    def figures(column: str, agent: str = "policy", kind: str = "split") -> dict[str, Any]:
        own = ranked[(ranked["agent"] == agent) & (ranked["kind"] == kind)]
        return {row["split"]: row[column] for row in as_dicts(own)}

    printed = tables.details(ranked), tables.pairs(ranked)
    return SuiteScore(
        title,
        figures("score"),
        figures("lost"),
        figures("over_greedy"),
        figures("score", kind="pair"),
        {name: figures("score", name) for name in suite.baselines},
        bool(table["told_state"].any()),
        table,
        "".join(map(tables.render, printed)) + tables.meaning(title, suite),
    )


def play_baseline(
    name: str, env: EnvDescription, *splits: Sequence[BenchTask], discount: float | None = None
) -> list[dict[str, Any]]:
    """A baseline's episodes. It sees no pictures, so it plays shared flights only once."""
    entry, rows, played = find_agent(name), [], {}
    names = {"label": name, "agent": name, "representation": NO_FEATURES, "run": name}
    for tasks in splits:
        own = [named.task for named in tasks if isinstance(named, NamedTask)]
        flights = digest(*(part for task in own for part in _flight(task)))
        if flights not in played:
            made = env.make(tasks)
            preview = getattr(core_of(made).scenario, "preview", 1)
            played[flights] = play(entry.create(made, preview=preview), made, discount=discount)
        told = name not in FLOORS
        rows += _rows(played[flights], tasks, seed=0, given=entry.given, told_state=told, **names)
    return rows


def _flight(task: Task) -> tuple[Any, ...]:
    return task.target_outcomes, task.target_probabilities, task.start, task.lattice


def _rows(played: pd.DataFrame, tasks: Sequence[BenchTask], **shared: Any) -> list[dict[str, Any]]:
    pairs = zip(played.to_dict("records"), tasks, strict=True)
    return [
        {**episode, **place_of(task), "over_budget": False, **shared} for episode, task in pairs
    ]


def _splits(suite: Suite, bare: EnvDescription, asked: Any, *, quick: bool) -> tuple[Splits, str]:
    """The tasks to score, and the mark that the suite's name then takes.

    A flight that even the optimum loses is left out of a training split, and refused elsewhere.
    """
    if isinstance(asked, Mapping) and asked:
        for name, tasks in asked.items():
            is_list = isinstance(tasks, Sequence) and all(isinstance(t, Task) for t in tasks)
            if not (isinstance(name, str) and is_list and tasks):
                raise InputError(f"splits must map names to lists of tasks, and {name!r} doesn't")
            if name in suite.splits:
                raise InputError(f"{name} is a split of {suite.name}: give your tasks another name")
        chosen: Splits = {name: named_tasks(name, tasks) for name, tasks in asked.items()}
    else:
        chosen = dict(scored_tasks(suite, asked, quick=quick, training=True))
    mark = " (your own tasks)" * isinstance(asked, Mapping)
    for name, tasks in chosen.items():
        is_training = name in suite.splits and suite.splits[name].role == "train"
        chosen[name] = bare.scorable(tasks, refuse=not is_training)
        mark = " (training tasks)" if is_training else mark
    return chosen, mark


def _view(bare: EnvDescription, shown: EnvDescription, representation: Any) -> EnvDescription:
    if isinstance(representation, str):
        view = shown if representation == shown.shows else bare.showing(representation)
    elif callable(representation):
        is_one = isinstance(representation, Representation)
        view = bare.showing("", representation if is_one else Representation(representation))
    else:
        raise InputError(f"representation must be a name or a function, not {representation!r}")
    if view.representation and view.representation.fit:
        raise InputError(
            "this representation is fitted to an env's tasks, and must not be fitted to test "
            "tasks. Give a function that wraps the env with the encoder that the policy was "
            "trained on."
        )
    return view


def _shows_state(env: gym.Env) -> bool:
    """Whether the observation is made from the state, alone or beside a picture."""
    return Sight.of(env) is Sight.STATE or "state" in getattr(observer_of(env).space, "spaces", ())
