"""The suite's table as text, for the terminal, the docs and the report, and as CSV rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agents.bench._run import NO_FEATURES
from agents.bench._standings import Standing
from agents.bench._suite_tasks import split_order
from agents.bench.statistics import Estimate

SCORE_COLUMNS = (
    *("agent", "representation", "trained_on", "variant", "split"),
    *("score", "score_low", "score_high", "seeds"),
)
SCORE_MEANING = (
    "A score is the interquartile mean of cost over the optimal cost, so 1 is optimal. "
    "Its 95% bootstrap interval is over tasks and seeds."
)


def ratio_text(value: float) -> str:
    """A ratio with about four significant digits."""
    return f"{value:,.{3 if abs(value) < 10 else 1 if abs(value) < 1000 else 0}f}"


def score_text(found: Estimate, *, signed: bool = False) -> tuple[str, str]:
    """The value and its interval. An interval whose ends would read the same is left out."""
    text = _signed_text if signed else ratio_text
    low, high = map(text, found.interval or (0, 0))
    return text(found.value), "" if low == high else (" to " if signed else "–").join([low, high])


def with_interval(found: Estimate | None, *, signed: bool = False) -> str:
    """As in `1.052 (1.041–1.066)`, or nothing."""
    value, interval = score_text(found, signed=signed) if found else ("", "")
    return f"{value} ({interval})" if interval else value


def split_names(rows: Sequence[Standing]) -> list[str]:
    """The splits on which some row has a score."""
    return [split for split in split_order() if any(split in row.scores for row in rows)]


def score_table(rows: Sequence[Standing]) -> list[list[str]]:
    """The headings, and then a line for each row. Its first three cells name the agent."""
    splits = split_names(rows)
    table = [["agent", "sees", "trained on", "train", *splits, "seeds", "CPU s"]]
    for row in rows:
        training = "" if row.training is None else ratio_text(row.training)
        seconds = "" if row.training is None else f"{cpu_seconds(row):,.0f}"
        scores = [with_interval(row.scores.get(split)) for split in splits]
        table.append([*names_of(row), training, *scores, str(row.seeds), seconds])
    return table


def difference_table(rows: Sequence[Standing]) -> list[list[str]]:
    """As `score_table`, for the paired differences. It is empty if every one of them is zero."""
    differing = [row for row in rows if row.differs]
    pairs = list(dict.fromkeys(pair for row in differing for pair in row.differences))
    lines = [
        [*names_of(row), *(with_interval(row.differences.get(pair), signed=True) for pair in pairs)]
        for row in differing
    ]
    return [["agent", "sees", "trained on", *pairs], *lines] if lines else []


def names_of(row: Standing) -> list[str]:
    """The agent with its options, its representation, and what it was trained on."""
    group = row.group
    agent = f"{group.agent} ({group.variant})" if group.variant else group.agent
    shown = "" if group.representation == NO_FEATURES else group.representation
    return [agent, shown, group.trained_on]


def cpu_seconds(row: Standing) -> float:
    """The mean CPU time of a run's training."""
    spent = [record.scores[0]["cpu_seconds"] for _, record in row.group.finished]
    return sum(spent) / len(spent)


def markdown(table: Sequence[Sequence[str]]) -> str:
    """One of the tables above in Markdown, with its figures aligned to the right."""
    rule = ["---" if column < 3 else "---:" for column in range(len(table[0]))]
    lines = ([cell.replace("|", r"\|") for cell in line] for line in [table[0], rule, *table[1:]])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def score_rows(rows: Sequence[Standing]) -> Iterator[Mapping[str, Any]]:
    """A row of `SCORE_COLUMNS` for each agent's training score, splits and differences."""
    for row in rows:
        training = {} if row.training is None else {"train": Estimate(row.training, None)}
        for split, found in {**training, **row.scores, **row.differences}.items():
            low, high = found.interval or (None, None)
            seeds = len(row.splits[split].episodes) if split in row.splits else row.seeds
            figures = {"score": found.value, "score_low": low, "score_high": high, "seeds": seeds}
            yield {**vars(row.group), "split": split, **figures}


def _signed_text(value: float) -> str:
    text = ratio_text(abs(value))
    return text if text == ratio_text(0) else f"{'+' if value > 0 else '-'}{text}"
