"""The words and figures of the results table, wherever it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from agents.bench.envs import DEFAULT_ENV, NO_FEATURES
from agents.bench.results import Group, Results, _describe_env, describe
from agents.bench.standings import training_score
from agents.bench.statistics import Estimate
from agents.bench.tables import Cell, Line, Table, cell, names_of, ratio_text
from agents.bench.tasks import NamedTask

HEADINGS = {
    "cost": "cost",
    "ratio_to_greedy": "ratio to greedy",
    "ratio_to_optimum": "ratio to optimum",
    "regret": "regret",
    "steps": "env steps",
    "seconds": "seconds",
    "cpu_seconds": "CPU seconds",
}


@dataclass(frozen=True)
class Row:
    """A group as text. `values` and `intervals` are by measure, and `marks` number its notes."""

    agent: str
    representation: str
    given: str
    values: dict[str, str]
    intervals: dict[str, str]
    marks: str


def tabulate(groups: Sequence[Group]) -> tuple[list[Row], list[str]]:
    """The rows, and the numbered footnotes that they point to."""
    rows, footnotes = [], list[str]()
    for group in groups:
        first = len(footnotes) + 1
        footnotes += [f"[{n}] {group.label}: {note}" for n, note in enumerate(group.notes, first)]
        found = {measure: group.estimates[measure] for measure in HEADINGS}
        rows.append(
            Row(
                group.agent,
                "" if group.representation == NO_FEATURES else group.representation,
                group.given,
                {measure: _figure(measure, found[measure].value) for measure in found},
                {measure: _interval(measure, found[measure]) for measure in found},
                "".join(f"[{n}]" for n in range(first, len(footnotes) + 1)),
            )
        )
    return rows, footnotes


def _measures_table(groups: Sequence[Group], measures: Sequence[str]) -> Table:
    """These of `HEADINGS` for a sweep that isn't on a suite. `"training"` is the training score."""
    lines = []
    for place, (group, row) in enumerate(zip(groups, tabulate(groups)[0], strict=True)):
        cells = {name: Cell(row.values[name], row.intervals[name]) for name in HEADINGS}
        cells["steps"] = Cell(row.values["steps"] if group.estimates["steps"].value else "")
        cells["training"] = cell(training_score(group))
        agent, shown, _ = names_of((group.agent, group.representation, "", group.variant))
        names = agent, f"{shown} {row.marks}".strip()
        lines.append(Line(place, names, [cells[name] for name in measures]))
    headings = [HEADINGS.get(name, "on training tasks") for name in measures]
    return Table.of(["agent", "representation"], headings, lines)


def caption(results: Results) -> str:
    """On what the figures were measured, and how they were combined."""
    runs = results.runs
    tested = list(dict.fromkeys(task.name for run in runs for task in run.test))
    seeds = len({run.seed for run in runs})
    sentences = [f"Scored on {describe(tested)}, with {seeds} seed{'s' * (seeds > 1)}."]
    if split := next((run for run in runs if run.train != run.test), None):
        sentences.append(f"Learners trained on {describe([task.name for task in split.train])}.")
    if (envs := list(dict.fromkeys(map(_describe_env, runs)))) != [DEFAULT_ENV]:
        sentences.append(f"The env is {', or '.join(envs)}.")
    if any("scoring" in run.settings for run in runs):
        sentences.append("Costs are expected costs.")
    if all(isinstance(run.test[0], NamedTask) for run in runs):
        is_absolute = any(run.env.options.get("distance") == "absolute" for run in runs)
        sentences.append(f"Cost and regret are in {'px' if is_absolute else 'px²'}.")
    if len(tested) * seeds > 1:
        intervals = (
            "95% bootstrap intervals over seeds" if seeds > 1 else "no interval for one seed"
        )
        sentences.append(f"Figures are interquartile means, with {intervals}.")
    return " ".join(sentences)


def _figure(measure: str, value: float) -> str:
    if measure.startswith("ratio"):
        return ratio_text(value)
    if measure.endswith("seconds"):
        return f"{value:.3f}" if value < 1 else f"{value:,.1f}"
    return f"{value:,.0f}"


def _interval(measure: str, found: Estimate) -> str:
    """Nothing, if there is no interval or its ends would read the same."""
    low, high = (_figure(measure, end) for end in found.interval or (0, 0))
    return "" if low == high else f"{low}–{high}"
