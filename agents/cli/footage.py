"""`dragonfly-track inspect` and `plan`: what is read from footage, and the best path through it."""

from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from agents import Greedy, Result, evaluate
from agents.bench.registry import AGENTS, find_agent
from agents.cli.flags import files_named_by
from agents.cli.options import OptionalTrack, OptionalVideo, TaskOptions, Video, with_task_options
from agents.outputs import lock_folder, protect_inputs, replace_together, show, write_csv
from agents.policy import as_policy
from agents.representations import find_representation
from dragonfly_env import Action, InputError, Task
from dragonfly_env.footage.loading import check_options
from dragonfly_env.utils.errors import one_of
from dragonfly_env.utils.files import check_replaceable, user_path

_SHEET = typer.Option(metavar="PATH", help="The contact sheet's folder, or its .jpg or .png file.")
_FOLDER = typer.Argument(metavar="[FOLDER]", help="A folder of clips with their tracks.")
_STAGES = typer.Option(metavar="N", help="For a folder: the most frames in a task. Default: 30.")
_TRACKS = typer.Option(metavar="DIR", help="For a folder: the tracks, if they are kept apart.")
_PLANNERS = ", ".join(name for name, entry in AGENTS.items() if not entry.learns)
_AGENT = typer.Option(metavar="NAME", help=f"The planner: {_PLANNERS}, or module:Class.")
_OUT = typer.Option(metavar="DIR", help="The folder to write to.")
_DEPTH = typer.Option(min=1, help="How many future targets the lookahead agent knows.")
_FEATURES = typer.Option(help="The features that neuro-dp sees.")
_VIDEOS = typer.Option(metavar="both|path|region|none", help="Which of the videos to write.")
# Past this many values in a task's table, solving it would take longer than loading it.
_MOST_VALUES = 5_000_000


@with_task_options
def inspect(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    out: Annotated[Path, _SHEET] = Path(),
    folder: Annotated[Path | None, _FOLDER] = None,
    stages: Annotated[int | None, _STAGES] = None,
    tracks: Annotated[Path | None, _TRACKS] = None,
    *,
    task_options: TaskOptions,
) -> None:
    """Show what is read from a video and its track, or a folder of them, and save a contact sheet.

    A folder is read as load_tasks reads it: by default each clip gets its own stride and region.

    Example: dragonfly-track inspect --video clip.mp4 --track boxes.txt --frame-stride auto

    Example: dragonfly-track inspect my_clips/
    """
    given = folder or video
    if given is None or (folder and (video or track)):
        raise InputError("give either --video with --track, or one folder of clips")
    if track is None:
        sheet = _inspect_folder(given, tracks, 30 if stages is None else stages, out, task_options)
    elif stages is not None or tracks is not None:
        flag = "--stages" if tracks is None else "--tracks"
        raise InputError(f"{flag} is for a folder of clips, and not for one --video and --track")
    else:
        sheet = _inspect_clip(user_path("--video", given), track, out, task_options)
    show("Saved", f"{sheet}: check that each close-up has the target at its center.")


