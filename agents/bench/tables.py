"""Tables of figures as text, which the terminal, the report and the docs share.

Each is a DataFrame of strings, with a row's name as its index. A figure's interval, and whatever
else belongs to it, follows it in parentheses.
"""

import io
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from agents.bench.results import MARKS, Group, Results, describe, describe_env, in_suite_order
from agents.bench.tasks import DEFAULT_ENV, NO_FEATURES, NamedTask
from agents.bootstrap import Estimate
from dragonfly_env.suite import Suite, interquartile_mean

INTERVAL = "95% bootstrap interval is over tasks and seeds"
_NAME_WIDTH = 24
# A rule under the header, in characters that any terminal has.
_RULED = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


def heading(measure: str) -> str:
    """A measure's name in words."""
    return measure.replace("steps", "env steps").replace("cpu", "CPU").replace("_", " ")


def number(value: float, measure: str = "score", *, signed: bool = False) -> str:
    """A measure with about four significant digits. It is empty if the value is missing."""
    if math.isnan(value) or (measure == "steps" and not value):
        return ""
    if measure in ("cost", "regret", "steps"):
        return f"{value:,.0f}"
    small = 1 if measure.endswith("seconds") else 10
    digits = 3 if abs(value) < small else 1 if abs(value) < 1000 else 0
    return f"{value:{'+' * signed},.{digits}f}" if round(value, 3) else "0.000"


def cell(found: Estimate, measure: str = "score", *, signed: bool = False, note: str = "") -> str:
    """A figure and its interval, which is left out if its ends would read the same."""
    low, high = (number(end, measure, signed=signed) for end in found.interval or (0, 0))
    interval = f"{low}{' to ' if signed else '–'}{high}" * (low != high)
    value = number(found.value, measure, signed=signed)
    return f"{value} ({more})" if (more := "; ".join(filter(None, [interval, note]))) else value


def share(part: float) -> str:
    """A share as a percentage. Only none reads 0%, and only all reads 100%."""
    digits = 0 if part in (0, 1) or 0.01 <= part <= 0.99 else 1
    return "" if math.isnan(part) else f"{part:.{digits}%}"


def marked(rows: pd.DataFrame) -> dict[str, str]:
    """Each label with its marks, as in `greedy (told the state)`."""
    found = rows.groupby("label", sort=False)[list(MARKS)].any().rename(columns=MARKS)
    marks = {name: ", ".join(row.index[row]) for name, row in found.iterrows()}
    return {name: f"{name} ({own})" if own else name for name, own in marks.items()}


def scores(ranked: pd.DataFrame, suite: Suite, *, lost: bool = False) -> pd.DataFrame:
    """Agents by splits, from `standings`, with what each learner spent."""
    splits, names = ranked[ranked["kind"] == "split"], marked(ranked)
    table = _wide(splits, in_suite_order(splits["split"], suite), lost=lost)
    for row in ranked[ranked["kind"] == "training"].itertuples():
        table.loc[names[row.label], "score on its training tasks"] = cell(row.score)
    for row in splits[splits["trained_on"] != ""].drop_duplicates("label").itertuples():
        for measure in ("steps", "cpu_seconds"):
            table.loc[names[row.label], heading(measure)] = number(getattr(row, measure), "steps")
    return _tidy(table)


def pairs(ranked: pd.DataFrame) -> pd.DataFrame:
    """The paired differences between splits, for the agents that have any but zero."""
    own = ranked[ranked["kind"] == "pair"]
    differs = [bool(found.value or any(found.interval or ())) for found in own["score"]]
    own = own[own["label"].isin(own["label"].loc[differs])]
    return _tidy(_wide(own, list(own["split"].unique()), signed=True))


def details(ranked: pd.DataFrame) -> pd.DataFrame:
    """Each score beside the share of episodes lost and the paired difference from greedy.

    A planner sees no pictures, so its equal lines for several looks are merged.
    """
    names, alike = marked(ranked), dict[tuple[str, ...], list[str]]()
    for row in ranked[ranked["kind"] == "split"].itertuples():
        cells = cell(row.score), share(row.lost), cell(row.over_greedy, signed=True), str(row.seeds)
        apart = "" if row.representation == NO_FEATURES else row.split
        alike.setdefault((names[row.label], apart, *cells), []).append(row.split)
    lines = [
        (name, f"{splits[0]} to {splits[-1]}" if len(splits) > 2 else ", ".join(splits), *cells)
        for (name, _, *cells), splits in alike.items()
    ]
    columns = ["agent", "split", "score", "lost", "minus greedy", "seeds"]
    return _tidy(pd.DataFrame(lines, columns=columns).set_index("agent"))


