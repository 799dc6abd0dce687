"""`dragonfly-track inspect`: what was read from a video and its track, or from a folder of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from agents import Greedy, evaluate
from agents.cli.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.cli.terminal import show
from agents.outputs import protect_inputs
from dragonfly_env import InputError
from dragonfly_env.footage.loading import check_options
from dragonfly_env.utils.files import check_replaceable, user_path

_OUT = typer.Option(metavar="PATH", help="The contact sheet's folder, or its .jpg or .png file.")
_FOLDER = typer.Argument(metavar="[FOLDER]", help="A folder of clips with their tracks.")
_STAGES = typer.Option(metavar="N", help="For a folder: the most frames in a task. Default: 30.")
_TRACKS = typer.Option(metavar="DIR", help="For a folder: the tracks, if they are kept apart.")
# Past this many values in a task's table, solving it would take longer than loading it.
_MOST_VALUES = 5_000_000


@with_task_options
def inspect(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    out: Annotated[Path, _OUT] = Path(),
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
    from dragonfly_env.footage.pairing import LabeledClip, choose_stride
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
    if (auto := choose_stride(clip.points, task.region_size)) != stride:
        show("", f"--frame-stride auto would pick {auto}.")
    if (clip.points <= (width / 2, height / 2)).all():
        advice = "If it was made on a smaller copy of the video, give --scale."
        show("Extent", f"The track never leaves the top left quarter. {advice}")
    try:
        env = gym.make("DragonflyTrack-v0", task=task)
        result = evaluate(Greedy(env), env)
        costs = f"costs {result.cost:.0f} px² against the optimal {result.optimal_cost:.0f}"
        show("Greedy", f"{costs}: planning saves {result.regret / max(result.cost, 1):.1%}")
    except (InputError, MemoryError) as error:
        show("Greedy", f"can't be compared with the optimum: {error}")
    for note in task.notes:
        show("Note", note)
    save_task_sheet(task, clip.source, clip.options.downscale, sheet)
    return sheet


def _inspect_folder(folder: Path, tracks: Any, stages: int, out: Path, given: TaskOptions) -> Path:
    from agents.cli.pictures import save_clips_sheet
    from dragonfly_env.footage.dataset import Dataset, find_clips
    from dragonfly_env.footage.episodes import measure

    found = find_clips(folder, tracks)
    inputs = [path for own in found for path in (own.video, *own.tracks) if path]
    sheet = _sheet_path(out, user_path("folder", folder), inputs)
    options = check_options(**{"frame_stride": "auto"} | given)
    dataset, solved = Dataset(folder, options, stages, tracks), []
    for index, (clip, tasks) in enumerate(dataset.clips):
        small = [task for task in tasks if len(task.targets) * len(task.lattice) <= _MOST_VALUES]
        measured = [measure(task.targets, task.region_size, *clip.size) for task in small]
        own = [difficulty for difficulty in measured if difficulty.optimal]
        solved += own
        first, second = tasks[0].frame_numbers[:2]
        parts = [f"{_count(len(tasks), 'task')} of {_span([len(t.targets) for t in tasks])} stages"]
        parts += [f"stride {second - first}", f"region {tasks[0].region_size} px"]
        if own:
            ratios = _span([each.greedy / each.optimal for each in own], ".2f")
            parts.append(f"greedy costs {ratios} times the optimum")
        if (count := len(clip.reading.objects)) > 1:
            parts.append(f"follows {clip.reading.selected!r} of {count} objects")
        show("" if index else "Clips", f"{clip.name}: {', '.join(parts)}")
    show("Folder", str(dataset.folder))
    show("Format", "; ".join(dict.fromkeys(clip.reading.format for clip, _ in dataset.clips)))
    clips = _count(len({clip.source.path for clip, _ in dataset.clips}), "clip")
    total = sum(len(task.targets) for task in dataset.tasks)
    show("Tasks", f"{_count(len(dataset.tasks), 'task')} from {clips}, with {total:,} stages")
    if solved:
        median = np.median([own.greedy / own.optimal for own in solved])
        hard = f"{sum(own.planning_matters for own in solved)} of {_count(len(solved), 'task')}"
        show("Greedy", f"costs a median of {median:.2f} times the optimum, and over 1.2 on {hard}")
        followed = sum(own.can_be_followed for own in solved)
        show("Lookahead", f"stays near the target, within 1.1 times the optimum, on {followed}")
    for line in dataset.summary().splitlines():
        show("", line)
    save_clips_sheet([tasks[0] for _, tasks in dataset.clips], sheet)
    return sheet


def _sheet_path(out: Path, subject: Path, inputs: list[Path]) -> Path:
    """The file that `--out` means. It is refused before any work if it would harm an input."""
    from dragonfly_env.video.images import IMAGE_FOLDERS

    sheet = user_path("--out", out)
    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        sheet /= f"{subject.resolve().stem}-contact-sheet.jpg"
    # A sequence's frames may be in a folder below it, which an image beside that folder would hide.
    sequences = [path.parent for path in inputs if path.name.lower() in IMAGE_FOLDERS]
    frames = [path / name for path in inputs for name in IMAGE_FOLDERS]
    protect_inputs([sheet], [*inputs, *sequences, *frames])
    check_replaceable(sheet)
    return sheet


def _span(values: Sequence[float], spec: str = "") -> str:
    return " to ".join(dict.fromkeys(format(value, spec) for value in (min(values), max(values))))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
