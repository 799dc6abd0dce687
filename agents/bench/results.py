"""Finished runs as rows, and gathered by agent and representation."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from agents.bench.envs import DEFAULT_ENV
from agents.bench.run import MEASURES, Failure, Measures, Record, Run, label
from agents.bench.statistics import Estimate, estimate
from agents.bench.tasks import BenchTask
from dragonfly_env.suite import Suite

_IDENTITY = ("task", "agent", "representation", "seed")
_FIGURES = (*_IDENTITY, *MEASURES)
CURVE_COLUMNS = (*_FIGURES, "run")
RESULT_COLUMNS = (
    *_FIGURES,
    *("optimal_cost", "greedy_cost", "given", "trained_on", "view", "preview", "run", "notes"),
    *("regret_out_of_view", "env", "split", "variant", "suite", "score", "lost"),
)
SUMMARY_COLUMNS = (
    *("agent", "representation", "given", "runs"),
    *(measure + end for measure in MEASURES for end in ("", "_low", "_high")),
    *("trained_on", "variant", "suite", "method"),
)
_SUMMARY_METHOD = (
    "interquartile mean over all tasks and seeds; "
    "95% bootstrap interval over seeds only, with the tasks fixed"
)

Finished = list[tuple[Run, Record]]


@dataclass
class Group:
    """The finished runs of one agent on one representation: a row of the table."""

    agent: str
    representation: str
    given: str
    finished: Finished = field(default_factory=list)
    planned: int = 0
    caveats: list[str] = field(default_factory=list)
    trained_on: str = ""
    variant: str = ""

    @property
    def label(self) -> str:
        """As in `ppo on pixels`."""
        return label(self.agent, self.representation, self.trained_on, self.variant)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Each of `MEASURES`, over tasks and seeds."""
        return {measure: self._estimate(measure, lambda r: r.scores) for measure in MEASURES}

    def curve(self, measure: str) -> list[Estimate]:
        """The measure at each checkpoint that all of the runs have, and at their end.

        It is taken over the tasks that have a curve, which `curve_tasks` may limit.
        """
        shared = min(len(record.curves[0]) for _, record in self.finished) - 1

        def at(point: int) -> Estimate:
            return self._estimate(
                measure, lambda record: [c[point] for c in record.curves if len(c) > shared]
            )

        return [*map(at, range(shared)), at(-1) if shared else self.estimates[measure]]

    def episodes(self) -> Iterator[Measures]:
        """Its rows of the table of episodes. See `Results.rows`."""
        for run, record in self.finished:
            trained_on = run.trained_on if run.suite else describe([t.name for t in run.train])
            shared = {
                **{name: run.settings[name] for name in ("view", "preview")},
                **{name: getattr(run, name) for name in ("given", "variant", "suite")},
                "trained_on": trained_on,
                "notes": " ".join(record.notes),
                "env": _describe_env(run),
            }
            for named, measures in zip(run.test, record.scores, strict=True):
                yield {
                    **_identity(run, named.name),
                    **_episode_row(named, measures, run.protocol),
                    **shared,
                }

    @property
    def notes(self) -> list[str]:
        """What a reader of the row should know: caveats, missing runs, the first warning."""
        notes = list(self.caveats)
        if len(self.finished) < self.planned:
            notes.append(f"Only {len(self.finished)} of its {self.planned} runs are counted.")
        if warned := [(run, record.notes) for run, record in self.finished if record.notes]:
            run, messages = warned[0]
            where = f"On {run.test[0].name}" if len(run.test) == 1 else f"With seed {run.seed}"
            share = f"{len(warned)} of {len(self.finished)} runs warned. {where}: "
            notes.append((share if len(self.finished) > 1 else "") + " ".join(messages))
        return notes

    def _estimate(self, measure: str, points: Callable[[Record], list[Measures]]) -> Estimate:
        strata: dict[Any, list[list[float]]] = {}
        for run, record in self.finished:
            strata.setdefault(run.test, []).append([point[measure] for point in points(record)])
        return estimate(list(strata.values()))