def _inspect_clip(video: Path, track: Path, out: Path, options: TaskOptions) -> Path:
    from agents.cli.pictures import save_task_sheet
    from dragonfly_env.footage.jumps import step_lengths
    from dragonfly_env.footage.pairing import LabeledClip
    from dragonfly_env.footage.tracks.cells import listing

    sheet = _sheet_path(out, video, [video, track])
    clip = LabeledClip(video, track, check_options(**options))
    source, reading, task = clip.source, clip.reading, clip.whole_task()
    rate = f"{source.fps:.4g} frames/s" if source.fps else "an unknown rate"
    frames = f"{source.count} frames of {source.width}×{source.height}"
    show("Video", f"{source.path}: {frames} at {rate}")
    show("Track", f"{reading.path}: {reading.track.is_labeled.sum()} positions")
    show("Format", reading.format)
    objects = f"{reading.selected!r}, of {len(reading.objects)}: {listing(reading.objects)}"
    show("Object", objects if reading.selected else "one, with no name")
    (width, height), numbers, lattice = clip.size, task.frame_numbers, task.lattice
    stride, stages = numbers[1] - numbers[0], f"{len(numbers)} stages of {width}×{height}"
    show("Frames", f"{numbers[0]} to {numbers[-1]} with a stride of {stride}: {stages}")
    gaps = clip.describe_gaps(numbers)
    show("Gaps", f"interpolated in frames {gaps}" if gaps else "none")
    grid = f"a lattice of {lattice.columns}×{lattice.rows}"
    show("Region", f"{task.region_size} px, on {grid}, starting at {task.start}")
    steps = step_lengths(task.targets) / task.region_size
    median, high, most = np.percentile(steps, [50, 90, 100])
    show("Speed", f"median {median:.2f} regions a step, 90th percentile {high:.2f}, top {most:.2f}")
    if (clip.points <= (width / 2, height / 2)).all():
        advice = "If it was made on a smaller copy of the video, give --scale."
        show("Extent", f"The track never leaves the top left quarter. {advice}")
    show("Greedy", _greedy_cost([task]))
    for note in task.notes:
        show("Note", note)
    save_task_sheet(task, clip.source, clip.options.downscale, sheet)
    return sheet


def _inspect_folder(folder: Path, tracks: Any, stages: int, out: Path, given: TaskOptions) -> Path:
    from agents.cli.pictures import save_clips_sheet
    from dragonfly_env.footage.dataset import Dataset, find_clips

    found = find_clips(folder, tracks)
    inputs = [path for own in found for path in (own.video, *own.tracks) if path]
    sheet = _sheet_path(out, user_path("folder", folder), inputs)
    options = check_options(**{"frame_stride": "auto"} | given)
    dataset = Dataset(folder, options, stages, tracks)
    for index, (clip, tasks) in enumerate(dataset.clips):
        first, second = tasks[0].frame_numbers[:2]
        parts = [f"tasks {len(tasks)}", f"stride {second - first}"]
        parts += [f"region {tasks[0].region_size} px", f"greedy {_greedy_cost(tasks)}"]
        if (count := len(clip.reading.objects)) > 1:
            parts.append(f"follows {clip.reading.selected!r} of {count} objects")
        show("" if index else "Clips", f"{clip.name}: {', '.join(parts)}")
    show("Format", "; ".join(dict.fromkeys(clip.reading.format for clip, _ in dataset.clips)))
    total = sum(len(task.targets) for task in dataset.tasks)
    show("Tasks", f"{len(dataset.tasks):,}, with {total:,} stages in all")
    for line in dataset.summary().splitlines():
        show("", line)
    save_clips_sheet([tasks[0] for _, tasks in dataset.clips], sheet)
    return sheet


def _sheet_path(out: Path, subject: Path, inputs: list[Path]) -> Path:
    """The file that `--out` means. It is refused before any work if it would harm an input."""
    from dragonfly_env.video.clip import IMAGE_FOLDERS

    sheet = user_path("--out", out)
    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        sheet /= f"{subject.resolve().stem}-contact-sheet.jpg"
    # A sequence's frames may be in a folder below it, which an image beside that folder would hide.
    sequences = [path.parent for path in inputs if path.name.lower() in IMAGE_FOLDERS]
    frames = [path / name for path in inputs for name in IMAGE_FOLDERS]
    protect_inputs([sheet], [*inputs, *sequences, *frames])
    check_replaceable(sheet)
    return sheet


def _greedy_cost(tasks: list[Task]) -> str:
    """How greedy play compares with the optimum, over all of these tasks."""
    from dragonfly_env.footage.episodes import measure

    if any(len(task.targets) * len(task.lattice) > _MOST_VALUES for task in tasks):
        return "isn't compared with the optimum on so large a task"
    found = [measure(own.targets, own.region_size, *own.footage.shape[:0:-1]) for own in tasks]
    greedy, optimal = sum(own.greedy for own in found), sum(own.optimal for own in found)
    return f"costs {greedy:.0f} px², and planning saves {(greedy - optimal) / (greedy or 1):.1%}"


