"""The files that are made from a benchmark's results: tables, plots and one page with it all."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.bench._films import data_url, films
from agents.bench._losses import episodes_by_split, loss_view
from agents.bench._report_tables import differences_table, measures_table, splits_table
from agents.bench._standings import standings
from agents.bench._suite_table import SCORE_COLUMNS, SCORE_MEANING, score_rows
from agents.bench.results import (
    CURVE_COLUMNS,
    RESULT_COLUMNS,
    SUMMARY_COLUMNS,
    Group,
    Results,
    summary_row,
)
from agents.bench.store import write_whole
from agents.bench.table import Row, caption, tabulate
from agents.spreadsheet import write_csv

_PLOT_INCHES = 5.2, 3.8


def write_tables(results: Results, folder: Path) -> None:
    """The CSV files, and the tracebacks of the runs that failed."""
    write_csv(folder / "results.csv", RESULT_COLUMNS, results.rows())
    write_csv(folder / "curves.csv", CURVE_COLUMNS, results.curve_rows())
    write_csv(folder / "summary.csv", SUMMARY_COLUMNS, map(summary_row, results.groups()))
    if results.suite:
        write_csv(folder / "scores.csv", SCORE_COLUMNS, score_rows(standings(results)))
    failures = [
        f"{run}\n{failure.traceback or failure.message}\n" for run, failure in results.failed
    ]
    if failures:
        write_whole(folder / "failures.txt", "\n".join(failures).encode(errors="replace"))
    else:
        (folder / "failures.txt").unlink(missing_ok=True)


def write_report(results: Results, folder: Path, animate: Sequence[str] = ()) -> None:
    """`report.html`, and its plots as PDF. At least one run must have finished.

    Args:
        animate: the names of the tasks to animate. By default a few are chosen.
    """
    import jinja2

    scored = standings(results) if results.suite else []
    groups = [row.group for row in scored] or results.groups()
    rows, footnotes = tabulate(groups)
    splits = episodes_by_split(groups)
    versions: dict[str, set[str]] = {}
    for _, record in results.finished:
        for name, version in record.versions.items():
            versions.setdefault(name, set()).add(version)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html.jinja").render(
        title=f"Dragonfly benchmark: {results.suite}" if scored else "Dragonfly benchmark",
        caption=SCORE_MEANING if scored else f"1 is optimal. {caption(results)}",
        rows=[_describe(place, groups[place], row) for place, row in enumerate(rows)],
        scores=splits_table(scored) if scored else measures_table(groups, rows),
        differences=differences_table(scored),
        footnotes=footnotes,
        failed=results.failed,
        losses={split: loss_view(episodes) for split, episodes in splits.items()},
        films=films(groups, splits, animate),
        **_write_plots(groups, folder),
        settings={
            name: max(run.settings[name] for run, _ in results.finished)
            for name in ("steps", "view", "preview")
        },
        versions=versions,
    )
    write_whole(folder / "report.html", page.encode(errors="replace"))


def _describe(place: int, group: Group, row: Row) -> dict[str, Any]:
    from agents.bench.plots import color_of

    details = group.label.removeprefix(group.agent).lstrip(", ")
    return {
        "agent": group.agent,
        "details": f"{details} {row.marks}".strip(),
        "label": group.label,
        "given": group.given,
        "seeds": len({run.seed for run, _ in group.finished}),
        "color": color_of(place),
    }


def _write_plots(groups: Sequence[Group], folder: Path) -> dict[str, Any]:
    """Write the PDF files, and return the page's plots and their caption."""
    from agents.bench.plots import regret_figure, render

    groups, tasks = _on_common_tasks(groups)
    plots = {}
    for against in ("steps", "seconds"):
        figure = regret_figure(groups, against)
        write_whole(folder / f"regret-by-{against}.pdf", render(figure, "pdf"))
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
    cut = [replace(group, finished=[]) for group in groups]
    for group, part in zip(groups, cut, strict=True):
        for run, record in group.finished:
            if kept := [place for place, named in enumerate(run.test) if named.key in common]:
                scores = [record.scores[i] for i in kept]
                curves = [record.curves[i] for i in kept]
                shorter = replace(run, test=tuple(run.test[i] for i in kept))
                part.finished.append((shorter, replace(record, scores=scores, curves=curves)))
    return cut, len(common)
