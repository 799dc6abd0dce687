"""`dragonfly-track probe`: measure representations before training on one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents.commands.options import (
    OptionalTrack,
    OptionalVideo,
    TaskOptions,
    make_folder,
    with_task_options,
)
from agents.commands.terminal import printable, show
from agents.probe import Measurement, Sample, measure
from agents.probe.codes import CODES
from agents.probe.measuring import check_name, columns_for
from agents.representations import REPRESENTATIONS
from agents.spreadsheet import write_csv
from dragonfly_env import InputError, Task, load_task

_NAMES = ", ".join([*REPRESENTATIONS, *CODES])


@with_task_options
def probe(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    tasks: Annotated[
        str | None,
        typer.Option(metavar="0,1,2", help="Built-in tasks, in place of a video. Default: 0."),
    ] = None,
    representations: Annotated[
        str,
        typer.Option(
            metavar="A,B", help=f"Any of {_NAMES}, a saved dictionary (.npz), or module:encoder."
        ),
    ] = "pixels,centered,whitened,sparse,overcomplete,noise",
    regions: Annotated[int, typer.Option(metavar="N", help="How many regions to sample.")] = 500,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the sample and any learning.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write probe.html, probe.csv and the codes made here."),
    ] = None,
    *,
    task_options: TaskOptions,
) -> None:
    """Measure representations on built-in scenes, a video or a folder of photographs.

    No track is needed. With one, the value error on held-out states is measured too.

    Example: dragonfly-track probe --video photos/ --representations centered,learned --out probe
    """
    names = list(dict.fromkeys(filter(None, map(str.strip, representations.split(",")))))
    if not names:
        raise InputError(f"--representations is empty. Give some of {_NAMES}.")
    source, sample = _sample(video, track, tasks, task_options, regions=regions, seed=seed)
    for name in names:
        check_name(sample, name)
    if out is not None:
        make_folder(out)

    side = sample.tasks[0].region_size
    subject = (
        f"{len(sample.places)} regions of {side}×{side} from {len(sample.pictures)} "
        f"frame{'s' * (len(sample.pictures) > 1)} of {source}"
    )
    show("Sample", subject)
    for note in dict.fromkeys(note for task in sample.tasks for note in task.notes):
        show("Note", note)
    measurements = []
    for count, name in enumerate(names, 1):
        typer.echo(f"Measuring {printable(name)} ({count} of {len(names)})", err=True)
        measurements.append(measure(sample, name))
    _print_table(sample, measurements)
    if out is not None:
        _write(out, subject, sample, measurements)


def _sample(
    video: Path | None, track: Path | None, tasks: str | None, options: TaskOptions, **draw: int
) -> tuple[str, Sample]:
    """The sample that the flags ask for, and its source's name."""
    if video is not None and tasks is not None:
        raise InputError("give either --video or --tasks, not both")
    if video is not None and track is not None:
        task = load_task(video, track, **options)
        return str(video), Sample([task], has_track=True, **draw)

    usable = {"region_size", "downscale"} if video else set()
    unused = ["track"] * (track is not None) + sorted(options.keys() - usable)
    if unused:
        needed = "--track" if video else "--video"
        raise InputError(f"--{unused[0].replace('_', '-')} needs a {needed}")
    if video is not None:
        return str(video), Sample.without_track(video, **options, **draw)
    indices = (tasks or "0").replace(",", " ").split()
    if not indices or not all(index.isdecimal() for index in indices):
        raise InputError(f"--tasks must be whole numbers such as 0,1,2, not {tasks!r}")
    builtin = [Task.builtin(index) for index in dict.fromkeys(map(int, indices))]
    source = f"built-in task{'s' * (len(builtin) > 1)} {', '.join(indices)}"
    return source, Sample(builtin, has_track=True, **draw)


def _print_table(sample: Sample, measurements: Sequence[Measurement]) -> None:
    columns = columns_for(sample)
    table = Table("representation", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column.title.replace(" ", "\n"), justify="right")
    for row in measurements:
        table.add_row(Text(printable(row.name)), *(c.show(row.values[c.key]) for c in columns))
    # Wider than any table: a long line may wrap in the terminal, but no number is cut short.
    Console(width=1000).print(table)


def _write(out: Path, subject: str, sample: Sample, measurements: Sequence[Measurement]) -> None:
    from agents.probe.page import write_page

    write_csv(
        out / "probe.csv",
        ["representation", *(column.key for column in columns_for(sample))],
        [{"representation": row.name, **row.values} for row in measurements],
    )
    for row in measurements:
        if row.code is not None and row.name.lower() in CODES:
            path = out / f"{row.name.lower()}.npz"
            row.code.save(path)
            show("Code", str(path))
    write_page(out / "probe.html", subject, sample, measurements)
    show("Page", str(out / "probe.html"))
