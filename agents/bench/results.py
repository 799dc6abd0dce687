"""Finished runs as one table of episodes, of which every other table is a view."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from agents.bench.envs import DEFAULT_ENV
from agents.bench.run import MEASURES, Failure, Record, Run, label
from agents.bench.tasks import BenchTask
from agents.bootstrap import Estimate, summarize
from dragonfly_env.suite import Suite, interquartile_mean

NAMES = "agent", "representation", "trained_on", "variant"
"""What the runs in one row of a table have in common. Its `label` says them in words."""

MARKS = {"told_state": "told the state", "over_budget": "over budget"}
"""The columns that keep a row from being compared with others, and how a table words them."""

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
        drawers = _drawers(self.finished)
        return {name: list(_notes(own, planned[name], drawers)) for name, own in rows.items()}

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


def _drawers(finished: list[tuple[Run, Record]]) -> list[str]:
    """A run's key leaves out OpenCV's version, though drawn frames differ slightly with it."""
    drawn = (record for run, record in finished if run.reads_drawn_frames)
    return sorted({str(record.versions.get("opencv")) for record in drawn})


def _notes(row: list[tuple[Run, Record]], planned: int, drawers: list[str]) -> Iterator[str]:
    if len(drawers) > 1 and (own := _drawers(row)):
        yield (
            f"This table mixes frames drawn by OpenCV {' and '.join(drawers)}, whose pixels may "
            f"differ. This row's were drawn by {' and '.join(own)}."
        )
    yield from [note for pair in row if (note := _overspent(*pair))][:1]
    if len(row) < planned:
        yield f"Only {len(row)} of its {planned} runs are counted."
    if warned := [(run, record.notes) for run, record in row if record.notes]:
        run, messages = warned[0]
        where = f"On {run.test[0].name}" if len(run.test) == 1 else f"With seed {run.seed}"
        share = f"{len(warned)} of {len(row)} runs warned. {where}: "
        yield share * (len(row) > 1) + " ".join(messages)
