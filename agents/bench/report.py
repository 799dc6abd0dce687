"""The files that are made from a benchmark's results: tables, plots and one page with it all."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.bench import tables
from agents.bench.films import films
from agents.bench.plots import color_of, write_plots
from agents.bench.results import (
    CURVE_COLUMNS,
    MARKS,
    RESULT_COLUMNS,
    Results,
    as_dicts,
    describe_env,
    episode_table,
    groups_of,
)
from agents.bench.run import MEASURES
from agents.bench.scores import play_baseline
from agents.bench.standings import FLOORS, counted, in_suite_order, standings
from agents.bootstrap import Estimate, summarize
from agents.spreadsheet import write_csv
from dragonfly_env import InputError
from dragonfly_env.suite.suite import Score, interquartile_mean, ratio, share_of_optimum
from dragonfly_env.utils.files import write_bytes

_SWEEP_SCORE = Score(ratio, interquartile_mean, "", higher_is_better=False)
_SWEEP_MEASURES = "ratio_to_optimum", "cost", "regret", "ratio_to_greedy", *MEASURES[-3:]
_SWEEP_METHOD = (
    "interquartile mean over all tasks and seeds; "
    "95% bootstrap interval over seeds only, with the tasks fixed"
)
_BARS = {"stay": "standing still", "greedy": "greedy", "aim-ahead": "aim-ahead"}


def write_tables(results: Results, folder: Path) -> None:
    """The CSV files, and the tracebacks of the runs that failed."""
    write_csv(folder / "results.csv", RESULT_COLUMNS, results.rows())
    write_csv(folder / "curves.csv", CURVE_COLUMNS, as_dicts(results.curves))
    summary = [
        {**group.table.iloc[0], **group.table[list(MARKS)].any(), **_ends(group.estimates)}
        | {"runs": group.table["run"].nunique(), "method": _SWEEP_METHOD}
        | ({} if results.suite else {"trained_on": ""})
        for group in results.groups()
    ]
    names = "agent", "representation", "given", "runs", *_ends(dict.fromkeys(MEASURES))
    names += "trained_on", "variant", "suite", "method", *MARKS
    write_csv(folder / "summary.csv", names, summary)
    if (suite := results.protocol) is not None:
        shared = {"suite": results.suite, "method": f"{suite.score.meaning}; the {tables.INTERVAL}"}
        ranked = as_dicts(standings(counted(results, suite), suite, results.training))
        rows = (
            row | _ends({n: row[n] for n in ("score", "over_greedy")}) | shared for row in ranked
        )
        names = "agent", "representation", "trained_on", "variant", "split", *_ends({"score": None})
        names += "seeds", "lost", *_ends({"over_greedy": None}), *shared, *MARKS
        write_csv(folder / "scores.csv", names, rows)
    if failures := [f"{run}\n{own.traceback or own.message}\n" for run, own in results.failed]:
        write_bytes(folder / "failures.txt", "\n".join(failures).encode(errors="replace"))


def _ends(estimates: Any) -> dict[str, float | None]:
    """Each of these estimates as three columns."""
    columns: dict[str, float | None] = {}
    for name, found in estimates.items():
        low, high = (found and found.interval) or (None, None)
        columns |= {name: found and found.value, f"{name}_low": low, f"{name}_high": high}
    return columns


def write_report(results: Results, folder: Path, animate: Sequence[str] = ()) -> None:
    """`report.html`, and its plots as PDF. At least one run must have finished.

    Args:
        animate: the names of tasks to film, besides each learner's worst.
    """
    import jinja2

    suite, pairs, leads = results.protocol, pd.DataFrame(), {}
    if suite is not None and len(episodes := counted(results, suite)):
        score, measure, baselines = suite.score, "score", suite.baselines
        ranked = standings(episodes, suite, results.training)
        main, pairs = tables.scores(ranked, suite, lost=True), tables.pairs(ranked)
        by_split = ranked[ranked["kind"] == "split"].set_index(["label", "split"])
        found, leads = by_split["score"].to_dict(), by_split["over_greedy"].to_dict()
        splits = in_suite_order(episodes["split"], suite)
    else:
        score, measure, baselines, splits = _SWEEP_SCORE, "ratio to optimum", FLOORS, [""]
        episodes = _with_floors(results).assign(split="", score=lambda own: own["ratio_to_optimum"])
        groups = groups_of(episodes)
        main = tables.measures(groups, _SWEEP_MEASURES, results.training)
        found = {(group.label, ""): group.estimates["ratio_to_optimum"] for group in groups}

    rows, sign = {}, 1 if score.higher_is_better else -1
    floors = [(split, sign * own.value) for (name, split), own in found.items() if name in FLOORS]
    for place, (name, own) in enumerate(episodes.groupby("label", sort=False)):
        first = own.iloc[0]
        kind = "baseline" if first["agent"] in baselines else "own"
        row = {"label": name, "name": tables.marked(own)[name], "given": first["given"]}
        row |= {"kind": "published" if pd.isna(first["run"]) else kind, "color": color_of(place)}
        # The columns in which even the worse end of its interval doesn't beat every floor.
        row["at_floor"] = [
            split or measure
            for split, floor in floors * (name not in FLOORS)
            if (mine := found.get((name, split)))
            and min(sign * end for end in mine.interval or [mine.value]) <= floor
        ]
        rows[name] = row
    contenders = [name for name, row in rows.items() if row["kind"] == "own"]
    contenders = contenders or [name for name, row in rows.items() if row["kind"] == "baseline"]
    best, verdict = _verdict(episodes, found, contenders, score, measure)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    # From the best episode to the worst.
    episodes = episodes.sort_values("score", ascending=not score.higher_is_better, kind="stable")
    page = templates.get_template("report.html.jinja").render(
        results=results,
        caption=tables.caption(results, on_suite=measure == "score"),
        verdict=verdict,
        best=best,
        rows=rows,
        scores=main,
        pairs=pairs,
        measure=measure,
        splits={s: _by_task(episodes[episodes["split"] == s], rows, leads) for s in splits},
        films=films(results, episodes, contenders, animate),
        plots=write_plots(results, {name: row["color"] for name, row in rows.items()}, folder),
        versions=pd.DataFrame([record.versions for _, record in results.finished]),
    )
    write_bytes(folder / "report.html", page.encode(errors="replace"))


def _with_floors(results: Results) -> pd.DataFrame:
    """A sweep's episodes, and those of the floors that it lacks, if all its runs are in one env."""
    runs, rows = results.runs, list(results.rows())
    tasks = list({task.key: task for run in runs for task in run.test}.values())
    is_one_env = len({*map(describe_env, runs)}) == 1
    for name in FLOORS if is_one_env and not any(run.suite for run in runs) else ():
        with suppress(InputError):  # An env that shows regions takes only tasks of one size.
            if all(run.agent != name for run in runs):
                discount = runs[0].settings.get("discount")
                rows += play_baseline(name, runs[0].env, tasks, discount=discount)
    return episode_table(rows, None)