@with_task_options
def plan(
    video: Video,
    track: OptionalTrack = None,
    *,
    out: Annotated[Path, _OUT],
    agent: Annotated[str, _AGENT] = "exact-dp",
    depth: Annotated[int, _DEPTH] = 3,
    representation: Annotated[str, _FEATURES] = "overcomplete",
    videos: Annotated[str, _VIDEOS] = "both",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")] = False,
    task_options: TaskOptions,
) -> None:
    """Find the optimal path of the env's tracker through a clip. Write path.csv and two videos.

    The tracker is a square that stays, or jumps its own width left, right, up or down.

    So the result is a solution of the RL task, and not a smooth crop to watch.

    Example: dragonfly-track plan --video clip.mp4 --track boxes.txt --out planned
    """
    from agents.cli.pictures import write_videos
    from dragonfly_env.footage.pairing import LabeledClip

    videos = one_of("--videos", videos.lower(), ("both", "path", "region", "none"))
    out = user_path("--out", out)
    files = [out / name for name in ("path.csv", "path.webm", "region.webm")]
    protect_inputs(files, [video, track, *files_named_by([representation])])
    name = agent if ":" in agent else agent.lower().replace("_", "-")
    # Only the path is wanted here, and the direct solver is the quick way to it.
    entry = find_agent("neuro-dp-direct" if name == "neuro-dp" else name)
    if entry.learns:
        raise InputError(
            f"{name} has to be trained, and plan takes only planners: {_PLANNERS}, or a subclass "
            "of agents.Planner. Use bench to train and score it."
        )
    features = find_representation(representation if entry.representations else "state")
    clip = LabeledClip(video, track, check_options(**task_options))
    task = clip.whole_task()
    for note in task.notes:
        show("Note", note)

    with lock_folder(out):
        for file in files:
            if file.exists() and not overwrite:
                raise InputError(f"{file} exists. Give another --out, or --overwrite.")
            check_replaceable(file)
        env = features(gym.make("DragonflyTrack-v0", task=task, preview=features.preview or 1))
        planner = entry.create(env, preview=depth)
        as_policy(planner, env).learn(0, lambda steps: None)
        result = evaluate(planner, env)
        show("Cost", f"{result.cost:.0f} px² by {name} over {len(task.targets)} stages.")
        greedy = f"greedy costs {result.greedy_cost:.0f}"
        show("", f"The optimum is {result.optimal_cost:.0f}, and {greedy}.")
        within = task.targets - (result.positions - task.region_size // 2)
        inside = ((within >= 0) & (within < task.region_size)).all(axis=1).mean()
        show("Square", f"{task.region_size} px. It holds the target in {inside:.0%} of the frames.")
        wanted = [file for file in files[1:] if videos in ("both", file.stem)]
        with replace_together(out) as staged:
            _write_table(staged / "path.csv", clip.source, task, result)
            if wanted:
                env = gym.make("DragonflyTrack-v0", task=task)
                paths = [result.positions, evaluate(Greedy(env), env).positions]
                write_videos(task, paths, [staged / file.name for file in wanted])
    for file in files:
        if file in (files[0], *wanted):
            show("Saved", str(file))
        elif file.exists():
            show("Note", f"{file} is from an earlier plan.")


def _write_table(file: Path, source: Any, task: Task, result: Result) -> None:
    numbers, actions = task.frame_numbers, result.actions.tolist()
    times: Any = [None] * len(numbers)
    if source.fps:
        times = (numbers / source.fps if source.times is None else source.times[numbers]).round(6)
    columns: dict[str, Any] = {
        "frame": numbers,
        "time": times,
        "x": result.positions[:, 0],
        "y": result.positions[:, 1],
        "target_x": task.targets[:, 0],
        "target_y": task.targets[:, 1],
        "action": [*actions, None],
        "move": [*(Action(action).name.lower() for action in actions), None],
        "cost": np.square(result.positions - task.targets).sum(axis=1),
    }
    zoom = np.divide((source.width, source.height), task.footage.shape[:0:-1])
    if (zoom != 1).any():
        columns["source_x"], columns["source_y"] = (result.positions * zoom).round(2).T
    rows = zip(*columns.values(), strict=True)
    write_csv(file, list(columns), (dict(zip(columns, row, strict=True)) for row in rows))
