"""A suite's scores, as a group-by over the table of episodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from agents.bench.results import Group, Results
from agents.bench.run import Measures
from agents.bootstrap import Estimate, Statistic, bootstrap
from dragonfly_env.suite import Score, Suite, interquartile_mean, ratio

_RATIO = Score(ratio, interquartile_mean, "", higher_is_better=False)

Names = tuple[str, str, str, str]
"""A row's agent, representation, training set and variant."""


@dataclass(frozen=True)
class SplitScore:
    """An agent's episodes on one split. Each seed has played the same tasks, in the same order."""

    suite: Suite
    by_seed: Mapping[int, Sequence[Measures]]

    @property
    def episodes(self) -> list[Measures]:
        return [episode for own in self.by_seed.values() for episode in own]

    @property
    def clusters(self) -> tuple[str, ...]:
        return tuple(episode["cluster"] for episode in next(iter(self.by_seed.values())))

    def array(self, seeds: Sequence[int] = (), cost: str = "cost") -> np.ndarray:
        """Each episode's score, `(seeds, tasks)`. With `greedy_cost`, it is greedy's."""
        score = self.suite.score.of_episode
        played = (self.by_seed[seed] for seed in seeds or sorted(self.by_seed))
        return np.array([[score(e[cost], e["optimal_cost"]) for e in own] for own in played])

    @cached_property
    def score(self) -> Estimate:
        return self._estimate(self.array())

    @cached_property
    def over_greedy(self) -> Estimate:
        """The paired difference from greedy's score."""
        return self._estimate(self.array(), self.array(cost="greedy_cost"))

    @property
    def lost(self) -> float | None:
        """The share of the episodes that lost the target, if the rules let it be lost."""
        lost = [episode.get("lost") for episode in self.episodes]
        return None if None in lost else sum(map(bool, lost)) / len(lost)

    def minus(self, other: "SplitScore") -> Estimate | None:
        """The paired difference from another split, if they share their flights and a seed."""
        seeds = sorted(self.by_seed.keys() & other.by_seed.keys())
        is_paired = seeds and self.clusters == other.clusters
        return self._estimate(self.array(seeds), other.array(seeds)) if is_paired else None

    def _estimate(self, *arrays: np.ndarray) -> Estimate:
        tables = (tuple(map(tuple, array.tolist())) for array in arrays)
        return _remembered(self.suite.score.statistic, self.clusters, *tables)


@lru_cache(1024)
def _remembered(statistic: Statistic, clusters: Any, scores: Any, minus: Any = None) -> Estimate:
    """The console, the CSV files and the report all ask for the same intervals."""
    return bootstrap(scores, statistic, clusters=clusters, minus=minus)


@dataclass(frozen=True)
class Standing:
    """A row of a suite's table.

    Attributes:
        group: its runs, unless it was played or published elsewhere.
    """

    names: Names
    suite: Suite
    splits: Mapping[str, SplitScore]
    given: str = ""
    group: Group | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, names: Names, episodes: Iterable[Measures], suite: Suite, **more: Any
    ) -> "Standing":
        """Gather one agent's episodes by split, in the suite's order, and by seed."""
        played: dict[str, dict[int, list[Measures]]] = defaultdict(lambda: defaultdict(list))
        for episode in episodes:
            played[episode["split"]][episode["seed"]].append(episode)
        splits = {
            name: SplitScore(suite, dict(played[name])) for name in suite.splits if name in played
        }
        return cls(names, suite, splits, **more)

    @cached_property
    def differences(self) -> dict[str, Estimate]:
        """The paired difference for each of the suite's pairs that it has, as `shake - scenery`."""
        splits, pairs = self.splits, self.suite.pairs
        found = {f"{a} - {b}": splits[a].minus(splits[b]) for a, b in pairs if {a, b} <= {*splits}}
        return {pair: estimate for pair, estimate in found.items() if estimate}

    @property
    def seeds(self) -> int:
        return max(len(split.by_seed) for split in self.splits.values())

    def spent(self, measure: str) -> float:
        """The mean `steps` or `cpu_seconds` of its training and one episode."""
        return float(np.mean([e[measure] for e in next(iter(self.splits.values())).episodes]))


def standings(results: Results) -> list[Standing]:
    """A row for each agent that has finished a split with some seed. The baselines come first."""
    suite, rows = results.protocol, []
    if suite is None:
        return []
    tasks: dict[str, set[str]] = defaultdict(set)
    for named in {named.name: named for run in results.runs for named in run.test}.values():
        tasks[named.split].add(named.name)
    for group in results.groups():
        played = defaultdict(list)
        for episode in group.episodes():
            played[episode["split"], episode["seed"]].append(episode)
        # A seed counts for a split only if it has played all of the split's tasks.
        whole = [
            e for (split, _), own in played.items() if len(own) == len(tasks[split]) for e in own
        ]
        if whole:
            names = group.agent, group.representation, group.trained_on, group.variant
            rows.append(Standing.of(names, whole, suite, given=group.given, group=group))
    order = suite.baselines
    return sorted(rows, key=lambda row: (*order, row.names[0]).index(row.names[0]))


def training_score(group: Group | None) -> float | None:
    """The score on the training tasks that were played. Without a suite, it is `visual-v1`'s."""
    if group is None:
        return None
    score = suite.score if (suite := group.finished[0][0].protocol) else _RATIO
    played = [each for _, record in group.finished for each in record.training_scores]
    scores = [score.of_episode(each["cost"], each["optimal_cost"]) for each in played]
    return float(score.statistic(np.array(scores), axis=-1)) if scores else None


def out_of_view_share(episodes: Sequence[Measures]) -> float | None:
    """The share of the regret from actions with the target outside the picture, if there is one."""
    seeing = [each for each in episodes if each.get("regret_out_of_view") is not None]
    total = sum(sum(each["regret_by_stage"]) for each in seeing)
    return sum(each["regret_out_of_view"] for each in seeing) / total if total else None
