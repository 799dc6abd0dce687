"""Finished runs as rows, and gathered by agent and representation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agents.bench._suite_tasks import split_of
from agents.bench.records import Failure, Measures, Record
from agents.bench.runs import Run, label
from agents.bench.statistics import Estimate, estimate
from dragonfly_env.suite import Suite

MEASURES = (
    "cost",
    "regret",
    "normalized_regret",
    "ratio_to_greedy",
    "ratio_to_optimum",
    "steps",
    "seconds",
    "cpu_seconds",
)
_IDENTITY = ("task", "agent", "representation", "seed")
_FIGURES = (*_IDENTITY, *MEASURES)
CURVE_COLUMNS = (*_FIGURES, "run")
RESULT_COLUMNS = (
    *_FIGURES,
    *("optimal_cost", "greedy_cost", "given", "trained_on", "view", "preview", "run", "notes"),
    *("regret_out_of_view", "env", "split", "variant"),
)
SUMMARY_COLUMNS = (
    *("agent", "representation", "given", "runs"),
    *(measure + end for measure in MEASURES for end in ("", "_low", "_high")),
    *("trained_on", "variant"),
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
        _note_mixed_renderers(shown)
        _note_overspending(shown)
        return shown

    def rows(self) -> Iterator[dict[str, Any]]:
        """A row for each run and task that it was scored on: `RESULT_COLUMNS`, and `positions`."""
        for run, record in self.finished:
            trained_on = run.trained_on if run.suite else describe([t.name for t in run.train])
            shared = {
                "given": run.given,
                "trained_on": trained_on,
                "view": run.settings["view"],
                "preview": run.settings["preview"],
                "notes": " ".join(record.notes),
                "env": _describe_env(run),
                "variant": run.variant,
            }
            for named, score in zip(run.test, record.scores, strict=True):
                split = split_of(named.name) if run.suite else ""
                yield {**_identity(run, named.name), **score, **shared, "split": split}

    def curve_rows(self) -> Iterator[dict[str, Any]]:
        """A row for each point of each learning curve. A planner's curve is one point."""
        for run, record in self.finished:
            for named, curve in zip(run.test, record.curves, strict=True):
                yield from ({**_identity(run, named.name), **point} for point in curve)


def summary_row(group: Group) -> dict[str, Any]:
    """The group under `SUMMARY_COLUMNS`."""
    row = {**vars(group), "runs": len(group.finished)}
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
    return " ".join([run.env.id, *(f"{name}={value}" for name, value in options.items())])


def _note_overspending(groups: Sequence[Group]) -> None:
    """An agent may take more steps than it was asked to. Ending its last batch of them is fine."""
    budget = Suite.budgets["env_steps"]
    for group in groups:
        taken = max(record.scores[0]["steps"] if run.suite else 0 for run, record in group.finished)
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
