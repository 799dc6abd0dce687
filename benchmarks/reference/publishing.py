"""Merges finished rows into the package's file of reference episodes, and makes the docs' table."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agents.bench import Benchmark, reference
from agents.bench.standings import SplitScore, Standing, standings
from agents.bench.store import Store
from agents.bench.tables import Cell, Line, Table, cell, names_of, share
from dragonfly_env import InputError, Suite
from dragonfly_env.utils.files import write_bytes

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
MARKED = re.compile(r"(?<=<!-- reference table -->\n).*?(?=<!-- end -->)", re.DOTALL)


def publish(suite: Suite, folders: Sequence[Path]) -> str:
    """Add the folders' runs on test splits to the suite's file, and return its table.

    Seeds and splits of the same version of a row add up, and another version replaces the row.
    """
    file = reference.reference_file(suite.name)
    tasks, entries = reference.read_reference(file)
    for folder in folders:
        if not (folder / "runs").is_dir():
            raise InputError(f"{folder} is not a results folder")
        results = Benchmark(Store(folder).finished_on(suite), out=folder).results
        for new in (entry for row in standings(results) for entry in _entries(row, tasks)):
            entries = [*(old for old in entries if not _is_replaced(old, new)), new]
    if folders:
        entries.sort(key=lambda entry: _order(entry, suite))
        head = {"format": reference.FORMAT, "version": reference.FORMAT_VERSION, "splits": tasks}
        lines = (json.dumps(line, separators=(",", ":")) + "\n" for line in [head, *entries])
        write_bytes(file, "".join(lines).encode())
    table = published_table(suite)
    if folders and PAGE.is_file():
        write_bytes(PAGE, MARKED.sub(lambda _: table, PAGE.read_text(encoding="utf-8")).encode())
    return table


def published_table(suite: Suite) -> str:
    """The file's rows in Markdown. Each cell has all four figures, one under another."""
    splits = [name for name, split in suite.splits.items() if split.role == "test"]
    lines = []
    for row in reference.reference_standings(reference.reference_file(suite.name), suite, splits):
        agent, shown, trained_on = names_of(row.names)
        name, _, variant = agent.rpartition(":")[2].partition(" ")
        notes = [f"on {shown}" * (shown not in ("", suite.representation)), variant.strip("()")]
        notes.append(f"{row.seeds} seed{'s' * (row.seeds > 1)}" * bool(trained_on))
        names = _stacked(f"`{name}`", notes), trained_on
        lines.append(Line(0, names, [_cell(row.splits.get(split)) for split in splits]))
    looks = [suite.splits[split].look for split in splits]
    return Table.of(["agent", "trained on"], looks, lines).markdown()


def _cell(own: SplitScore | None) -> Cell:
    if own is None:
        return Cell()
    score, lost, difference = cell(own.score), share(own.lost), cell(own.over_greedy, signed=True)
    return Cell(_stacked(f"**{score.value}**", [score.interval, f"{lost} lost", *difference]))


def _stacked(first: str, notes: Sequence[str]) -> str:
    return f"{first}<br><small>{'<br>'.join(filter(None, notes))}</small>" if any(notes) else first


def _entries(row: Standing, tasks: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The row's entries. A split's tasks are added to `tasks` if they aren't there yet."""
    assert row.group
    names = dict(zip(reference.NAMES, row.names, strict=True))
    shared = {**names, "given": row.given, "row_version": row.group.finished[0][0].version}
    for split, own in row.splits.items():
        for seed, episodes in own.by_seed.items() if own.suite.splits[split].role == "test" else ():
            columns = {
                name: [round(e[name]) if name != "task" else e[name] for e in episodes]
                for name in ("task", "cost", "optimal_cost", "greedy_cost")
            }
            costs = columns.pop("cost")
            if tasks.setdefault(split, columns) != columns:
                raise InputError(f"{row.group.label} played other tasks than {split} has")
            spent = {name: round(episodes[0][name]) for name in ("steps", "cpu_seconds")}
            lost = [place for place, episode in enumerate(episodes) if episode["lost"]]
            yield {**shared, "seed": seed, "split": split, **spent, "cost": costs, "lost": lost}


def _is_replaced(old: dict[str, Any], new: dict[str, Any]) -> bool:
    def agree(*names: str) -> bool:
        return all(old[name] == new[name] for name in names)

    return agree(*reference.NAMES) and (agree("seed", "split") or not agree("row_version"))


def _order(entry: dict[str, Any], suite: Suite) -> tuple[Any, ...]:
    """The baselines, then each agent by its training set, with the hand-made agents last."""
    agent, looks = entry["agent"], [split.look for split in suite.splits.values()]
    training = [looks.index(look) for look in entry["trained_on"].split("+") if look]
    rank = (*suite.baselines, agent).index(agent), "hand-made" in entry["variant"]
    row = agent, entry["representation"], entry["variant"], training
    return *rank, *row, entry["seed"], [*suite.splits].index(entry["split"])