@dataclass
class Results:
    """The finished and the failed runs of a benchmark.

    Attributes:
        records: the finished runs, by key.
        failures: the failed ones, by key.
    """

    runs: Sequence[Run]
    records: dict[str, Record] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)

    @property
    def suite(self) -> str:
        """The name of the suite that all the runs are on, if there is one."""
        suites = {run.suite for run in self.runs}
        return suites.pop() if len(suites) == 1 else ""

    @property
    def protocol(self) -> Suite | None:
        """That suite itself."""
        return self.runs[0].protocol if self.suite else None

    @property
    def finished(self) -> Finished:
        """The finished runs with their records, in the order of `runs`."""
        return [(run, self.records[run.key]) for run in self.runs if run.key in self.records]

    @property
    def failed(self) -> list[tuple[Run, Failure]]:
        """The failed runs with their errors, in the order of `runs`."""
        return [(run, self.failures[run.key]) for run in self.runs if run.key in self.failures]

    def groups(self) -> list[Group]:
        """Return a row of the table for each agent and representation with a finished run."""
        groups: dict[tuple[str, ...], Group] = {}
        for run in self.runs:
            new = Group(*run.row[:2], run.given, trained_on=run.trained_on, variant=run.variant)
            group = groups.setdefault(run.row, new)
            group.planned += 1
            if run.key in self.records:
                group.finished.append((run, self.records[run.key]))
        shown = [group for group in groups.values() if group.finished]
        for group in shown if self.suite else ():
            _drop_repeats(group)
        _note_mixed_renderers(shown)
        _note_overspending(shown)
        return shown

    def rows(self) -> Iterator[dict[str, Any]]:
        """The table of episodes, which every other is made from: `RESULT_COLUMNS`, and paths."""
        return (episode for group in self.groups() for episode in group.episodes())

    def curve_rows(self) -> Iterator[dict[str, Any]]:
        """A row for each point of each learning curve. A planner's curve is one point."""
        for run, record in (pair for group in self.groups() for pair in group.finished):
            for named, curve in zip(run.test, record.curves, strict=True):
                yield from ({**_identity(run, named.name), **point} for point in curve)


def _episode_row(task: BenchTask, measures: Measures, suite: Suite | None) -> Measures:
    """An episode's figures, with its task and its score on the suite."""
    score = suite.score.of_episode(measures["cost"], measures["optimal_cost"]) if suite else None
    where = {"task": task.name, "split": task.split, "cluster": task.cluster}
    return {**where, **measures, "score": score}


def _on_tasks(run: Run, record: Record, keys: Container[int]) -> Finished:
    """The finished run, cut down to the tasks with these keys. It is left out if it has none."""
    kept = [place for place, named in enumerate(run.test) if named.key in keys]
    if len(kept) == len(run.test):
        return [(run, record)]
    scores, curves = [record.scores[i] for i in kept], [record.curves[i] for i in kept]
    shorter = replace(run, test=tuple(run.test[place] for place in kept))
    return [(shorter, replace(record, scores=scores, curves=curves))] if kept else []


def summary_row(group: Group) -> dict[str, Any]:
    """The group under `SUMMARY_COLUMNS`."""
    row = {**vars(group), "runs": len(group.finished), "method": _SUMMARY_METHOD}
    row["suite"] = group.finished[0][0].suite
    for measure, found in group.estimates.items():
        row[measure] = found.value
        row[f"{measure}_low"], row[f"{measure}_high"] = found.interval or (None, None)
    return row


def describe(names: Sequence[str]) -> str:
    """The names, or the count, the first and the last of many."""
    return ", ".join(names) if len(names) <= 6 else f"{len(names)} tasks, {names[0]} to {names[-1]}"


def _describe_env(run: Run) -> str:
    """The env's id and its options that aren't at their defaults, as in `Chase-v0 size=3`."""
    options = dict(run.settings.get("env_options", {}))
    if "discount" in run.settings:
        options["discount"] = run.settings["discount"]
    env = run.settings.get("env", DEFAULT_ENV)
    return " ".join([env, *(f"{name}={value}" for name, value in options.items())])


def _drop_repeats(group: Group) -> None:
    """Where two commands played a task with the same seed, only the later one counts."""
    played: dict[int, set[int]] = {}
    kept: Finished = []
    for run, record in reversed(group.finished):
        keys, later = {named.key for named in run.test}, played.setdefault(run.seed, set())
        kept += _on_tasks(run, record, keys - later)
        later |= keys
    group.planned -= len(group.finished) - len(kept)
    group.finished = kept[::-1]


def _note_overspending(groups: Sequence[Group]) -> None:
    """An agent may take more steps than it was asked to. Ending its last batch of them is fine."""
    for group in groups:
        if suite := group.finished[0][0].protocol:
            budget = suite.budget(*group.trained_on.split("+"))
            taken = max(record.scores[0]["steps"] for _, record in group.finished)
            if taken > 1.02 * budget:
                group.caveats.append(f"It took {taken:,} env steps, and the budget is {budget:,}.")


def _note_mixed_renderers(groups: Sequence[Group]) -> None:
    """A run's key leaves out OpenCV's version, though drawn frames differ slightly with it."""
    versions = [
        {str(record.versions.get("opencv")) for run, record in g.finished if run.reads_drawn_frames}
        for g in groups
    ]
    if len(every := set().union(*versions)) > 1:
        for group, own in zip(groups, versions, strict=True):
            if own:
                group.caveats.append(
                    f"This table mixes frames drawn by OpenCV {' and '.join(sorted(every))}, whose "
                    f"pixels may differ. This row's were drawn by {' and '.join(sorted(own))}."
                )


def _identity(run: Run, task: str) -> dict[str, Any]:
    names = task, run.agent, run.representation, run.seed
    return {**dict(zip(_IDENTITY, names, strict=True)), "run": run.key}
