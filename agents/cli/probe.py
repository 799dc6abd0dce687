"""`dragonfly-track probe`: rank encoders, and measure the statistics of their features."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from agents.cli.lists import files_named_by, parse_names
from agents.cli.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.cli.probe_console import print_table
from agents.cli.probe_encoders import rank_and_report
from agents.cli.probe_tasks import TEST_SIZE, TRAIN_SIZE, ProbeTasks
from agents.cli.tasks import refuse
from agents.cli.terminal import printable, show
from agents.outputs import lock_folder, protect_inputs, replace_together
from agents.probe import Measurement, Sample, measure
from agents.probe.encoders.codes import FRAME_CODES
from agents.probe.encoders.ranking import SIZE
from agents.probe.measuring import check_name, columns_for
from agents.representations import FITTED_CODES, FIXED_CODES, REPRESENTATIONS
from agents.spreadsheet import write_csv
from dragonfly_env.utils.files import user_path

_CODES = ", ".join(FRAME_CODES)
_NAMES = ", ".join(REPRESENTATIONS)
_NEXT_COMMAND = "dragonfly-track probe --encoders gabor,facebook/dinov2-small --out probe"


def _option(metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=description)


def _flag(metavar: str | None, description: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=metavar, help=description, rich_help_panel="Encoders")


@with_task_options
def probe(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    tasks: Annotated[
        str | None,
        _option("LIST", "Built-in tasks to sample regions from, as 0,1,2 or 0-9. Default: 0."),
    ] = None,
    representations: Annotated[
        str, _option("A,B", f"Any of {_NAMES}, a saved dictionary (.npz), or module:encoder.")
    ] = "pixels,centered,whitened,sparse,overcomplete,noise",
    regions: Annotated[int, _option("N", "How many regions to sample.")] = 500,
    seed: Annotated[int, _option("N", "Seeds the samples and any learning.")] = 0,
    out: Annotated[
        Path | None, _option("DIR", "Write probe.html, probe.csv and the codes made here.")
    ] = None,
    clips: Annotated[
        Path | None,
        _option("DIR", "A folder of clips with tracks. A third of them are held out for scoring."),
    ] = None,
    train_size: Annotated[
        int | None, _option("N", f"The most tasks to fit on. Default: {TRAIN_SIZE}.")
    ] = None,
    test_size: Annotated[
        int | None,
        _option(
            "N",
            f"The most tasks to score on. Default: {TEST_SIZE}.",
        ),
    ] = None,
    *,
    tracks: Annotated[
        Path | None, _option("DIR", "The tracks of --clips, if they are kept apart.")
    ] = None,
    encoders: Annotated[
        str | None,
        _flag("A,B", f"A hub's id, a model's folder, module:name, or one of {_CODES}."),
    ] = None,
    splits: Annotated[
        str | None,
        _flag("A,B", "Splits of visual-v2. Default: wild-validation, and real-test with --data."),
    ] = None,
    data: Annotated[Path | None, _flag("DIR", "The folder of the suite's real clips.")] = None,
    labeled_frames: Annotated[
        str | None, _flag("LIST", "How many frames to fit readouts on. Default: 1,4,16,64.")
    ] = None,
    size: Annotated[
        int | None, _flag("PIXELS", f"The longer side of the frames. Default: {SIZE}.")
    ] = None,
    bfloat16: Annotated[
        bool, _flag(None, "Run networks in half precision, which may be faster.", "--bfloat16")
    ] = False,
    task_options: TaskOptions,
) -> None:
    """Rank image encoders, or measure representations.

    With --encoders, a linear readout of each frozen encoder is fitted on a few labeled frames, and
    a fixed planner plays the game on where it puts the target. Pixels, and each network with random
    weights, are scored too.

    With --representations, a code of the scene, such as motion, is scored by how well a linear
    agent plays on it. A code of the tracker's region, such as sparse, gets statistics of its
    features, on built-in tasks, a video or a folder of photographs.

    Example: dragonfly-track probe --encoders facebook/dinov2-small,my_model:encoder --out probe
    """
    footage = ProbeTasks(video, track, clips, tasks, task_options, seed, tracks)
    if encoders is not None:
        flags = inspect.signature(probe).parameters
        values = {
            "representations": representations,
            "regions": regions,
        }
        changed = {name: value for name, value in values.items() if value != flags[name].default}
        refuse("can't be given with --encoders: run the two apart", **changed)
        chosen = footage.encoder_splits(splits, data, train_size, test_size)
        rank_and_report(encoders, chosen, out, labeled_frames, size, bfloat16, seed)
        return
    refuse(
        "can only be given with --encoders",
        train_size=train_size,
        test_size=test_size,
        splits=splits,
        data=data,
        labeled_frames=labeled_frames,
        size=size,
        bfloat16=bfloat16 or None,
    )

    names = parse_names("--representations", representations)
    if out is not None:
        out = user_path("--out", out)
        files = ["probe.csv", "probe.html", *filter(None, map(_code_file, names))]
        protect_inputs([out / file for file in files], [video, track, *files_named_by(names)])
    source, sample = footage.sample(regions)
    for name in names:
        check_name(sample, name)
    with nullcontext() if out is None else lock_folder(out):
        subject, measurements = _measure(source, sample, names)
        if out is not None:
            _write(out, subject, sample, measurements)


def _measure(source: str, sample: Sample, names: Sequence[str]) -> tuple[str, list[Measurement]]:
    """Measure each representation, and print the table. The text says what was sampled."""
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
    columns = columns_for(sample)
    print_table(
        "representation",
        [column.title.replace(" ", "\n") for column in columns],
        [(row.name, [c.show(row.values[c.key]) for c in columns]) for row in measurements],
    )
    return printable(subject), measurements


def _write(
    out: Path,
    subject: str,
    sample: Sample | None,
    measurements: Sequence[Measurement],
) -> None:
    from agents.probe.page import write_page

    rows = {}
    for row in measurements:
        rows.setdefault(row.name, {}).update(row.values)
    keys = [column.key for column in columns_for(sample)] if sample else ["features"]
    codes = {_code_file(row.name): row.code for row in measurements}
    saved = {file: code for file, code in codes.items() if file and code is not None}
    with replace_together(out) as staged:
        write_csv(
            staged / "probe.csv",
            ["representation", *keys],
            [{"representation": name, **figures} for name, figures in rows.items()],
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
    return f"{plain}.npz" if plain in FITTED_CODES | FIXED_CODES else None
