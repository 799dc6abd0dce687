"""The report's tables of figures, as cells of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from agents.bench._standings import Standing, training_score
from agents.bench._suite_table import cpu_seconds, ratio_text, score_text, split_names
from agents.bench.results import Group
from agents.bench.table import HEADINGS, Row

Cell = tuple[str, str]
_EMPTY = "", ""
_MEASURES = ("cost", "regret", "ratio_to_greedy", "steps", "seconds", "cpu_seconds")


@dataclass(frozen=True)
class Table:
    """`cells` has a value and an interval under each heading, by the place of the row's group."""

    headings: Sequence[str]
    cells: dict[int, list[Cell]]
    leading: Sequence[str] = ()
    has_given: bool = True

    def without_empty_columns(self) -> "Table":
        columns = range(len(self.headings))
        kept = [c for c in columns if any(cells[c][0] for cells in self.cells.values())]
        cells = {place: [cells[c] for c in kept] for place, cells in self.cells.items()}
        return Table([self.headings[c] for c in kept], cells, self.leading, self.has_given)


def measures_table(groups: Sequence[Group], rows: Sequence[Row]) -> Table:
    """The table of a sweep that isn't on a suite."""
    cells = {}
    for place, (group, row) in enumerate(zip(groups, rows, strict=True)):
        figures = {name: (row.values[name], row.intervals[name]) for name in HEADINGS}
        figures["steps"] = _EMPTY if row.values["steps"] == "0" else (row.values["steps"], "")
        training = _training(training_score(group))
        cells[place] = [figures["ratio_to_optimum"], training, *map(figures.__getitem__, _MEASURES)]
    headings = ["cost over the optimum", "on training tasks", *map(HEADINGS.__getitem__, _MEASURES)]
    return Table(headings, cells, headings[:1]).without_empty_columns()


def splits_table(rows: Sequence[Standing]) -> Table:
    """The suite's table: agents by splits."""
    splits, cells = split_names(rows), {}
    for place, row in enumerate(rows):
        scores = [score_text(row.scores[s]) if s in row.scores else _EMPTY for s in splits]
        steps = max(record.scores[0]["steps"] for _, record in row.group.finished)
        seconds = "" if row.training is None else f"{cpu_seconds(row):,.0f}"
        spent = str(row.seeds), f"{steps:,}" if steps else "", seconds
        cells[place] = [*scores, _training(row.training), *((text, "") for text in spent)]
    headings = [*splits, "on training tasks", "seeds", "env steps", "CPU seconds"]
    return Table(headings, cells, splits).without_empty_columns()


def differences_table(rows: Sequence[Standing]) -> Table | None:
    """The paired differences of the agents that have any but zero."""
    differing = {place: row.differences for place, row in enumerate(rows) if row.differs}
    pairs = list(dict.fromkeys(pair for found in differing.values() for pair in found))
    cells = {
        place: [score_text(found[pair], signed=True) if pair in found else _EMPTY for pair in pairs]
        for place, found in differing.items()
    }
    headings = [pair.replace(" - ", " − ") for pair in pairs]
    return Table(headings, cells, has_given=False) if cells else None


def _training(score: float | None) -> Cell:
    return _EMPTY if score is None else (ratio_text(score), "")
