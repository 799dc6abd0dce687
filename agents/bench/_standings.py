"""The suite's table: each agent's score on each split, and the differences between splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agents.bench._bootstrap import difference_estimate, score_estimate
from agents.bench._suite_sweep import MARKS
from agents.bench._suite_tasks import source_of, split_of, split_order
from agents.bench.records import Measures
from agents.bench.results import Group, Results
from agents.bench.statistics import Estimate, interquartile_mean

PAIRS = (
    ("validation-distractors", "validation"),
    ("validation-shake", "validation"),
    ("scenery", "flights"),
    ("distractors", "scenery"),
    ("shake", "scenery"),
)
"""Each paired split, and the one that differs from it in a single respect."""


@dataclass(frozen=True)
class SplitScores:
    """An agent's episodes on one split: `episodes[seed][i]` was played on the task `tasks[i]`."""

    tasks: Sequence[str]
    episodes: Mapping[int, Sequence[Measures]]

    def ratios(self, seeds: Sequence[int] | None = None) -> list[list[float]]:
        """Cost over the optimum, by seed and task."""
        return [
            [episode["ratio_to_optimum"] for episode in self.episodes[seed]]
            for seed in seeds or sorted(self.episodes)
        ]

    def score(self) -> Estimate:
        """The split's score."""
        return score_estimate(self.ratios(), [source_of(name) for name in self.tasks])


def differences(splits: Mapping[str, SplitScores]) -> dict[str, Estimate]:
    """The difference in score for each of `PAIRS` that is present, as `shake - scenery`."""
    found = {}
    for split, baseline in PAIRS:
        if split in splits and baseline in splits:
            one, other = splits[split], splits[baseline]
            flights = [source_of(name) for name in one.tasks]
            seeds = sorted(one.episodes.keys() & other.episodes.keys())
            if seeds and flights == [source_of(name) for name in other.tasks]:
                estimate = difference_estimate(one.ratios(seeds), other.ratios(seeds), flights)
                found[f"{split} - {baseline}"] = estimate
    return found


@dataclass(frozen=True)
class Standing:
    """A row of the suite's table.

    Attributes:
        training: the score on a sample of the training tasks, or None for a planner.
    """

    group: Group
    splits: Mapping[str, SplitScores]
    scores: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    training: float | None

    @property
    def differs(self) -> bool:
        """Whether any paired difference isn't zero. A planner sees no pictures, so has none."""
        return any(found.value or any(found.interval or ()) for found in self.differences.values())

    @property
    def seeds(self) -> int:
        return max(len(split.episodes) for split in self.splits.values())


def standings(results: Results) -> list[Standing]:
    """A row for each agent that has finished a split with some seed. The baselines come first."""
    tasks: dict[str, dict[str, None]] = defaultdict(dict)
    for name in dict.fromkeys(named.name for run in results.runs for named in run.test):
        tasks[split_of(name)][name] = None
    ordered = {split: list(tasks[split]) for split in split_order() if split in tasks}
    rows = []
    for group in sorted(
        results.groups(), key=lambda group: (*MARKS, group.agent).index(group.agent)
    ):
        if splits := _finished_splits(group, ordered):
            scores = {name: split.score() for name, split in splits.items()}
            rows.append(Standing(group, splits, scores, differences(splits), training_score(group)))
    return rows


def training_score(group: Group) -> float | None:
    """The interquartile mean of cost over the optimum, on the training tasks that were scored."""
    scores = (score for _, record in group.finished for score in record.training_scores)
    ratios = [score["ratio_to_optimum"] for score in scores]
    return float(interquartile_mean(ratios)) if ratios else None


def out_of_view_share(episodes: Sequence[Measures]) -> float | None:
    """The share of the regret from actions with the target outside the picture, if there is one."""
    seeing = [each for each in episodes if each.get("regret_out_of_view") is not None]
    total = sum(sum(each["regret_by_stage"]) for each in seeing)
    return sum(each["regret_out_of_view"] for each in seeing) / total if total else None


def _finished_splits(group: Group, tasks: Mapping[str, Sequence[str]]) -> dict[str, SplitScores]:
    """A seed counts for a split only if it has played all of the split's tasks."""
    played: dict[int, dict[str, Measures]] = defaultdict(dict)
    for run, record in group.finished:
        played[run.seed].update(zip((named.name for named in run.test), record.scores, strict=True))
    splits = {}
    for split, names in tasks.items():
        whole = (seed for seed, scores in played.items() if scores.keys() >= set(names))
        if episodes := {seed: [played[seed][name] for name in names] for seed in whole}:
            splits[split] = SplitScores(names, episodes)
    return splits
