"""A suite's scores, as a group-by over the table of episodes, and its published episodes."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.bench.results import MARKS, NAMES, Results, episode_table
from agents.bench.run import label
from agents.bench.tasks import stored_task
from agents.bootstrap import Estimate, summarize
from dragonfly_env.suite import Suite

FLOORS = "stay", "random"
ROW_COLUMNS = ("label", *NAMES, "given", *MARKS)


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
        row = {**own.iloc[0][list(ROW_COLUMNS)], **own[list(MARKS)].any()}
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
    return pd.DataFrame(rows, columns=[*ROW_COLUMNS, *columns])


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
