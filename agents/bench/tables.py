"""Tables of figures as text, which the terminal, the report, the docs and the CSV files share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agents.bench.envs import NO_FEATURES
from agents.bench.standings import Names, Standing, training_score
from agents.bootstrap import Estimate
from dragonfly_env.suite import Suite

SCORE_COLUMNS = (
    *("agent", "representation", "trained_on", "variant", "split"),
    *("score", "score_low", "score_high", "seeds", "lost"),
    *("over_greedy", "over_greedy_low", "over_greedy_high", "suite", "method"),
)
_NAMES = "agent", "sees", "trained on"
_INTERVAL = "95% bootstrap interval is over tasks and seeds"


class Cell(NamedTuple):
    """A figure and its interval, either of which may be empty."""

    value: str = ""
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


class Line(NamedTuple):
    """A line of a table. `place` is its agent's place in the list that the table was made from."""

    place: int
    names: Sequence[str]
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Table:
    """Each line has a text under each of `names`, and then a figure under each of `headings`."""

    names: Sequence[str]
    headings: Sequence[str]
    lines: Sequence[Line]

    @classmethod
    def of(cls, names: Sequence[str], headings: Sequence[str], lines: Sequence[Line]) -> "Table":
        """The table without its empty columns."""
        named = [c for c in range(len(names)) if any(line.names[c] for line in lines)]
        kept = [c for c in range(len(headings)) if any(line.cells[c].value for line in lines)]
        lines = [Line(p, [n[c] for c in named], [cells[c] for c in kept]) for p, n, cells in lines]
        return cls([names[c] for c in named], [headings[c] for c in kept], lines)

    def text(self) -> str:
        """The table as plain text, in columns."""
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def markdown(self) -> str:
        """The table in Markdown, with its figures aligned to the right."""
        head, *body = ([text.replace("|", r"\|") for text in row] for row in self._rows())
        rule = ["---"] * len(self.names) + ["--:"] * len(self.headings)
        return "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *body])

    def _rows(self) -> list[list[str]]:
        body = ([*line.names, *map(str, line.cells)] for line in self.lines)
        return [[*self.names, *self.headings], *body]


def ratio_text(value: float) -> str:
    """A ratio with about four significant digits."""
    return f"{value:,.{3 if abs(value) < 10 else 1 if abs(value) < 1000 else 0}f}"


def cell(found: Estimate | float | None, *, signed: bool = False) -> Cell:
    """A score and its interval. An interval whose ends would read the same is left out."""
    if not isinstance(found, Estimate):
        return Cell() if found is None else Cell(ratio_text(found))
    text = _signed_text if signed else ratio_text
    low, high = map(text, found.interval or (0, 0))
    return Cell(
        text(found.value), "" if low == high else (" to " if signed else "–").join([low, high])
    )


def share(part: float | None) -> Cell:
    """A share as a percentage. Only none reads 0%, and only all reads 100%."""
    if part is None:
        return Cell()
    return Cell(f"{part:.0%}" if part in (0, 1) or 0.01 <= part <= 0.99 else f"{part:.1%}")


def meaning(title: str, suite: Suite) -> str:
    """What the figures of a suite's tables are."""
    return f"{title}. A score is {suite.score.meaning}. Its {_INTERVAL}."


def score_table(rows: Sequence[Standing]) -> Table:
    """Agents by splits, with what each learner spent."""
    order = list(rows[0].suite.splits) if rows else []
    lines = []
    for place, row in enumerate(rows):
        scores = [cell(row.splits[name].score) if name in row.splits else Cell() for name in order]
        spent = (row.spent(name) if row.names[2] else 0 for name in ("steps", "cpu_seconds"))
        counts = [Cell(f"{count:,.0f}" if count else "") for count in (row.seeds, *spent)]
        lines.append(
            Line(place, names_of(row.names), [*scores, cell(training_score(row.group)), *counts])
        )
    return Table.of(_NAMES, [*order, "training tasks", "seeds", "env steps", "CPU s"], lines)


def detail_table(rows: Sequence[Standing]) -> Table:
    """Each score beside the share of episodes lost and the paired difference from greedy.

    A planner sees no pictures, so its equal lines for several looks are merged.
    """
    lines = []
    for place, row in enumerate(rows):
        alike: dict[Any, list[str]] = {}
        for name, own in row.splits.items():
            cells = cell(own.score), share(own.lost), cell(own.over_greedy, signed=True)
            alike.setdefault((cells, "" if row.names[1] == NO_FEATURES else name), []).append(name)
        for (cells, _), splits in alike.items():
            where = f"{splits[0]} to {splits[-1]}" if len(splits) > 2 else ", ".join(splits)
            lines.append(Line(place, [*names_of(row.names), where], cells))
    return Table.of([*_NAMES, "split"], ["score", "lost", "minus greedy"], lines)


def difference_table(rows: Sequence[Standing]) -> Table:
    """The paired differences between splits, for the agents that have any but zero."""
    lines = [
        Line(place, [*names_of(row.names), pair], [cell(found, signed=True)])
        for place, row in enumerate(rows)
        if any(found.value or any(found.interval or ()) for found in row.differences.values())
        for pair, found in row.differences.items()
    ]
    return Table.of([*_NAMES, "split"], ["paired difference"], lines)


def names_of(names: Names) -> list[str]:
    """The agent with its options, its representation, and what it was trained on."""
    agent, representation, trained_on, variant = names
    shown = "" if representation == NO_FEATURES else representation
    return [f"{agent} ({variant})" if variant else agent, shown, trained_on]


def score_rows(rows: Sequence[Standing], title: str, suite: Suite) -> Iterator[Mapping[str, Any]]:
    """A row of `SCORE_COLUMNS` for each agent's training score, splits and differences."""
    method = f"{suite.score.meaning}; the {_INTERVAL}"
    for row in rows:
        shared = dict(zip(SCORE_COLUMNS, row.names, strict=False), suite=title, method=method)
        if (training := training_score(row.group)) is not None:
            yield {**shared, "split": "train", "seeds": row.seeds, "score": training}
        for split, own in row.splits.items():
            figures = {**_ends("score", own.score), **_ends("over_greedy", own.over_greedy)}
            yield {**shared, "split": split, "seeds": len(own.by_seed), "lost": own.lost, **figures}
        for pair, found in row.differences.items():
            yield {**shared, "split": pair, "seeds": row.seeds, **_ends("score", found)}


def _ends(name: str, found: Estimate) -> dict[str, float | None]:
    low, high = found.interval or (None, None)
    return {name: found.value, f"{name}_low": low, f"{name}_high": high}


def _signed_text(value: float) -> str:
    text = ratio_text(abs(value))
    return text if text == ratio_text(0) else f"{'+' if value > 0 else '-'}{text}"
