"""`dragonfly-track probe`: rank encoders, or measure the statistics of representations."""

from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.bench.tables import render
from agents.cli.flags import files_named_by, folder_tasks, parse_names, parse_numbers, refuse
from agents.cli.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.cli.terminal import printable, show
from agents.outputs import lock_folder, protect_inputs, replace_together
from agents.probe import Sample, measure, split_by_clip
from agents.probe.encoders import FRAME_CODES
from agents.probe.measuring import check_name, pictures_as_tasks
from agents.probe.ranking import SIZE, Trial, find_models
from agents.probe.tasks import can_be_won, in_turns, shuffled_clips
from agents.representations import FITTED_CODES, FIXED_CODES
from agents.spreadsheet import write_csv
from dragonfly_env import InputError, Task, load_suite, load_task
from dragonfly_env.utils.errors import one_of, whole_number
from dragonfly_env.utils.files import user_path

_DEFAULT_NAMES = "pixels,centered,whitened,sparse,overcomplete,noise"
_SAVED = [*FITTED_CODES, *FIXED_CODES]
_NAMES = f"{', '.join(['state', *_SAVED])}, FILE.npz, module:encoder, or the default"
_Text = str | None
_Number = int | None
_Folder = Path | None


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


def _flag(metavar: str | None, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, rich_help_panel="Encoders")


@with_task_options
def probe(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    tasks: Annotated[_Text, _option("LIST", "Built-in tasks, as 0,1,2 or 0-9. Default: 0.")] = None,
    representations: Annotated[_Text, _option("A,B", f"{_NAMES}: {_DEFAULT_NAMES}.")] = None,
    regions: Annotated[_Number, _option("N", "How many regions to sample. Default: 500.")] = None,
    seed: Annotated[int, _option("N", "Seeds the samples and any learning.")] = 0,
    out: Annotated[_Folder, _option("DIR", "Write probe.html, probe.csv and codes here.")] = None,
    clips: Annotated[_Folder, _option("DIR", "A folder of clips with tracks.")] = None,
    tracks: Annotated[_Folder, _option("DIR", "The tracks of --clips, if kept apart.")] = None,
    encoders: Annotated[
        _Text, _flag("A,B", f"A hub's id, a model's folder, module:name, {', '.join(FRAME_CODES)}.")
    ] = None,
    splits: Annotated[
        _Text, _flag("A,B", "Of visual-v2. Default: wild-validation, and real-test with --data.")
    ] = None,
    data: Annotated[_Folder, _flag("DIR", "The folder of the suite's real clips.")] = None,
    train_size: Annotated[_Number, _flag("N", "The most tasks to fit on. Default: 40.")] = None,
    test_size: Annotated[_Number, _flag("N", "The most tasks to score on. Default: 15.")] = None,
    labeled_frames: Annotated[_Text, _flag("LIST", "Frames to fit on. Default: 1,4,16,64.")] = None,
    size: Annotated[_Number, _flag("PIXELS", f"The frames' longer side. Default: {SIZE}.")] = None,
    bfloat16: Annotated[bool, _flag(None, "Run networks in half precision.", "--bfloat16")] = False,
    *,
    task_options: TaskOptions,
) -> None:
    """Rank image encoders, or measure representations.

    With --encoders, a linear readout of each frozen encoder is fitted on a few labeled frames, and
    a fixed planner plays the game on where it puts the target. Pixels, and each network with random
    weights, are scored too. With --clips, a third of the clips are held out for that.

    With --representations, a code of the tracker's region, such as sparse, gets statistics of its
    features, on built-in tasks, a video or a folder of photographs.

    Example: dragonfly-track probe --encoders facebook/dinov2-small,my_model:encoder --out probe
    """
    if clips is None:
        refuse("can only be given with --clips", tracks=tracks)
    else:
        refuse("can't be given with --clips", video=video, tasks=tasks, splits=splits, data=data)
    if video is not None:
        refuse("can't be given with --video", tasks=tasks)
    if clips is None and (video is None or track is None):
        usable = ("region_size", "downscale") if video else ()
        unused = {name: value for name, value in task_options.items() if name not in usable}
        refuse(f"needs a {'--track' if video else '--video'}", track=track, **unused)
    out = out and user_path("--out", out)
    own = [named.task for named in folder_tasks(clips, tracks, task_options)]

    if encoders is not None:
        reason = "can't be given with --encoders, which takes --splits or a folder of --clips"
        refuse(reason, video=video, tasks=tasks, representations=representations, regions=regions)
        most_train = whole_number("--train-size", 40 if train_size is None else train_size, 1)
        most_test = whole_number("--test-size", 15 if test_size is None else test_size, 1)
        given = "1,4,16,64" if labeled_frames is None else labeled_frames
        counts = parse_numbers("--labeled-frames", given)
        if clips is None:
            pools = _suite_splits(splits, data)
        else:
            pools = {"clips": (f"two thirds of {clips}", *split_by_clip(own, seed=seed))}
        trials, subjects = {}, {}
        for split, (source, train, test) in pools.items():
            train, test = train[:most_train], list(islice(filter(can_be_won, test), most_test))
            trials[split] = Trial(train, test, counts, SIZE if size is None else size, seed)
            subjects[split] = printable(
                f"Fitted on {len(train)} of the tasks in {source}, and scored on {len(test)} in "
                f"{'the other clips' if clips else split}."
            )
        _rank(parse_names("--encoders", encoders), trials, subjects, bfloat16, out)
        return

    reason = "can only be given with --encoders"
    refuse(reason, splits=splits, data=data, train_size=train_size, test_size=test_size)
    refuse(reason, labeled_frames=labeled_frames, size=size, bfloat16=bfloat16 or None)
    given = _DEFAULT_NAMES if representations is None else representations
    names = parse_names("--representations", given)
    saved = {name: f"{n}.npz" for name in names if (n := name.lower().replace("_", "-")) in _SAVED}
    if out is not None:
        files = [out / file for file in ("probe.csv", "probe.html", *saved.values())]
        protect_inputs(files, [video, track, *files_named_by(names)])
    options: dict[str, Any] = {"regions": 500 if regions is None else regions, "seed": seed}
    if clips is not None:
        sample = Sample(own[:1], **options)
        source = f"{sample.tasks[0].clip} in {clips}"
    elif video is None:
        numbers = parse_numbers("--tasks", "0" if tasks is None else tasks)
        sample = Sample([Task.builtin(number) for number in numbers], **options)
        source = f"built-in task{'s' * (len(numbers) > 1)} {tasks or 0}"
    elif track is None:
        pictures = pictures_as_tasks(user_path("--video", video), **task_options, seed=seed)
        sample, source = Sample(pictures, **options, has_track=False), str(video)
    else:
        sample, source = Sample([load_task(video, track, **task_options)], **options), str(video)
    _measure(names, sample, source, saved, out)


