"""`dragonfly-track probe`: rank encoders, or measure the statistics of representations."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.bench.tables import render
from agents.cli.flags import files_named_by, folder_tasks, parse_names, parse_numbers, refuse
from agents.cli.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.outputs import printable, protect_inputs, replace_together, show, write_csv
from agents.probe import Sample, measure, rank_encoders, split_by_clip
from agents.probe.encoders import FRAME_CODES
from agents.probe.measuring import measurable, pictures_as_tasks
from agents.probe.ranking import SIZE, can_be_won, in_turns, shuffled_clips
from agents.representations import FITTED_CODES, FIXED_CODES
from dragonfly_env import InputError, Task, load_suite, load_task
from dragonfly_env.utils.errors import one_of
from dragonfly_env.utils.files import user_path

_DEFAULT_NAMES = "pixels, centered, whitened, sparse, overcomplete, noise"
_SAVED = [*FITTED_CODES, *FIXED_CODES]
_NAMES = f"Also {', '.join(['state', *_SAVED])}, FILE.npz or module:encoder."
_ENCODERS = f"A hub's id, a model's folder, module:name, {', '.join(FRAME_CODES)}."
_SPLITS = "Of visual-v2. Default: wild-validation, and real-test with --data."
# The flags that each of these flags allows, and those that it rules out.
_ALLOWS = {
    "clips": ["tracks"],
    "video": ["track"],
    "encoders": ["splits", "data", "train_size", "test_size", "labeled_frames", "size", "bfloat16"],
}
_RULES_OUT = {
    "clips": ["video", "tasks", "splits", "data"],
    "video": ["tasks"],
    "encoders": ["video", "tasks", "representations", "regions"],
}
_Folder = Path | None


def _option(metavar: str | None, description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, **settings)


_flag = partial(_option, rich_help_panel="Encoders")


@with_task_options
def probe(
    context: typer.Context,
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    tasks: Annotated[str, _option("LIST", "Built-in tasks, as 0,1,2 or 0-9.")] = "0",
    representations: Annotated[str, _option("A,B", _NAMES)] = _DEFAULT_NAMES,
    regions: Annotated[int, _option("N", "How many regions to sample.")] = 500,
    seed: Annotated[int, _option("N", "Seeds the samples and any learning.")] = 0,
    out: Annotated[_Folder, _option("DIR", "Write probe.html, probe.csv and codes here.")] = None,
    clips: Annotated[_Folder, _option("DIR", "A folder of clips with tracks.")] = None,
    tracks: Annotated[_Folder, _option("DIR", "The tracks of --clips, if kept apart.")] = None,
    encoders: Annotated[str | None, _flag("A,B", _ENCODERS)] = None,
    splits: Annotated[str | None, _flag("A,B", _SPLITS)] = None,
    data: Annotated[_Folder, _flag("DIR", "The folder of the suite's real clips.")] = None,
    train_size: Annotated[int, _flag("N", "The most tasks to fit on.", min=1)] = 40,
    test_size: Annotated[int, _flag("N", "The most tasks to score on.", min=1)] = 15,
    labeled_frames: Annotated[str, _flag("LIST", "The numbers of frames to fit on.")] = "1,4,16,64",
    size: Annotated[int, _flag("PIXELS", "The frames' longer side.")] = SIZE,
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
    sources: dict[str, Any] = {name: context.get_parameter_source(name) for name in context.params}
    given = {name: True for name, source in sources.items() if source.name != "DEFAULT"}
    for flag in _ALLOWS:
        if flag in given:
            refuse(f"can't be given with --{flag}", **{n: given.get(n) for n in _RULES_OUT[flag]})
        else:
            refuse(f"can only be given with --{flag}", **{n: given.get(n) for n in _ALLOWS[flag]})
    if clips is None and track is None:
        usable = ("region_size", "downscale") if video else ()
        unused = {name: value for name, value in task_options.items() if name not in usable}
        refuse(f"needs a {'--track' if video else '--video'}", **unused)
    out = out and user_path("--out", out)
    own = [named.task for named in folder_tasks(clips, tracks, task_options)]

    if encoders is not None:
        names = parse_names("--encoders", encoders)
        counts = parse_numbers("--labeled-frames", labeled_frames)
        if clips is None:
            pools = _suite_splits(splits, data)
        else:
            pools = {"clips": (f"two thirds of {clips}", *split_by_clip(own, seed=seed))}
        options: Any = {"labeled_frames": counts, "size": size, "bfloat16": bfloat16, "seed": seed}
        with _staged(out, ["curve.csv"], files_named_by(names)) as folder:
            _rank(partial(rank_encoders, names, **options), pools, train_size, test_size, folder)
        return

    names = parse_names("--representations", representations)
    if clips is not None:
        chosen, source = own[:1], f"{own[0].clip} in {clips}"
    elif video is None:
        chosen = [Task.builtin(number) for number in parse_numbers("--tasks", tasks)]
        source = f"built-in task{'s' * (len(chosen) > 1)} {tasks}"
    elif track is None:
        chosen = pictures_as_tasks(user_path("--video", video), **task_options, seed=seed)
        source = str(video)
    else:
        chosen, source = [load_task(video, track, **task_options)], str(video)
    sample = Sample(chosen, regions=regions, seed=seed, has_track=not video or bool(track))
    for name in names:
        measurable(sample, name)
    saved = {name: f"{n}.npz" for name in names if (n := name.lower().replace("_", "-")) in _SAVED}
    with _staged(out, list(saved.values()), [video, track, *files_named_by(names)]) as folder:
        _measure(names, sample, source, saved, folder)


@contextmanager
def _staged(out: Path | None, more: list[str], inputs: list[Any]) -> Iterator[Path | None]:
    """A folder whose page, table and `more` files replace those in `out`, if that was given."""
    if out is None:
        yield None
        return
    files = [out / name for name in ("probe.html", "probe.csv", *more)]
    protect_inputs(files, inputs)
    with replace_together(out) as folder:
        yield folder
    show("Wrote", ", ".join(map(str, files)))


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


def _rank(rank: Any, pools: Any, train_size: int, test_size: int, folder: Path | None) -> None:
    from agents.probe import page

    shown, subjects, rows = {}, {}, []
    for split, (source, train, test) in pools.items():
        train, test = train[:train_size], list(islice(filter(can_be_won, test), test_size))
        subjects[split] = printable(
            f"Fitted on {len(train)} of the tasks in {source}, and scored on {len(test)} in "
            f"{split.replace('clips', 'the other clips')}."
        )
        show("Tasks", subjects[split])
        scores = rank(train, test)
        for name, each in scores.items():
            facts = page.sizes_of(each, "x") | {"layer": each.layer}
            for count, figures in each.curve.iterrows():
                row = {"encoder": name, "split": split, **figures, "labeled_frames": count}
                rows.append(row | facts | {"true_cell_score": each.true_cell})
        shown[split] = {printable(name): each for name, each in scores.items()}
        show("Labels", f"{count} frames. A column score@N is for N of them.")
        typer.echo(render(page.table_of_scores(shown[split])))
    typer.echo(page.LEGEND)
    if folder is not None:
        write_csv(folder / "curve.csv", list(rows[0]), rows)
        most = {(row["encoder"], row["split"]): row for row in rows}
        write_csv(folder / "probe.csv", list(rows[0]), most.values())
        page.write_page(folder / "probe.html", "encoders.html", splits=shown, subjects=subjects)


def _measure(names: list[str], sample: Sample, source: str, saved: Any, folder: _Folder) -> None:
    from agents.probe import page

    side, count = sample.tasks[0].region_size, len({place[:2] for place in sample.places})
    frames = f"{count} frame{'s' * (count > 1)} of {printable(source)}"
    subject = f"{len(sample.places)} regions of {side}×{side} from {frames}"
    show("Sample", subject)
    for note in dict.fromkeys(note for task in sample.tasks for note in task.notes):
        show("Note", note)
    found = {}
    for name in names:
        typer.echo(f"Measuring {printable(name)}", err=True)
        found[name] = measure(sample, name)
    shown = {printable(name): each for name, each in found.items()}
    typer.echo(render(page.table_of_measures(shown)))
    if folder is not None:
        rows = [{"representation": name, **each.values} for name, each in found.items()]
        write_csv(folder / "probe.csv", list(rows[0]), rows)
        for name, file in saved.items():
            if code := found[name].code:
                code.save(folder / file)
        page.write_page(folder / "probe.html", "representations.html", subject=subject, found=shown)