def out_of_view(episodes: pd.DataFrame) -> str:
    """The share of the regret from actions with the target outside the picture, if there is one."""
    seeing = episodes.dropna(subset="regret_out_of_view")
    total = sum(map(sum, seeing["regret_by_stage"]))
    return share(seeing["regret_out_of_view"].sum() / total) if total else ""


def measures(
    groups: Sequence[Group], shown: Sequence[str], training: pd.DataFrame | None = None
) -> pd.DataFrame:
    """These measures of a sweep that isn't on a suite."""
    lines = {}
    for group in groups:
        line = {heading(m): cell(group.estimates[m], m) for m in shown}
        if training is not None and len(own := training[training["label"] == group.label]):
            ratio = interquartile_mean(own["ratio_to_optimum"])
            line["ratio to optimum on its training tasks"] = number(ratio)
        lines[marked(group.table)[group.label]] = line
    return _tidy(pd.DataFrame(list(lines.values()), list(lines)))


def meaning(title: str, suite: Suite) -> str:
    """What the figures of a suite's tables are."""
    return f"{title}. A score is {suite.score.meaning}. Its {INTERVAL}."


def caption(results: Results, *, on_suite: bool = False) -> str:
    """On what the figures were measured, and how they were combined."""
    if on_suite and results.protocol is not None:
        return meaning(results.suite, results.protocol)
    runs = results.runs
    tested = list(dict.fromkeys(task.name for run in runs for task in run.test))
    seeds = len({run.seed for run in runs})
    sentences = [f"Scored on {describe(tested)}, with {_seeds(seeds)}."]
    if split := next((run for run in runs if run.train != run.test), None):
        sentences.append(f"Learners trained on {describe([task.name for task in split.train])}.")
    if (envs := list(dict.fromkeys(map(describe_env, runs)))) != [DEFAULT_ENV]:
        sentences.append(f"The env is {', or '.join(envs)}.")
    if any("scoring" in run.settings for run in runs):
        sentences.append("Costs are expected costs.")
    if all(isinstance(run.test[0], NamedTask) for run in runs):
        is_absolute = any(run.env.options.get("distance") == "absolute" for run in runs)
        sentences.append(f"Cost and regret are in {'px' if is_absolute else 'px²'}.")
    if len(tested) * seeds > 1:
        spread = "95% bootstrap intervals over seeds" if seeds > 1 else "no interval for one seed"
        sentences.append(f"Figures are interquartile means, with {spread}.")
    return " ".join(sentences)


def render(table: pd.DataFrame, width: int = 200) -> str:
    """The table in columns. One that is too wide has its intervals stacked, and comes in parts."""

    def need(texts: Any) -> int:
        return 2 + max(len(line) for text in texts for line in text.split("\n"))

    if table.empty:
        return ""
    parts, room = [list(table)], 0
    if need(table.index) + sum(need([name, *table[name]]) for name in table) > width:
        table = table.replace(r" \((.*)\)", r"\n\1", regex=True).replace("; ", "\n", regex=True)
        parts, table = [], table.rename(columns=lambda name: name.replace(" ", "\n"))
        for name in table:
            if (needed := need([name, *table[name]])) > room:
                parts, room = [*parts, []], width - _NAME_WIDTH
            parts[-1].append(name)
            room -= needed
    text = io.StringIO()
    plain: Any = {"markup": False, "emoji": False, "color_system": None, "force_jupyter": False}
    console = Console(file=text, width=width, **plain)
    for columns in parts:
        shown = Table(box=_RULED, pad_edge=False, collapse_padding=True)
        shown.add_column(str(table.index.name), overflow="fold")
        for name in columns:
            shown.add_column(name, justify="left" if name == "split" else "right", no_wrap=True)
        for row in table[columns].itertuples(name=None):
            shown.add_row(*row)
        console.print(shown)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _wide(
    rows: pd.DataFrame, columns: list[str], *, signed: bool = False, lost: bool = False
) -> pd.DataFrame:
    """A column for each `split`. Where an agent's seeds differ between them, each cell says its."""
    lines = {}
    for label, name in marked(rows).items():
        own = rows[rows["label"] == label]
        counts = sorted({*own["seeds"]})
        lines[name] = {"seeds": " or ".join(map(str, counts))}
        for row in own.itertuples():
            notes = [f"{share(row.lost)} lost"] * (lost and row.lost >= 0)
            notes += [_seeds(row.seeds)] * (len(counts) > 1)
            lines[name][row.split] = cell(row.score, signed=signed, note="; ".join(notes))
    return pd.DataFrame(list(lines.values()), list(lines), [*columns, "seeds"], dtype=object)


def _tidy(table: pd.DataFrame, name: str = "agent") -> pd.DataFrame:
    """The table without its empty columns."""
    table = table.where(table.notna(), "").rename_axis(name)
    return table.loc[:, (table != "").any()]


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count > 1)}"
