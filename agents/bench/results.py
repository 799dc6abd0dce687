"""Finished and published runs as one table of episodes, and a suite's scores as views of it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.bench.run import MEASURES, Failure, Record, Run, label
from agents.bench.tasks import DEFAULT_ENV, BenchTask, stored_task
from agents.bootstrap import Estimate, summarize
from dragonfly_env.suite import Suite, interquartile_mean

NAMES = "agent", "representation", "trained_on", "variant"
"""What the runs in one row of a table have in common. Its `label` says them in words."""

MARKS = {"told_state": "told the state", "over_budget": "over budget"}
"""The columns that keep a row from being compared with others, and how a table words them."""

FLOORS = "stay", "random"
_ROW_COLUMNS = ("label", *NAMES, "given", *MARKS)
CURVE_COLUMNS = ("task", "agent", "representation", "seed", *MEASURES, "run", "score")
RESULT_COLUMNS = (
    *("task", "agent", "representation", "seed", *MEASURES, "optimal_cost", "greedy_cost"),
    *("given", "trained_on", "view", "preview", "run", "notes", "regret_out_of_view", "env"),
    *("split", "variant", "suite", "score", "lost", *MARKS),
)
COLUMNS = (
    *(*RESULT_COLUMNS, "label", "task_key", "cluster", "train_size"),
    *("is_exact", "actions", "positions", "regret_by_stage"),
)
"""Those of a table of episodes, whether they were played just now, stored or published."""

# The keys of the tasks of real-train that even the optimum loses. Earlier releases scored them.
_HOPELESS = 245843340588952, 155629928546249


@dataclass(frozen=True)
class Group:
    """The episodes of one agent on one representation: a row of the table.

    Attributes:
        label: as in `ppo on pixels`.
        table: its part of the table of episodes.
    """

    label: str
    agent: str
    representation: str
    table: pd.DataFrame = field(repr=False, compare=False)

    def episodes(self) -> list[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        return as_dicts(self.table)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The interquartile mean of each measure, with an interval over seeds."""
        how: Any = {"statistic": interquartile_mean, "resample_tasks": False}
        return {name: Estimate.of(summarize(self.table, name, **how).iloc[0]) for name in MEASURES}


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
    def finished(self) -> list[tuple[Run, Record]]:
        """The finished runs with their records, in the order of `runs`."""
        return [(run, self.records[run.key]) for run in self.runs if run.key in self.records]

    @property
    def failed(self) -> list[tuple[Run, Failure]]:
        """The failed runs with their errors, in the order of `runs`."""
        return [(run, self.failures[run.key]) for run in self.runs if run.key in self.failures]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each episode: the columns of `results.csv`, and its actions and its path."""
        rows = [record.scores[place] | shared for record, place, shared in self._played()]
        return episode_table(rows, self.protocol)

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each point of each episode's learning curve."""
        rows = [
            {"optimal_cost": record.scores[place]["optimal_cost"]} | point | shared
            for record, place, shared in self._played()
            for point in record.curves[place]
        ]
        return episode_table(rows, self.protocol)

    @property
    def training(self) -> pd.DataFrame:
        """A row for each episode that a learner played on one of its own training tasks."""
        rows = [
            episode | shared | place_of(task)
            for run, record in self.finished
            for shared in [_shared_by(run, record)]
            for episode in record.training_scores
            for task in [run.train[episode["task_index"]]]
            if task.key not in _HOPELESS or episode.get("lost") is None
        ]
        return episode_table(rows, self.protocol)

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        return iter(as_dicts(self.table))

    def groups(self) -> list[Group]:
        """Return a row of the table for each agent and representation with a finished run."""
        return groups_of(self.table)

    def notes(self) -> dict[str, list[str]]:
        """What a reader should know of each row that has a finished run, by its label."""
        planned, rows = Counter(map(label_of, self.runs)), dict[str, list[tuple[Run, Record]]]()
        for run, record in self.finished:
            rows.setdefault(label_of(run), []).append((run, record))
        return {name: list(_notes(own, planned[name])) for name, own in rows.items()}

    def _played(self) -> list[tuple[Record, int, dict[str, Any]]]:
        """Each episode's record, its place there, and the columns that say whose it is.

        On a suite, where two commands played a task with the same seed, only the later one counts.
        """
        rows: dict[Any, dict[Any, Any]] = {run.row: {} for run in self.runs}
        for run, record in self.finished:
            shared, own = _shared_by(run, record), rows[run.row]
            for place, task in enumerate(run.test):
                key = (run.seed, task.key) if run.suite else len(own)
                own[key] = record, place, shared | place_of(task)
        return [episode for own in rows.values() for episode in own.values()]


