"""The suite's score of a policy that was trained elsewhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from agents.bench import tables
from agents.bench.envs import NO_FEATURES, EnvDescription, View
from agents.bench.registry import find_agent
from agents.bench.results import _episode_row
from agents.bench.run import Measures
from agents.bench.standings import Standing, out_of_view_share
from agents.bench.sweeps import envs_of, title_of
from agents.bench.tasks import NamedTask, scored_tasks
from agents.bootstrap import Estimate
from agents.evaluation import play
from agents.representations import Representation
from dragonfly_env import InputError, load_suite
from dragonfly_env.envs import core_of
from dragonfly_env.suite import Suite
from dragonfly_env.utils.hashing import digest
from dragonfly_env.utils.progress import progress

Splits = Mapping[str, Sequence[NamedTask]]


@dataclass(frozen=True)
class SuiteScore:
    """What `score_policy` returns. Print it for a table.

    Attributes:
        suite: the suite's name.
        scores: each split's score, with `.value` and a 95% `.interval`.
        differences: the paired differences between splits, by names such as `"shake - scenery"`.
        episodes: a dict for each policy and task, ready for `pandas.DataFrame`. It has the `split`,
            the `task`'s name, the `policy`'s place in the list, its `score`, `lost`, `cost`,
            `optimal_cost`, `regret`, `regret_by_stage`, `regret_out_of_view` and `positions`.
        arrays: each split's episode scores as a `(runs, tasks)` array, which rliable takes.
        lost: each split's share of episodes in which the target was lost. It is None in
            `visual-v1`, whose episodes never end early.
        over_greedy: each split's paired difference from greedy's score.
        baselines: the scores of the suite's planners and floors, by name and then by split.
    """

    suite: str
    scores: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    episodes: Sequence[Measures] = field(repr=False)
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    lost: Mapping[str, float | None] = field(default_factory=dict)
    over_greedy: Mapping[str, Estimate] = field(default_factory=dict)
    baselines: Mapping[str, Mapping[str, Estimate]] = field(default_factory=dict, repr=False)
    _text: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self._text or repr(self)


def score_policy(
    policy: Any,
    suite: Suite | None = None,
    *,
    splits: Sequence[str] | None = None,
    representation: str | Callable[[gym.Env], gym.Env] | None = None,
    quick: bool = False,
) -> SuiteScore:
    """Play a trained policy once on every task of the suite's test splits, and score it.

    Args:
        policy: anything that `evaluate` takes: an object with `act`, a model with
            Stable-Baselines3's `predict`, or a function from an observation to an action. Give a
            list of policies, one from each training seed, for an interval that covers the seeds.
        suite: by default `visual-v1`. With `data=`, `load_suite` adds the real test split.
        splits: score on these in place of the test splits, such as a validation split for tuning.
        representation: what the policy sees, by default the suite's observation. It is a name as
            in `bench`, or a function that puts the env, which shows the state, in your wrappers.
        quick: play only the tasks over each split's first background, by default of validation.
    """
    suite = load_suite() if suite is None else suite
    if not isinstance(suite, Suite):
        raise InputError(f"suite must be what load_suite returns, not {suite!r}")
    policies = policy if isinstance(policy, list | tuple) else [policy]
    adapters = list(policies)
    if not adapters:
        raise InputError("the list of policies is empty")
    bare, shown = envs_of(suite)
    view = _view(bare, shown, shown.shows if representation is None else representation)
    tasks = scored_tasks(suite, splits, quick=quick)

    episodes = []
    for split, named in tasks.items():
        for place, adapter in enumerate(adapters):
            # A wrapper may keep statistics, so no two policies share an env.
            with view.make(named) as env:
                played = play(adapter, env, progress(range(len(named)), f"Scoring on {split}"))
                episodes += _rows(named, played.to_dict("records"), suite, policy=place, seed=place)
    own = Standing.of(("policy", "", "", ""), episodes, suite)
    baselines = list(_baselines(suite, bare, tasks))
    title = title_of(suite, quick=quick)
    return SuiteScore(
        title,
        {name: split.score for name, split in own.splits.items()},
        own.differences,
        episodes,
        {name: split.array() for name, split in own.splits.items()},
        {name: split.lost for name, split in own.splits.items()},
        {name: split.over_greedy for name, split in own.splits.items()},
        {row.names[0]: {name: s.score for name, s in row.splits.items()} for row in baselines},
        _text(own, baselines, suite) + tables.meaning(title, suite),
    )


def _view(bare: EnvDescription, shown: EnvDescription, representation: Any) -> View:
    if isinstance(representation, str):
        view = View(shown if representation == shown.shows else bare, representation)
    elif callable(representation):
        is_one = isinstance(representation, Representation)
        view = View(bare, "", {"": representation if is_one else Representation(representation)})
    else:
        raise InputError(f"representation must be a name or a function, not {representation!r}")
    if view.representation and view.representation.fit:
        raise InputError(
            "this representation is fitted to an env's tasks, and must not be fitted to test "
            "tasks. Give a function that wraps the env with the encoder that the policy was "
            "trained on."
        )
    return view


def _rows(
    tasks: Sequence[NamedTask], played: Sequence[Measures], suite: Suite, **more: int
) -> list[Measures]:
    return [{**more, **_episode_row(*pair, suite)} for pair in zip(tasks, played, strict=True)]


def _baselines(suite: Suite, bare: EnvDescription, splits: Splits) -> Iterator[Standing]:
    """They see no pictures, so they play the flights that several looks share only once."""
    for name in suite.baselines:
        episodes, played = [], {}
        for tasks in splits.values():
            flights = digest(*(part for n in tasks for part in (n.task.targets, n.task.lattice)))
            if flights not in played:
                env = bare.with_tasks(tasks).make()
                agent = find_agent(name).create(env, preview=core_of(env).scenario.preview)
                played[flights] = play(agent, env).to_dict("records")
            episodes += _rows(tasks, played[flights], suite, seed=0)
        yield Standing.of((name, NO_FEATURES, "", ""), episodes, suite)


def _text(own: Standing, baselines: Sequence[Standing], suite: Suite) -> str:
    """The scores beside the baselines', then where the policy failed, then the pairs of splits."""
    failures, worst_of = [], min if suite.score.higher_is_better else max
    for name, split in own.splits.items():
        worst = worst_of(split.episodes, key=lambda episode: episode["score"])
        named = tables.Cell(worst["task"], tables.ratio_text(worst["score"]))
        cells = [tables.share(out_of_view_share(split.episodes)), named]
        failures.append(tables.Line(0, [name], cells))
    shown = [
        tables.detail_table([own, *baselines]),
        tables.Table.of(["split"], ["regret out of view", "worst task"], failures),
        tables.difference_table([own]),
    ]
    return "".join(f"{table.text()}\n\n" for table in shown if table.lines)