def _verdict(
    episodes: pd.DataFrame, found: dict[Any, Estimate], names: list[str], score: Score, measure: str
) -> tuple[list[str], str]:
    """The best of these rows, and the end of a sentence that compares it with `_BARS`.

    The rows are compared on the splits of the last. A lead is clear if the 95% interval of the
    paired difference, over tasks and seeds, leaves out 0.
    """
    sign = 1 if score.higher_is_better else -1
    splits = [split for name, split in found if name == names[-1]]
    rivals = [name for name in names if all((name, split) in found for split in splits)]
    means = {name: float(np.mean([found[name, s].value for s in splits])) for name in rivals}
    top = sign * max(sign * mean for mean in means.values())
    best = [name for name, mean in means.items() if np.isclose(mean, top, rtol=1e-9, atol=0)]
    own = episodes[(episodes["label"] == best[0]) & episodes["split"].isin(splits)]
    bars = episodes.groupby(["label", "task_key"])["score"].mean()
    others = {name: own["task_key"].map(bars[name]) for name in _BARS if name in bars}
    others = {name: scores for name, scores in others.items() if scores.notna().all()}
    others["greedy"] = list(map(score.of_episode, own["greedy_cost"], own["optimal_cost"]))
    clauses = []
    for name in (name for name in _BARS if name in others and name != best[0]):
        gaps = own.assign(bar=others[name])
        gaps = summarize(gaps, "score", by=["split"], minus="bar", statistic=score.statistic)
        ends = gaps["low" if sign > 0 else "high"]
        clear = list(gaps["split"][sign * ends.fillna(gaps["value"]) > 0])
        where = f" on {' and '.join(clear)} only" * (0 < len(clear) < len(splits))
        words = "not " * (not clear) + "clearly " * (len(own) > 1)
        clauses.append(f"{words}better than {_BARS[name]}{where}")
    over = f" on {splits[0]}" if len(splits) == 1 else f" over {len(splits)} splits"
    tie = f", tied with {len(best) - 1} more" * (len(best) > 1)
    return best, (
        f"best is {tables.marked(own)[best[0]]}{tie}, with a "
        f"{'mean ' * (len(splits) > 1)}{measure} of {tables.number(top)}{over * any(splits)}"
        f"{': it is ' * bool(clauses)}{', and '.join(clauses)}."
    )


def _by_task(episodes: pd.DataFrame, rows: dict[str, Any], leads: Any) -> list[dict[str, Any]]:
    """For each row of a split, its performance profile, its worst episode and its regret."""
    lines = {}
    for name, own in episodes.groupby("label"):
        shares = list(map(share_of_optimum, own["cost"], own["optimal_cost"]))
        profile = np.quantile(shares, np.linspace(0.995, 0.005, 100), method="inverted_cdf")
        known = own[own["regret_by_stage"].notna() & (own["optimal_cost"] > 0)]
        stages = zip_longest(*known["regret_by_stage"], fillvalue=0)
        regrets = [np.mean(stage / known["optimal_cost"].to_numpy()) for stage in stages]
        lines[name] = {
            "profile": (100 * profile).round(1).tolist(),
            "worst": as_dicts(own[-1:])[0] | {"score": tables.number(own["score"].iloc[-1])},
            "over_greedy": leads and tables.cell(leads[name, own["split"].iloc[0]], signed=True),
            "out_of_view": tables.out_of_view(own),
            "bars": [part.max() for part in np.array_split(regrets, 60) if len(part)],
        }
    return [{"row": row, **lines[name]} for name, row in rows.items() if name in lines]