def episode_table(rows: Any, suite: Suite | None, *more: str) -> pd.DataFrame:
    """These episodes under `COLUMNS` and `more`, with their scores if they are on a suite."""
    table = pd.DataFrame(rows, columns=[*COLUMNS, *more]).astype(dict.fromkeys(MEASURES, float))
    if suite is not None:
        table["score"] = list(map(suite.score.of_episode, table["cost"], table["optimal_cost"]))
    return table


def groups_of(table: pd.DataFrame) -> list[Group]:
    """A table of episodes, grouped by row."""
    by_row = table.groupby(["label", "agent", "representation"], sort=False)
    return [Group(name, agent, sees, own) for (name, agent, sees), own in by_row]


def as_dicts(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as plain data, with None where a value is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def label_of(run: Run) -> str:
    """The label of the run's row."""
    return _as_text(label(*run.row))


def describe(names: Sequence[str]) -> str:
    """The names, or the count, the first and the last of many."""
    return ", ".join(names) if len(names) <= 6 else f"{len(names)} tasks, {names[0]} to {names[-1]}"


def describe_env(run: Run) -> str:
    """The env's id and its options that aren't at their defaults, as in `Chase-v0 size=3`."""
    options = dict(run.settings.get("env_options", {}))
    if "discount" in run.settings:
        options["discount"] = run.settings["discount"]
    env = run.settings.get("env", DEFAULT_ENV)
    return " ".join([env, *(f"{name}={value}" for name, value in options.items())])


def _shared_by(run: Run, record: Record) -> dict[str, Any]:
    """The columns that are the same in all of a run's episodes."""
    texts = dict(zip(NAMES, run.row, strict=True), label=label_of(run), given=run.given)
    texts.update(suite=run.suite, run=run.key, env=describe_env(run), notes=" ".join(record.notes))
    if not run.suite:
        texts["trained_on"] = describe([task.name for task in run.train])
    return {
        **{name: _as_text(text) for name, text in texts.items()},
        **{name: run.settings[name] for name in ("seed", "view", "preview")},
        "train_size": len(run.train),
        "told_state": run.told_state,
        "over_budget": bool(_overspent(run, record)),
    }


def place_of(task: BenchTask) -> dict[str, Any]:
    """The columns that say which task an episode was on."""
    name, cluster = _as_text(task.name), _as_text(task.cluster or str(task.key))
    return {"task": name, "task_key": task.key, "split": task.split, "cluster": cluster}


def _as_text(name: str) -> str:
    """A file's name may hold bytes that are not text, which pandas can't keep."""
    return name.encode(errors="backslashreplace").decode()


def _overspent(run: Run, record: Record) -> str:
    """A note if it took more steps than it was given. Ending its last batch of them is fine."""
    taken, budget = record.scores[0]["steps"] or 0, run.settings["steps"]
    if run.protocol and not budget:
        budget = run.protocol.budget(*run.trained_on.split("+"))
    is_over = 0 < 1.02 * budget < taken
    return f"It took {taken:,} env steps, and the budget is {budget:,}." * is_over


def _notes(row: list[tuple[Run, Record]], planned: int) -> Iterator[str]:
    yield from [note for pair in row if (note := _overspent(*pair))][:1]
    if len(row) < planned:
        yield f"Only {len(row)} of its {planned} runs are counted."
    if warned := [(run, record.notes) for run, record in row if record.notes]:
        run, messages = warned[0]
        where = f"On {run.test[0].name}" if len(run.test) == 1 else f"With seed {run.seed}"
        share = f"{len(warned)} of {len(row)} runs warned. {where}: "
        yield share * (len(row) > 1) + " ".join(messages)


def standings(
    episodes: pd.DataFrame, suite: Suite, training: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Each agent's `score` on its `training` episodes, on each split, and between paired splits.

    `kind` tells these three apart, and a pair's `split` is as in `shake-test - plain-test`. `score`
    and `over_greedy`, the paired difference from greedy, are `Estimate`s. `seeds` counts the seeds
    behind that very figure, and `lost` is the share of episodes that lost the target.
    """

    def figures(own: pd.DataFrame, minus: str | None = None) -> dict[str, Any]:
        found = summarize(own, "score", minus=minus, statistic=suite.score.statistic).iloc[0]
        return {"score": Estimate.of(found), "seeds": int(found["seeds"])}

    greedy = map(suite.score.of_episode, episodes["greedy_cost"], episodes["optimal_cost"])
    rows = []
    for name, own in episodes.assign(greedy=list(greedy)).groupby("label", sort=False):
        row = {**own.iloc[0][list(_ROW_COLUMNS)], **own[list(MARKS)].any()}
        row.update(own[["steps", "cpu_seconds"]].mean())
        if training is not None and len(seen := training[training["label"] == name]):
            score = Estimate(float(suite.score.statistic(seen["score"].to_numpy(), axis=-1)), None)
            rows.append(dict(row, kind="training", split="train", score=score))
            rows[-1]["seeds"] = seen["seed"].nunique()
        splits = dict(iter(own.sort_values("seed", kind="stable").groupby("split", sort=False)))
        for split in in_suite_order(splits, suite):
            rows.append(dict(row, kind="split", split=split, **figures(splits[split])))
            rows[-1]["over_greedy"] = figures(splits[split], "greedy")["score"]
            rows[-1]["lost"] = splits[split]["lost"].astype(float).mean(skipna=False)
        for one, other in suite.pairs:
            if {one, other} <= {*splits} and len(both := _paired(splits[one], splits[other])):
                rows.append(dict(row, kind="pair", split=f"{one} - {other}"))
                rows[-1].update(figures(both, "other"))
    columns = "kind", "split", "score", "over_greedy", "lost", "seeds", "steps", "cpu_seconds"
    return pd.DataFrame(rows, columns=[*_ROW_COLUMNS, *columns])


def in_suite_order(splits: Iterable[str], suite: Suite) -> list[str]:
    """Each of these splits once, in the suite's order, and then those that it doesn't have."""
    given = dict.fromkeys(splits)
    return [name for name in {**suite.splits, **given} if name in given]


def _paired(one: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The episodes of the seeds that two splits share, if they have the same flights."""
    one, other = one[one["seed"].isin(other["seed"])], other[other["seed"].isin(one["seed"])]
    is_paired = np.array_equal(one["cluster"], other["cluster"])
    return one.assign(other=other["score"].to_numpy()) if is_paired else one[:0]


def counted(results: Results, suite: Suite, *, reference: bool = True) -> pd.DataFrame:
    """The episodes that count: the baselines', the user's, and the published learners' beside them.

    A seed counts for a split only if it has played all of the split's tasks.
    """
    tasks = {(task.split, task.name) for run in results.runs for task in run.test}
    table, sizes = results.table, Counter(split for split, _ in tasks)
    played = table.groupby(["label", "split", "seed"])["task"].transform("size")
    table = table[played == table["split"].map(sizes)]
    ranks = table["agent"].map({agent: rank for rank, agent in enumerate(suite.baselines)})
    table = table.loc[ranks.sort_values(kind="stable").index]
    _, entries = read_reference(results.suite) if reference else ({}, [])
    shown = [
        {**entry, "variant": ", ".join(filter(None, [entry["variant"], "reference"]))}
        for entry in entries
        if entry["trained_on"] and entry["split"] in table["split"].unique()
    ]
    if shown:
        table = pd.concat([table, published(shown, suite).dropna(axis=1, how="all")])
    return table.reset_index(drop=True)


def reference_file(title: str) -> Path:
    """Where the package keeps the episodes of the suite with this title, if it has any."""
    return Path(__file__).with_name(f"{title}.jsonl")


def read_reference(title: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A suite's published tasks by split, and its entries, each one seed of one row on one split.

    An entry has each task's `cost`, and the places of the tasks that it `lost`.
    """
    if not (file := reference_file(title)).is_file():
        return {}, []
    head, *entries = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return head["splits"], entries


def published(entries: Iterable[dict[str, Any]], suite: Suite) -> pd.DataFrame:
    """These entries as a table of episodes. They have no `run`, and no paths."""
    tasks, rows = read_reference(suite.name)[0], []
    for entry in entries:
        shared = {**entry, "label": label(*(entry[name] for name in NAMES)), "over_budget": False}
        for place, cost in enumerate(entry["cost"]):
            task = {name: column[place] for name, column in tasks[entry["split"]].items()}
            own = {"cost": cost, "lost": place in entry["lost"]}
            rows.append(shared | task | own | {"cluster": stored_task(task["task"]).cluster})
    return episode_table(rows, suite)