def _suite_splits(names: str | None, data: Path | None) -> dict[str, Any]:
    """For each split, the name and the tasks of its training split, and its own tasks."""
    suite, pools = load_suite(data=data), {}
    scored = [name for name, split in suite.splits.items() if split.role != "train"]
    for name in parse_names("--splits", names or "wild-validation" + ",real-test" * bool(data)):
        split = suite.splits[one_of("--splits", name, scored)]
        if name not in suite:
            raise InputError(f"{name} needs --data, the folder of the real clips")
        both = suite[fitted_on := f"{split.look}-train"], suite[name]
        pools[name] = fitted_on, *(in_turns(shuffled_clips(t)) if split.clips else t for t in both)
    return pools


def _rank(
    names: list[str], trials: dict[str, Trial], subjects: Any, bfloat16: bool, out: Path | None
) -> None:
    from agents.probe import page

    if out is not None:
        files = [out / file for file in ("probe.csv", "curve.csv", "probe.html")]
        protect_inputs(files, files_named_by(names))
    with nullcontext() if out is None else lock_folder(out):
        typer.echo("Loading and checking the encoders", err=True)
        models = find_models(names)
        checked = {split: trial.check(models, bfloat16) for split, trial in trials.items()}
        shown, rows = {}, []
        for split, trial in trials.items():
            show("Tasks", subjects[split])
            scores = trial.rank(checked[split], lambda line: typer.echo(printable(line), err=True))
            for name, each in scores.items():
                facts = page.sizes_of(each, "x") | {"layer": each.layer}
                for count, figures in each.curve.iterrows():
                    row = {"encoder": name, "split": split, **figures, "labeled_frames": count}
                    rows.append(row | facts | {"true_cell_score": each.true_cell})
            shown[split] = {printable(name): each for name, each in scores.items()}
            show("Labels", f"{count} frames. A column score@N is for N of them.")
            typer.echo(render(page.table_of_scores(shown[split])))
        typer.echo(page.LEGEND)
        if out is not None:
            with replace_together(out) as staged:
                write_csv(staged / "curve.csv", list(rows[0]), rows)
                most = {(row["encoder"], row["split"]): row for row in rows}
                write_csv(staged / "probe.csv", list(rows[0]), most.values())
                parts = {"splits": shown, "trials": trials, "subjects": subjects}
                page.write_page(staged / "probe.html", "encoders.html", **parts)
            show("Page", str(out / "probe.html"))


def _measure(
    names: list[str], sample: Sample, source: str, saved: dict[str, str], out: Path | None
) -> None:
    from agents.probe import page

    for name in names:
        check_name(sample, name)
    side, count = sample.tasks[0].region_size, len(sample.pictures)
    frames = f"{count} frame{'s' * (count > 1)} of {printable(source)}"
    subject = f"{len(sample.places)} regions of {side}×{side} from {frames}"
    with nullcontext() if out is None else lock_folder(out):
        show("Sample", subject)
        for note in dict.fromkeys(note for task in sample.tasks for note in task.notes):
            show("Note", note)
        found = {}
        for name in names:
            typer.echo(f"Measuring {printable(name)}", err=True)
            found[name] = measure(sample, name)
        shown = {printable(name): each for name, each in found.items()}
        typer.echo(render(page.table_of_measures(shown)))
        if out is not None:
            rows = [{"representation": name, **each.values} for name, each in found.items()]
            with replace_together(out) as staged:
                write_csv(staged / "probe.csv", list(rows[0]), rows)
                for name, file in saved.items():
                    if code := found[name].code:
                        code.save(staged / file)
                parts = {"subject": subject, "sample": sample, "measurements": shown}
                page.write_page(staged / "probe.html", "representations.html", **parts)
            for file in saved.values():
                show("Code", str(out / file))
            show("Page", str(out / "probe.html"))
