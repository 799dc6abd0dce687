"""`dragonfly-track inspect`: what was read from a video and its track, or from a folder of them."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from agents.cli.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.cli.terminal import show
from agents.outputs import protect_inputs
from dragonfly_env import InputError, Task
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
