"""The files that are made from a benchmark's results: tables, plots and one page with it all."""

import base64
import math
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from agents.bench._standings import standings
from agents.bench._suite_table import SCORE_COLUMNS, score_rows
from agents.bench.results import (
    CURVE_COLUMNS,
    RESULT_COLUMNS,
    SUMMARY_COLUMNS,
    Group,
    Results,
    summary_row,
)
from agents.bench.store import write_whole
from agents.bench.table import HEADINGS, caption, tabulate
from agents.bench.tasks import NamedTask
from agents.spreadsheet import write_csv
from dragonfly_env.viewer import draw_stage

_MOST_FRAMES = 80
_FRAME_WIDTH = 800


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


def write_report(results: Results, folder: Path) -> None:
    """`report.html`, and its plots as PDF. At least one run must have finished."""
    import jinja2

    from agents.bench.plots import color_of, regret_figure, render

    groups, plots = results.groups(), {}
    for against in ("steps", "seconds"):
        figure = regret_figure(groups, against)
        write_whole(folder / f"regret-by-{against}.pdf", render(figure, "pdf"))
        plots[against] = _data_url("image/svg+xml", render(figure, "svg"))

    versions: dict[str, set[str]] = {}
    for _, record in results.finished:
        for name, version in record.versions.items():
            versions.setdefault(name, set()).add(version)
    rows, footnotes = tabulate(groups)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html.jinja").render(
        caption=caption(results),
        headings=HEADINGS,
        rows=rows,
        footnotes=footnotes,
        colors=[color_of(place) for place in range(len(groups))],
        failed=results.failed,
        plots=plots,
        film=_film(groups),
        settings={
            name: max(run.settings[name] for run in results.runs)
            for name in ("steps", "view", "preview")
        },
        versions=versions,
    )
    write_whole(folder / "report.html", page.encode(errors="replace"))


def _film(groups: Sequence[Group]) -> dict[str, Any] | None:
    """The first task's frames as JPEGs, and each group's first path through them."""
    import cv2

    named = groups[0].finished[0][0].test[0]
    if not isinstance(named, NamedTask):
        return None
    task = named.task
    stages, height, width = task.footage.shape
    every = math.ceil(stages / _MOST_FRAMES)
    zoom = min(1, _FRAME_WIDTH / max(height, width))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    frames = []
    with closing(task.footage.stream(color=True)) as stream:
        for stage, frame in islice(enumerate(stream), 0, None, every):
            picture = draw_stage(frame, task.lattice, task.targets[: stage + 1])
            picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
            _, jpeg = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])
            frames.append(_data_url("image/jpeg", jpeg.tobytes()))

    trackers = []
    for place, group in enumerate(groups):
        if played := [(run, record) for run, record in group.finished if named in run.test]:
            run, record = played[0]
            score = record.scores[run.test.index(named)]
            trackers.append(
                {
                    "place": place,
                    "label": group.label,
                    "regret": f"{score['regret']:.0f}",
                    "path": score["positions"][::every],
                }
            )
    return {
        "task": named.name,
        "width": width,
        "height": height,
        "side": task.region_size,
        "every": every,
        "frames": frames,
        "trackers": trackers,
    }


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
