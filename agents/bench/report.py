"""The files that are made from a benchmark's results: CSV tables, and a page with films."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.bench import tables
from agents.bench.plots import color_of, data_url, write_plots
from agents.bench.results import (
    CURVE_COLUMNS,
    FLOORS,
    MARKS,
    RESULT_COLUMNS,
    Results,
    as_dicts,
    counted,
    describe_env,
    episode_table,
    groups_of,
    in_suite_order,
    standings,
)
from agents.bench.run import MEASURES, Run
from agents.bench.scores import play_baseline
from agents.bench.tasks import NamedTask
from agents.bootstrap import Estimate, summarize
from agents.outputs import write_csv
from agents.representations import REPRESENTATIONS, Sight
from dragonfly_env import InputError
from dragonfly_env.envs import core_of
from dragonfly_env.features import PixelSource, SceneSource, observer_of
from dragonfly_env.suite.suite import Score, interquartile_mean, ratio, share_of_optimum
from dragonfly_env.utils.files import write_bytes

_SWEEP_SCORE = Score(ratio, interquartile_mean, "", higher_is_better=False)
_SWEEP_MEASURES = "ratio_to_optimum", "cost", "regret", "ratio_to_greedy", *MEASURES[-3:]
_SWEEP_METHOD = (
    "interquartile mean over all tasks and seeds; "
    "95% bootstrap interval over seeds only, with the tasks fixed"
)
_BARS = {"stay": "standing still", "greedy": "greedy", "aim-ahead": "aim-ahead"}
_MOST_FILMS, _MOST_EVEN_STAGES = 20, 80
_FRAME_WIDTH, _SEEN_WIDTH = 720, 128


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
        films=_films(results, episodes, contenders, animate),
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


def check_names(runs: Sequence[Run], names: Sequence[str]) -> None:
    """Refuse a task to animate that none of `runs` is scored on."""
    known = {named.name for run in runs for named in run.test if isinstance(named, NamedTask)}
    if len(names) > _MOST_FILMS:
        raise InputError(f"a report animates at most {_MOST_FILMS} tasks, not {len(names)}")
    if unknown := [name for name in names if name not in known]:
        example = f" Give a name as results.csv has it, such as {min(known)!r}." if known else ""
        raise InputError(f"can't animate {unknown[0]!r}, since no such task is scored.{example}")


def _films(
    results: Results, episodes: pd.DataFrame, stars: Sequence[str], asked: Sequence[str]
) -> list[dict[str, Any]]:
    """The films of the tasks in `asked`, and of the worst episode of each row in `stars`.

    `episodes` are sorted from the best to the worst. A film shows each row's worst seed.
    """
    runs = {run.key: run for run in results.runs}
    tasks = {n.key: n for run in results.runs for n in run.test if isinstance(n, NamedTask)}
    shown = episodes[episodes["run"].isin(runs) & episodes["task_key"].isin(tasks)]
    shown = shown.drop_duplicates(["label", "task_key"], keep="last")
    worst = shown[shown["label"].isin(stars)].drop_duplicates("label", keep="last").sort_index()
    chosen = {key: [*stars][::-1] for name in asked for key in tasks if tasks[key].name == name}
    # An agent that is always optimal has no worst episode, and has a film only if no other has.
    worst = worst[worst["regret"] > 0] if worst["regret"].any() else worst[:1]
    for row in worst[::-1].itertuples():
        chosen.setdefault(row.task_key, []).append(row.label)
    played = {key: as_dicts(shown[shown["task_key"] == key].sort_index()) for key in chosen}
    return [_film(tasks[key], own, runs, chosen[key]) for key, own in played.items() if own]


def _film(
    named: NamedTask, episodes: list[dict[str, Any]], runs: dict[str, Run], stars: list[str]
) -> dict[str, Any]:
    """A long task is cut down to evenly spaced stages, and each agent's first mistake and end.

    Only for `stars` does it hold what the agent saw.
    """
    task, played = named.task, [runs[episode["run"]] for episode in episodes]
    rules = {describe_env(run): run.env for run in played}
    models = {name: core_of(env.make([named])).model for name, env in rules.items()}
    trackers = []
    for episode, run in zip(episodes, played, strict=True):
        model: Any = models[describe_env(run)]
        states = [task.lattice.state_at(tuple(position)) for position in episode["positions"]]
        steps = _graded(model, states, episode["actions"], run.settings.get("discount", 1.0))
        trackers.append({name: episode[name] for name in ("label", "seed", "lost")})
        trackers[-1].update(score=tables.number(episode["score"]), controls=model.controls.tolist())
        trackers[-1].update(steps=steps, sees=run.reads_frames)
    count, height, width = task.footage.shape
    kept = {*range(0, count, math.ceil(count / _MOST_EVEN_STAGES)), count - 1}
    for steps in (tracker["steps"] for tracker in trackers):
        kept |= {len(steps) - 1, next((stage for stage, step in enumerate(steps) if step[2]), 0)}
    for tracker, run in zip(trackers, played, strict=True):
        path = {stage: step for stage, step in enumerate(tracker["steps"]) if stage in kept}
        tracker["steps"] = list(path.values())
        tracker["view"] = _seen(named, run, path) if tracker["label"] in stars else None
    with closing(task.footage.stream(color=True)) as stream:
        frames = [_webp(own, _FRAME_WIDTH, 30) for stage, own in enumerate(stream) if stage in kept]
    film: dict[str, Any] = {"task": named.name, "key": str(named.key), "stars": stars}
    film |= {"width": width, "height": height, "lattice": vars(task.lattice), "frames": frames}
    return film | {"stages": sorted(kept), "targets": task.targets.tolist(), "trackers": trackers}


def _graded(model: Any, states: list[int], actions: Any, discount: float) -> list[tuple[Any, ...]]:
    """Each stage's state, action and regret, and after a mistake the optimal actions.

    The stored `regret_by_stage` won't do, since it may be the mean over all draws.
    """
    taken = actions if actions and np.ndim(actions) == 1 else [None] * (len(states) - 1)
    steps: list[tuple[Any, ...]] = [(state, None, 0) for state in states]
    for stage, (state, action, after) in enumerate(zip(states, taken, states[1:], strict=False)):
        # Earlier releases stored no actions, and a wrapper may have changed the agent's own.
        possible = [a for a in model.tie_order.tolist() if after in model.successors[state, a]]
        if action not in possible:
            if not possible or (model.successors.shape[2] > 1 and len(possible) > 1):
                continue  # It may have stayed, or any move may have slipped.
            action = possible[0]
        costs = model.optimal_action_costs(stage, state, discount)
        is_best = np.isclose(costs, costs.min(), rtol=1e-9, atol=0)
        regret = discount ** (stage + 1) * (costs[action] - costs.min()) * (not is_best[action])
        best = np.flatnonzero(is_best & model.action_masks[state]).tolist()
        rounded = round(regret) if regret >= 100 else float(f"{regret:.3g}")
        steps[stage] = state, action, rounded, best
    return steps


def _seen(named: NamedTask, run: Run, path: dict[int, Any]) -> dict[str, Any] | None:
    """The pictures that the run's agent saw along its path, each with its frames side by side."""
    source: Any
    if run.sight is Sight.REGION:
        env, view = run.env.make([named]), run.settings["view"]
        view, past, count = run.env.options.get("view", view), 0, 1
        source = PixelSource(named.task.region_size, view=view, color=run.color)
    # A name that was read from a results file must never be imported.
    elif run.sight is Sight.SCENE and (run.representation in REPRESENTATIONS or not run.is_stored):
        source = observer_of(env := run.make_env([named])).source
        while hasattr(source, "pictures"):
            source = source.pictures
        if not isinstance(source, SceneSource):
            return None
        past, count = source.past, source.frames
    else:
        return None

    def picture(stage: int, state: int) -> str:
        seen = source.one(core_of(env).scenarios[0], stage, state)
        if run.sight is Sight.SCENE:
            seen = np.hstack(seen.reshape(count, -1, *seen.shape[1:]).transpose(0, 2, 3, 1))
        return _webp(seen, count * _SEEN_WIDTH, 60)

    is_raw = run.representation in ("pixels", "scene", run.env.shows)
    return {
        "pictures": [picture(stage, step[0]) for stage, step in path.items()],
        "offsets": list(range(-past, count - past)),
        "span": source.span,
        "code": "" if is_raw else run.representation,
    }


def _webp(picture: np.ndarray, most: int, quality: int) -> str:
    """The picture as a URL, shrunk to at most this side, and to the format's limit."""
    import cv2

    height, width = picture.shape[:2]
    zoom = min(1, min(most, 16_383) / max(height, width))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    blue_first = np.ascontiguousarray(picture[..., ::-1] if picture.ndim == 3 else picture)
    small = cv2.resize(blue_first, size, interpolation=cv2.INTER_AREA)
    _, webp = cv2.imencode(".webp", small, [cv2.IMWRITE_WEBP_QUALITY, quality])
    return data_url("image/webp", webp.tobytes())
