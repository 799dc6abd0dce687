"""The published episodes of a suite's reference agents, which `bench` shows beside the user's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.bench.results import Results
from agents.bench.run import Measures
from agents.bench.standings import Standing, standings
from agents.bench.tasks import stored_task
from dragonfly_env.suite import Suite

FORMAT, FORMAT_VERSION = "dragonfly reference episodes", 1
NAMES = "agent", "representation", "trained_on", "variant"


def reference_file(title: str) -> Path:
    """Where the package keeps the episodes of the suite with this title, if it has any."""
    return Path(__file__).with_name(f"{title}.jsonl")


def read_reference(file: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The file's tasks by split, and its entries, each one seed of one row on one split.

    An entry has each task's `cost`, and the places of the tasks that it `lost`.
    """
    if not file.is_file():
        return {}, []
    head, *entries = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return head["splits"], entries


def reference_standings(file: Path, suite: Suite, splits: Sequence[str]) -> list[Standing]:
    """The file's rows on these splits."""
    tasks, entries = read_reference(file)
    rows: dict[Any, list[Measures]] = {}
    for entry in entries:
        if entry["split"] in splits:
            row = tuple(entry[name] for name in NAMES), entry["given"]
            rows.setdefault(row, []).extend(_episodes(entry, tasks[entry["split"]]))
    return [Standing.of(names, own, suite, given=given) for (names, given), own in rows.items()]


def with_reference(results: Results) -> list[Standing]:
    """The results' own rows, and after them the published learners on the same splits."""
    rows, suite = standings(results), results.protocol
    splits = [split for row in rows for split in row.splits]
    for row in reference_standings(reference_file(results.suite), suite, splits) if suite else ():
        agent, representation, trained_on, variant = row.names
        if trained_on:
            names = (
                agent,
                representation,
                trained_on,
                ", ".join(filter(None, [variant, "reference"])),
            )
            rows.append(replace(row, names=names))
    return rows


def _episodes(entry: Mapping[str, Any], tasks: Mapping[str, Any]) -> Iterator[Measures]:
    shared = {name: entry[name] for name in ("split", "seed", "steps", "cpu_seconds")}
    for place, (name, cost) in enumerate(zip(tasks["task"], entry["cost"], strict=True)):
        costs = {column: tasks[column][place] for column in ("optimal_cost", "greedy_cost")}
        where = {"task": name, "cluster": stored_task(name).cluster}
        yield {**shared, **where, **costs, "cost": cost, "lost": place in entry["lost"]}
