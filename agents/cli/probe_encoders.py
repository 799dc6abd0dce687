"""`probe --encoders`: checks the models, scores them on each split, and writes the results."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import typer

from agents.cli.lists import files_named_by, parse_names, parse_numbers
from agents.cli.probe_console import print_table, showing_warnings
from agents.cli.terminal import printable, show
from agents.outputs import lock_folder, protect_inputs, replace_together
from agents.probe.encoders.encoder import Encoder
from agents.probe.encoders.ranking import LABELED_FRAMES, SIZE, Trial, best_first, find_models
from agents.probe.encoders.report import FILES, LEGEND, MEANINGS, Standings, write_tables
from dragonfly_env import Task
from dragonfly_env.utils.files import user_path


def rank_and_report(
    encoders: str,
    splits: Mapping[str, tuple[str, list[Task], list[Task]]],
    out: Path | None,
    labeled_frames: str | None,
    size: int | None,
    bfloat16: bool,
    seed: int,
) -> None:
    """Each split comes with a sentence about it, its training tasks and its test tasks."""
    names = parse_names("--encoders", encoders)
    counts = (
        LABELED_FRAMES
        if labeled_frames is None
        else parse_numbers("--labeled-frames", labeled_frames)
    )
    if out is not None:
        out = user_path("--out", out)
        protect_inputs([out / file for file in FILES], files_named_by(names))
    trials = {
        split: Trial(
            train, test, labeled_frames=counts, size=SIZE if size is None else size, seed=seed
        )
        for split, (_, train, test) in splits.items()
    }
    with nullcontext() if out is None else lock_folder(out):
        typer.echo("Loading and checking the encoders", err=True)
        with showing_warnings():
            models = find_models(names)
            checked = {split: trials[split].check(models, bfloat16=bfloat16) for split in splits}
        standings = [_score(s, splits[s][0], trials[s], checked[s]) for s in splits]
        typer.echo(LEGEND)
        if out is not None:
            _write(out, standings)


def _score(split: str, subject: str, trial: Trial, encoders: Sequence[Encoder]) -> Standings:
    show("Tasks", subject)
    scores = []
    for encoder in trial.with_twins(encoders):
        typer.echo(f"Scoring {printable(encoder.name)} on {split}", err=True)
        with showing_warnings(f"{encoder.name}: "):
            scores.append(trial.score(encoder))
    standings = Standings(split, printable(subject), trial, list(best_first(scores).values()))
    *fewer, most = scores[0].labeled_frames
    show("Labels", f"{most} frames" + ". A column score@N is for N of them." * bool(fewer))
    print_table(
        "encoder",
        [*MEANINGS, *(f"score@{count}" for count in fewer)],
        [
            (name, [*cells, *(f"{each.curve[count][0].value:.2f}" for count in fewer)])
            for each, (name, cells) in zip(standings.scores, standings.cells(), strict=True)
        ],
    )
    return standings


def _write(out: Path, standings: Sequence[Standings]) -> None:
    from agents.probe.page import _write_encoders_page

    # Matplotlib's warning of a missing glyph would print a name's control characters.
    shown = [
        replace(split, scores=[replace(each, name=printable(each.name)) for each in split.scores])
        for split in standings
    ]
    with replace_together(out) as staged:
        write_tables(staged, standings)
        _write_encoders_page(staged / "probe.html", shown)
    show("Page", str(out / "probe.html"))
