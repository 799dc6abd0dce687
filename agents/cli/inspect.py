"""`dragonfly-track inspect`: what was read from a video and its track, or from a folder of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from agents.cli.options import (
    OptionalTrack,
    OptionalVideo,
    TaskOptions,
    make_folder,
    with_task_options,
)
from agents.cli.terminal import show
from agents.outputs import protect_inputs
from dragonfly_env import InputError, Task
from dragonfly_env.utils.files import WriteError, check_replaceable, user_path, write_bytes

if TYPE_CHECKING:
    from dragonfly_env.footage.pairing import Pairing

Facts = Iterator[tuple[str, str]]


@with_task_options
def inspect(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    out: Annotated[
        Path,
        typer.Option(metavar="PATH", help="The contact sheet's folder, or its .jpg or .png file."),
    ] = Path(),
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FOLDER]",
            help="A folder of clips with tracks, in place of --video and --track.",
            show_default=False,
        ),
    ] = None,
    stages: Annotated[
        int | None,
        typer.Option(metavar="N", help="For a folder: the most frames in a task. Default: 30."),
    ] = None,
    *,
    tracks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a folder: the tracks, if they are kept apart."),
    ] = None,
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
        options = task_options | ({} if stages is None else {"stages": stages})
        _inspect_folder(given, tracks, out, options)
    elif stages is not None:
        raise InputError("--stages is for a folder of clips. For one video, give --stop-frame.")
    elif tracks is not None:
        raise InputError("--tracks is for a folder of clips. For one video, give only --track.")
    else:
        _inspect_clip(given, track, out, task_options)


def _inspect_clip(video: Path, track: Path, out: Path, options: TaskOptions) -> None:
    from agents.cli.contact_sheet import contact_sheet
    from dragonfly_env.footage.pairing import pair

    video = user_path("--video", video)
    sheet = _sheet_path(out, video, [video, track])
    pairing = pair(video, track, **options)
    for facts in (_files(pairing), _motion(pairing), _difficulty(pairing.task)):
        for label, text in facts:
            show(label, text)
    for note in pairing.task.notes:
        show("Warning" if note in pairing.warnings else "Note", note)
    _save(contact_sheet(pairing), sheet)


def _inspect_folder(folder: Path, tracks: Path | None, out: Path, options: TaskOptions) -> None:
    from agents.cli.contact_sheet import _dataset_sheet
    from agents.cli.dataset_facts import dataset_facts
    from dragonfly_env.footage.datasets.dataset import dataset_folder, read_dataset, tracks_folder
    from dragonfly_env.footage.datasets.finding import find_clips

    folder = dataset_folder(folder)
    clips = find_clips(folder, tracks_folder(tracks))
    inputs = [path for clip in clips for path in (clip.video, *clip.tracks) if path]
    sheet = _sheet_path(out, folder, inputs)
    dataset = read_dataset(folder, tracks=tracks, **options)
    for label, text in dataset_facts(dataset):
        show(label, text)
    _save(_dataset_sheet(dataset), sheet)


def _sheet_path(out: Path, subject: Path, inputs: list[Path]) -> Path:
    """The file that `--out` means. It is refused before any work if it would harm an input."""
    from dragonfly_env.footage.datasets.finding import IMAGE_FOLDERS

    sheet = user_path("--out", out)
    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        sheet /= f"{subject.resolve().stem}-contact-sheet.jpg"
    # A sequence's frames may be in a folder below it, which an image beside that folder would hide.
    sequences = [path.parent for path in inputs if path.name.lower() in IMAGE_FOLDERS]
    frames = [path / name for path in inputs for name in IMAGE_FOLDERS]
    protect_inputs([sheet], [*inputs, *sequences, *frames])
    check_replaceable(sheet)
    return sheet


def _save(picture: np.ndarray, path: Path) -> None:
    import cv2

    is_encoded, content = cv2.imencode(path.suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    if not is_encoded:
        raise WriteError(path, "OpenCV can't encode the picture")
    make_folder(path.parent)
    write_bytes(path, content.tobytes())
    show("Saved", f"{path}: check that each close-up has the target at its center.")


def _files(pairing: "Pairing") -> Facts:
    from dragonfly_env.footage.timing import describe_gaps
    from dragonfly_env.footage.tracks.reading import listing

    source, reading, task = pairing.clip.source, pairing.reading, pairing.task
    rate = f"{source.fps:.4g} frames/s" if source.fps else "an unknown rate"
    yield (
        "Video",
        f"{source.path}: {source.count} frames of {source.width}×{source.height} at {rate}",
    )
    yield "Track", f"{reading.path}: {reading.track.is_labeled.sum()} positions"
    yield "Format", reading.format
    objects = f"{reading.selected!r}, of {len(reading.objects)}: {listing(reading.objects)}"
    yield "Object", objects if reading.selected else "one, with no name"
    (stages, height, width), numbers = task.footage.shape, task.frame_numbers
    yield (
        "Frames",
        f"{numbers[0]} to {numbers[-1]} with a stride of {numbers[1] - numbers[0]}: "
        f"{stages} stages of {width}×{height}",
    )
    yield (
        "Gaps",
        f"interpolated in frames {describe_gaps(pairing.gaps)}" if pairing.gaps else "none",
    )
    yield (
        "Region",
        f"{task.region_size} px, on a lattice of {task.lattice.columns}×{task.lattice.rows}, "
        f"starting at {task.start}",
    )


def _motion(pairing: "Pairing") -> Facts:
    from dragonfly_env.footage.choices import choose_stride, find_jumps, step_lengths

    task = pairing.task
    steps = step_lengths(task.targets) / task.region_size
    yield (
        "Speed",
        f"regions a step: median {np.median(steps):.2f}, 90th percentile "
        f"{np.percentile(steps, 90):.2f}, most {steps.max():.2f}. "
        f"{(steps <= 1).sum()} of {len(steps)} steps are at most one region.",
    )
    stride = choose_stride(pairing.points, task.region_size)
    if stride != task.frame_numbers[1] - task.frame_numbers[0]:
        yield "", f"--frame-stride auto would pick {stride}."
    lengths, jumps = step_lengths(pairing.points), find_jumps(pairing.points, task.region_size)
    named = ", ".join(f"{lengths[i]:.0f} px into frame {pairing.frames[i + 1]}" for i in jumps[:8])
    more = f" and {len(jumps) - 8} more" if len(jumps) > 8 else ""
    advice = "A cut, or a wrong label? --first-frame and --stop-frame can leave it out."
    yield "Jumps", f"{named}{more}. {advice}" if named else "none that look like a cut"
    _, height, width = task.footage.shape
    if (pairing.points <= (width / 2, height / 2)).all():
        yield (
            "Extent",
            "The track never leaves the top left quarter. If it was made on a smaller copy of "
            "the video, give --scale.",
        )


def _difficulty(task: Task) -> Facts:
    import gymnasium as gym

    from agents import Greedy, evaluate

    try:
        env = gym.make("DragonflyTrack-v0", task=task)
        result = evaluate(Greedy(env), env)
    except (InputError, MemoryError) as error:
        yield "Greedy", f"can't be compared with the optimum: {error}"
        return
    if result.regret:
        yield (
            "Greedy",
            f"costs {result.cost:.0f} px² against the optimal {result.optimal_cost:.0f}: planning "
            f"saves {result.regret / result.cost:.1%}",
        )
    else:
        yield "Greedy", f"is already optimal, at {result.cost:.0f} px²"
