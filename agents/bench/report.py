"""The files that are made from a benchmark's results: tables, plots and one page with it all."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.bench import tables
from agents.bench.film_pictures import data_url
from agents.bench.films import films
from agents.bench.reference import with_reference
from agents.bench.report_rows import FLOORS, Row, rows_of
from agents.bench.report_splits import pick_episodes, split_view
from agents.bench.results import (
    CURVE_COLUMNS,
    RESULT_COLUMNS,
    SUMMARY_COLUMNS,
    Group,
    Results,
    _on_tasks,
    summary_row,
)
from agents.bench.run import label
from agents.bench.table import _measures_table, caption, tabulate
from agents.spreadsheet import write_csv
from dragonfly_env.utils.files import write_bytes

_PLOT_INCHES = 5.2, 3.8
_MEASURES = (
    *("ratio_to_optimum", "training", "cost", "regret", "ratio_to_greedy"),
    *("steps", "seconds", "cpu_seconds"),
)


def write_tables(results: Results, folder: Path) -> None:
    """The CSV files, and the tracebacks of the runs that failed."""
    write_csv(folder / "results.csv", RESULT_COLUMNS, results.rows())
    write_csv(folder / "curves.csv", CURVE_COLUMNS, results.curve_rows())
    write_csv(folder / "summary.csv", SUMMARY_COLUMNS, map(summary_row, results.groups()))
    if suite := results.protocol:
        scores = tables.score_rows(with_reference(results), results.suite, suite)
        write_csv(folder / "scores.csv", tables.SCORE_COLUMNS, scores)
    failures = [
        f"{run}\n{failure.traceback or failure.message}\n" for run, failure in results.failed
    ]
    if failures:
        write_bytes(folder / "failures.txt", "\n".join(failures).encode(errors="replace"))
    else:
        (folder / "failures.txt").unlink(missing_ok=True)


def write_report(results: Results, folder: Path, animate: Sequence[str] = ()) -> None:
    """`report.html`, and its plots as PDF. At least one run must have finished.

    Args:
        animate: the names of the tasks whose films have footage. By default a few are chosen.
    """
    import jinja2

    scored, suite = with_reference(results), results.protocol
    rows = rows_of(results, scored)
    # Published rows have no runs. They come last, so a place means the same in both lists.
    groups = [row.group for row in rows if row.group]
    texts, footnotes = tabulate(groups)
    picks = pick_episodes(rows)
    played = dict.fromkeys(split for row in rows for split in row.episodes)
    splits = [split for split in (suite.splits if suite else played) if split in played]
    versions: dict[str, set[str]] = {}
    for _, record in results.finished:
        for name, version in record.versions.items():
            versions.setdefault(name, set()).add(version)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = templates.get_template("report.html.jinja").render(
        title=f"Dragonfly benchmark: {results.suite}" if scored else "Dragonfly benchmark",
        caption=tables.meaning(results.suite, suite)
        if suite and scored
        else f"Lower is better, and the best ratio to optimum is 1. {caption(results)}",
        rows=[_describe(row, rows, texts[row.place].marks if row.group else "") for row in rows],
        scores=tables.score_table(scored) if scored else _measures_table(groups, _MEASURES),
        measure="score" if scored else "ratio to optimum",
        higher_is_better=rows[0].score.higher_is_better,
        differences=_side_by_side(tables.difference_table(scored)),
        footnotes=footnotes,
        failed=results.failed,
        splits={split: split_view(rows, split, picks) for split in splits},
        films=films(rows, picks, animate),
        ratio_text=tables.ratio_text,
        **_write_plots(groups, folder),
        settings={
            name: max(run.settings[name] for run, _ in results.finished)
            for name in ("steps", "view", "preview")
        },
        versions=versions,
    )
    write_bytes(folder / "report.html", page.encode(errors="replace"))


def _describe(row: Row, rows: Sequence[Row], marks: str) -> dict[str, Any]:
    from agents.bench.plots import color_of

    agent, floors = row.names[0], [each for each in rows if each.names[0] in FLOORS]
    details = label(*row.names).removeprefix(agent).lstrip(", ") or "floor" * (agent in FLOORS)
    sign = 1 if row.score.higher_is_better else -1
    return {
        "agent": agent,
        "details": f"{details} {marks}".strip(),
        "label": label(*row.names),
        "given": row.given,
        "color": color_of(row.place),
        "kind": "published" if not row.group else "own" if row.interest > 1 else "baseline",
        "sees": bool(row.group and row.group.finished[0][0].reads_frames),
        "seeds": len({run.seed for run, _ in row.group.finished}) if row.group else 0,
        "lost": {split: tables.share(own.lost).value for split, own in row.splits.items()},
        # The columns in which even the worse end of its interval doesn't beat every floor.
        "at_floor": [
            heading
            for heading, found in row.estimates.items()
            if agent not in FLOORS
            and any(
                sign * end <= sign * floor.estimates[heading].value
                for end in found.interval or [found.value]
                for floor in floors
                if heading in floor.estimates
            )
        ],
    }


def _side_by_side(table: tables.Table) -> tables.Table:
    """A table with a line for each agent and pair of splits, with the pairs as columns instead."""
    cells = {(line.place, line.names[-1]): line.cells[0] for line in table.lines}
    places, pairs = dict.fromkeys(p for p, _ in cells), [*dict.fromkeys(q for _, q in cells)]
    lines = [tables.Line(p, (), [cells.get((p, q), tables.Cell()) for q in pairs]) for p in places]
    return tables.Table((), pairs, lines)


def _write_plots(groups: Sequence[Group], folder: Path) -> dict[str, Any]:
    """Write the PDF files, and return the page's plots and their caption."""
    from agents.bench.plots import regret_figure, render

    groups, tasks = _on_common_tasks(groups)
    plots = {}
    for against in ("steps", "seconds"):
        figure = regret_figure(groups, against)
        write_bytes(folder / f"regret-by-{against}.pdf", render(figure, "pdf"))
        if any(group.estimates[against].value for group in groups) or against == "seconds":
            # The page has a legend of its own, which wraps on a narrow screen.
            figure.axes[0].get_legend().remove()  # type: ignore[union-attr]
            figure.set_size_inches(_PLOT_INCHES)
            plots[against] = data_url("image/svg+xml", render(figure, "svg"))
    where = f"the {tasks:,} tasks that every row has a curve for" if tasks else "all scored tasks"
    if groups[0].finished[0][0].suite:
        where += ", pooled over the splits"
    return {"plots": plots, "plots_caption": f"The interquartile mean of the regret on {where}."}


def _on_common_tasks(groups: Sequence[Group]) -> tuple[Sequence[Group], int]:
    """If learning curves cover only some tasks, cut every row down to those, so that they compare.

    Returns:
        The groups, and the number of tasks that they were cut to, or 0.
    """

    def covered(group: Group) -> set[Any]:
        return {
            named.key
            for run, record in group.finished
            for named, curve in zip(run.test, record.curves, strict=True)
            if len(curve) == len(record.curves[0])
        }

    tasks = list(map(covered, groups))
    common = set.intersection(*tasks)
    if not common or common == set.union(*tasks):
        return groups, 0
    cut = ([part for pair in g.finished for part in _on_tasks(*pair, common)] for g in groups)
    return [replace(g, finished=own) for g, own in zip(groups, cut, strict=True)], len(common)
