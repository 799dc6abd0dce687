"""`dragonfly-track probe`: measure representations before training on one."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents._outputs import lock_folder, protect_inputs, replace_together
from agents.commands._lists import files_named_by, parse_names, parse_numbers
from agents.commands.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.commands.terminal import printable, show
from agents.probe import Measurement, Sample, measure
from agents.probe.codes import CODES
from agents.probe.measuring import check_name, columns_for
from agents.representations import REPRESENTATIONS
from agents.spreadsheet import write_csv
from dragonfly_env import InputError, Task, load_task
from dragonfly_env._files import user_path

_NAMES = ", ".join(REPRESENTATIONS)


@with_task_options
def probe(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    tasks: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Built-in tasks, as 0,1,2 or 0-9. Default: 0."),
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
    names = parse_names("--representations", representations)
    if out is not None:
        out = user_path("--out", out)
        files = ["probe.csv", "probe.html", *filter(None, map(_code_file, names))]
        protect_inputs([out / file for file in files], [video, track, *files_named_by(names)])
    source, sample = _sample(video, track, tasks, task_options, regions=regions, seed=seed)
    for name in names:
        check_name(sample, name)
    with nullcontext() if out is None else lock_folder(out):
        subject, measurements = _measure(source, sample, names)
        _print_table(sample, measurements)
        if out is not None:
            _write(out, subject, sample, measurements)


def _measure(source: str, sample: Sample, names: Sequence[str]) -> tuple[str, list[Measurement]]:
    """What was sampled, in words, and each representation's measures."""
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
    return printable(subject), measurements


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
    indices = parse_numbers("--tasks", "0" if tasks is None else tasks)
    builtin = [Task.builtin(index) for index in indices]
    source = f"built-in task{'s' * (len(builtin) > 1)} {'0' if tasks is None else tasks}"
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

    codes = {_code_file(row.name): row.code for row in measurements}
    saved = {file: code for file, code in codes.items() if file and code is not None}
    with replace_together(out) as staged:
        write_csv(
            staged / "probe.csv",
            ["representation", *(column.key for column in columns_for(sample))],
            [{"representation": row.name, **row.values} for row in measurements],
        )
        for file, code in saved.items():
            code.save(staged / file)
        # Matplotlib's warning of a missing glyph would print a name's control characters.
        shown = [replace(row, name=printable(row.name)) for row in measurements]
        write_page(staged / "probe.html", subject, sample, shown)
    for file in saved:
        show("Code", str(out / file))
    show("Page", str(out / "probe.html"))


def _code_file(name: str) -> str | None:
    """The name under which `--out` saves this representation's code, if it does."""
    plain = name.lower().replace("_", "-")
    return f"{plain}.npz" if plain in CODES else None
