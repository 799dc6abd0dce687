"""The report's rows with their episodes. A suite and a plain sweep differ only here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from agents.bench.envs import NO_FEATURES
from agents.bench.results import Group, Results, _describe_env
from agents.bench.run import Measures, Record, Run
from agents.bench.standings import Names, SplitScore, Standing
from agents.bench.sweeps import sweep
from agents.bench.tasks import BenchTask, NamedTask
from agents.bench.trial import execute
from agents.bootstrap import Estimate
from dragonfly_env.suite import Score, Suite, interquartile_mean, ratio

FLOORS = "stay", "random"
COST_RATIO = Score(ratio, interquartile_mean, "", higher_is_better=False)


@dataclass(frozen=True, eq=False)
class Episode:
    """One play of one task, by the row at `place`. A published one has no run and no task."""

    place: int
    name: str
    score: float
    measures: Measures
    run: Run | None
    task: BenchTask | None

    @property
    def film(self) -> tuple[str, int] | None:
        """Which film it is in, if its task is at hand."""
        return (self.name, self.task.key) if isinstance(self.task, NamedTask) else None


@dataclass
class Row:
    """An agent, whose `group` is None if it was published. A plain sweep's one split is `""`."""

    place: int
    names: Names
    given: str
    group: Group | None
    score: Score = COST_RATIO
    splits: Mapping[str, SplitScore] = field(default_factory=dict)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Its scores, by their headings in the table."""
        if self.group and not self.splits:
            return {"ratio to optimum": self.group.estimates["ratio_to_optimum"]}
        return {name: own.score for name, own in self.splits.items()}

    @property
    def interest(self) -> int:
        """0 for a floor, 1 for another baseline, 2 for any other planner and 3 for a learner."""
        agent, representation, trained_on, _ = self.names
        if agent in Suite().baselines:
            return int(agent not in FLOORS)
        return 2 + bool(trained_on or representation != NO_FEATURES)

    @cached_property
    def episodes(self) -> dict[str, list[Episode]]:
        """Each split's episodes, from the best to the worst."""
        played: list[tuple[str, str, Measures, Run | None, BenchTask | None]] = [
            (task.split, task.name, measures, run, task)
            for run, record in (self.group.finished if self.group else ())
            for task, measures in zip(run.test, record.scores, strict=True)
        ] or [(s, e["task"], e, None, None) for s, own in self.splits.items() for e in own.episodes]
        found = defaultdict(list)
        for split, name, measures, run, task in played:
            score = self.score.of_episode(measures["cost"], measures["optimal_cost"])
            found[split].append(Episode(self.place, name, score, measures, run, task))
        for episodes in found.values():
            episodes.sort(key=lambda each: each.score, reverse=self.score.higher_is_better)
        return dict(found)


def rows_of(results: Results, scored: Sequence[Standing]) -> list[Row]:
    """The suite's standings, or else the sweep's groups and the floors that it lacks."""
    if scored and (suite := results.protocol):
        return [
            Row(p, s.names, s.given, s.group, suite.score, s.splits) for p, s in enumerate(scored)
        ]
    groups = results.groups() + _floors(results)
    return [Row(p, g.finished[0][0].row, g.given, g) for p, g in enumerate(groups)]


def _floors(results: Results) -> list[Group]:
    runs, first = results.runs, results.runs[0]
    missing = [name for name in FLOORS if all(run.agent != name for run in runs)]
    if not missing or len({*map(_describe_env, runs)}) > 1 or any(run.suite for run in runs):
        return []
    tasks = {task.key: task for run in runs for task in run.test if isinstance(task, NamedTask)}
    planned = sweep(
        list(tasks.values()),
        agents=missing,
        env=first.env.id,
        env_options=first.env.options,
        discount=first.settings.get("discount"),
        group_planners=True,
    )
    records = {run.key: done for run in planned if isinstance(done := execute(run), Record)}
    return Results(planned, records).groups()
