"""Merges finished rows into the package's file of reference episodes, and makes the docs' table."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from agents.bench import Benchmark, Results, tables
from agents.bench import results as shipped
from agents.bench.results import NAMES, counted, label_of, published, read_reference, standings
from agents.bench.store import Store
from benchmarks.markdown import markdown
from dragonfly_env import InputError, Suite
from dragonfly_env.utils.files import write_bytes

FORMAT, FORMAT_VERSION = "dragonfly reference episodes", 1
PAGE = Path(__file__).parents[2] / "docs" / "results.md"


def publish(suite: Suite, folders: Sequence[Path]) -> str:
    """Add the folders' runs on test splits to the suite's file, and return its table.

    Seeds and splits of the same version of a row add up, and another version replaces the row.
    """
    tasks, entries = read_reference(suite.name)
    for folder in folders:
        if not (folder / "runs").is_dir():
            raise InputError(f"{folder} is not a results folder")
        results = Benchmark(Store(folder).finished_on(suite), out=folder, resume=True).results
        for new in _entries(results, suite, tasks):
            entries = [*(old for old in entries if not _is_replaced(old, new)), new]
    if folders:
        entries.sort(key=lambda entry: _order(entry, suite))
        head = {"format": FORMAT, "version": FORMAT_VERSION, "splits": tasks}
        lines = (json.dumps(line, separators=(",", ":")) + "\n" for line in [head, *entries])
        write_bytes(shipped.reference_file(suite.name), "".join(lines).encode())
    table = published_table(suite)
    if folders and PAGE.is_file():
        page = PAGE.read_text(encoding="utf-8")
        if not marked(suite).search(page):
            page += f"\n## `{suite.name}`\n\n<!-- reference table: {suite.name} -->\n<!-- end -->\n"
        write_bytes(PAGE, marked(suite).sub(lambda _: table, page).encode())
    return table


def marked(suite: Suite) -> re.Pattern[str]:
    """The place of the suite's table in the page. A page that has none gets it at its end."""
    start = re.escape(f"<!-- reference table: {suite.name} -->\n")
    return re.compile(f"(?<={start}).*?(?=<!-- end -->)", re.DOTALL)


def published_table(suite: Suite) -> str:
    """The file's rows in Markdown, the best first, with a score and its interval in each cell."""
    episodes = published(read_reference(suite.name)[1], suite)
    ranked = standings(episodes, suite)
    lines = []
    for _, own in ranked[ranked["kind"] == "split"].groupby("label", sort=False):
        row = own.iloc[0]
        is_usual = row["representation"] in ("none", suite.representation)
        notes = [f"sees {row['representation']}" * (not is_usual), row["variant"]]
        notes.append(f"trained on {row['trained_on']}" * bool(row["trained_on"]))
        notes.append("told the state" * bool(row["told_state"]))
        name = ", ".join(filter(None, [f"`{row['agent'].rpartition(':')[2]}`", *notes]))
        line = {"agent": name}
        line |= {
            suite.splits[each.split].look: tables.cell(each.score) for each in own.itertuples()
        }
        line["seeds"] = " or ".join(map(str, sorted({*own["seeds"]})))
        lines.append((own["score"].map(float).mean(), line))
    lines.sort(key=lambda line: line[0], reverse=suite.score.higher_is_better)
    table = pd.DataFrame([line for _, line in lines], columns=["agent"] if not lines else None)
    return markdown(table.fillna("").set_index("agent"))


def _entries(results: Results, suite: Suite, tasks: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The entries of the test splits. A split's tasks are added to `tasks` if they are new."""
    versions = {label_of(run): run.version for run in results.runs}
    episodes = counted(results, suite, reference=False)
    for (name, split, seed), own in episodes.groupby(["label", "split", "seed"], sort=False):
        if suite.splits[split].role != "test":
            continue
        if own["over_budget"].any():
            raise InputError(f"{name} took more than its budget, so it can't be published")
        costs = {c: _rounded(own[c]) for c in ("optimal_cost", "greedy_cost")}
        played = {"task": own["task"].tolist(), **costs}
        if tasks.setdefault(split, played) != played:
            raise InputError(f"{name} played other tasks than {split} has")
        first = own.fillna({"steps": 0}).iloc[0]
        yield {
            **{column: first[column] for column in (*NAMES, "given")},
            "told_state": bool(first["told_state"]),
            "row_version": versions[name],
            "seed": int(seed),
            "split": split,
            **{column: round(first[column]) for column in ("steps", "cpu_seconds")},
            "cost": _rounded(own["cost"]),
            "lost": [place for place, lost in enumerate(own["lost"]) if lost],
        }


def _rounded(costs: pd.Series) -> list[float]:
    """Whole costs are written without a point, which keeps the file small."""
    return [int(cost) if cost.is_integer() else round(cost, 4) for cost in map(float, costs)]


def _is_replaced(old: dict[str, Any], new: dict[str, Any]) -> bool:
    def agree(*names: str) -> bool:
        return all(old[name] == new[name] for name in names)

    return agree(*NAMES) and (agree("seed", "split") or not agree("row_version"))


def _order(entry: dict[str, Any], suite: Suite) -> tuple[Any, ...]:
    """The baselines, then each agent by its training set, with the hand-made agents last."""
    agent, looks = entry["agent"], [split.look for split in suite.splits.values()]
    training = [looks.index(look) for look in entry["trained_on"].split("+") if look]
    rank = (*suite.baselines, agent).index(agent), "hand-made" in entry["variant"]
    row = agent, entry["representation"], entry["variant"], training
    return *rank, *row, entry["seed"], [*suite.splits].index(entry["split"])
