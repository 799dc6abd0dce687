"""`dragonfly-track probe`: rank encoders, and measure the statistics of their features."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import gymnasium as gym
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents._outputs import lock_folder, protect_inputs, replace_together
from agents.commands._lists import files_named_by, parse_names
from agents.commands._probe_tasks import ProbeTasks
from agents.commands._tasks import refuse
from agents.commands.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.commands.terminal import printable, show
from agents.probe import Measurement, Sample, measure, score
from agents.probe._ranking import CSV_COLUMNS, Ranking
from agents.probe._scoring import TEST_SIZE, TRAIN_SIZE, coded_envs
from agents.probe.codes import CODES
from agents.probe.measuring import check_name, columns_for
from agents.representations import REPRESENTATIONS, find_representation
from agents.spreadsheet import write_csv
from dragonfly_env import ConvergenceWarning, Task
from dragonfly_env._files import user_path
from dragonfly_env.wrappers import SceneObservation

_NAMES = ", ".join(REPRESENTATIONS)
_NEXT_COMMAND = "dragonfly-track probe --representations motion,scene-pooled --out probe"


def _option(metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=description)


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
        int | None, _option("N", f"The most tasks to score on. Default: {TEST_SIZE}.")
    ] = None,
    score_regions: Annotated[
        bool,
        typer.Option("--score-regions", help="Score representations of the region too. Slow."),
    ] = False,
    *,
    tracks: Annotated[
        Path | None, _option("DIR", "The tracks of --clips, if they are kept apart.")
    ] = None,
    task_options: TaskOptions,
) -> None:
    """Rank encoders on unseen tasks, or measure the statistics of their features.

    A representation of the scene, such as motion or your ImageEncoder, gets two scores: a linear
    agent's cost over the optimum, and the error of a linear readout of the target's offset. They
    come from the standard suite's tasks, from --clips, or from playing your --video.

    A representation of the tracker's region, such as sparse, gets statistics of its features, on
    built-in tasks, a video or a folder of photographs. These need no track.

    Example: dragonfly-track probe --representations motion,my_model:encoder --out probe
    """
    names = parse_names("--representations", representations)
    if out is not None:
        out = user_path("--out", out)
        files = ["probe.csv", "probe.html", *filter(None, map(_code_file, names))]
        protect_inputs([out / file for file in files], [video, track, *files_named_by(names)])
    footage = ProbeTasks(video, track, clips, tasks, task_options, seed, tracks)
    of_regions = [name for name in names if not _shows_scene(name)]
    scored = [name for name in names if score_regions or name not in of_regions]

    sample = None
    if of_regions:
        source, sample = footage.sample(regions)
        for name in of_regions:
            check_name(sample, name)
    else:
        refuse("is for representations of the region, and none was named", tasks=tasks)
    if scored:
        scored += ["noise"] * ("noise" not in map(str.lower, scored))
        split, train, test = footage.split(train_size, test_size)
        for name in scored:
            coded_envs(name, train, test, seed=None)
    else:
        reason = "is for the scores: name a representation of the scene, or add --score-regions"
        refuse(reason, train_size=train_size, test_size=test_size)

    with nullcontext() if out is None else lock_folder(out):
        ranking = _rank(split, scored, train, test, seed) if scored else None
        subject, measurements = _measure(source, sample, of_regions) if sample else ("", [])
        if out is not None:
            _write(out, subject, sample, measurements, ranking)
    if not scored:
        typer.echo(f"To rank encoders on unseen tasks, try: {_NEXT_COMMAND}", err=True)


def _shows_scene(name: str) -> bool:
    """Only representations of the scene ask for a preview."""
    return find_representation(name).preview is not None


def _rank(
    subject: str, names: Sequence[str], train: list[Task], test: list[Task], seed: int
) -> Ranking:
    """Score each representation, and print the table."""
    show("Tasks", subject)
    if len(test) == 1:
        for note in test[0].notes:
            show("Note", note)
    if any(map(_shows_scene, names)):
        SceneObservation(gym.make("DragonflyTrack-v0", task=train + test)).prepare()
    scores = []
    for count, name in enumerate(names, 1):
        typer.echo(f"Scoring {printable(name)} ({count} of {len(names)})", err=True)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            scores.append((name, score(name, train, test, seed=seed)))
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            show("Warning", f"{name}: {message}")
    ranking = Ranking(printable(subject), scores)
    _print_table(ranking.meanings, ranking.rows())
    typer.echo(f"{ranking.legend}\n")
    return ranking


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
    _print_table(
        [column.title.replace(" ", "\n") for column in columns],
        [(row.name, [c.show(row.values[c.key]) for c in columns]) for row in measurements],
    )
    return printable(subject), measurements


def _print_table(titles: Iterable[str], rows: Iterable[tuple[str, Sequence[str]]]) -> None:
    table = Table("representation", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(title, justify="right")
    for name, cells in rows:
        table.add_row(Text(printable(name)), *map(Text, cells))
    # Wider than any table: a long line may wrap in the terminal, but no number is cut short.
    Console(width=1000).print(table)


def _write(
    out: Path,
    subject: str,
    sample: Sample | None,
    measurements: Sequence[Measurement],
    ranking: Ranking | None,
) -> None:
    from agents.probe.page import write_page

    rows = ranking.csv_rows() if ranking else {}
    for row in measurements:
        rows.setdefault(row.name, {}).update(row.values)
    keys = [column.key for column in columns_for(sample)] if sample else ["features"]
    codes = {_code_file(row.name): row.code for row in measurements}
    saved = {file: code for file, code in codes.items() if file and code is not None}
    with replace_together(out) as staged:
        write_csv(
            staged / "probe.csv",
            ["representation", *(CSV_COLUMNS if ranking else ()), *keys],
            [{"representation": name, **figures} for name, figures in rows.items()],
        )
        for file, code in saved.items():
            code.save(staged / file)
        # Matplotlib's warning of a missing glyph would print a name's control characters.
        shown = [replace(row, name=printable(row.name)) for row in measurements]
        write_page(staged / "probe.html", subject, sample, shown, ranking)
    for file in saved:
        show("Code", str(out / file))
    show("Page", str(out / "probe.html"))


def _code_file(name: str) -> str | None:
    """The name under which `--out` saves this representation's code, if it does."""
    plain = name.lower().replace("_", "-")
    return f"{plain}.npz" if plain in CODES else None
