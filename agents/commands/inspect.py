"""`dragonfly-track inspect`: what was read from a video and its track."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from agents.commands.options import TaskOptions, Track, Video, make_folder, with_task_options
from agents.commands.terminal import show
from dragonfly_env import InputError, Task

if TYPE_CHECKING:
    from dragonfly_env.footage.pairing import Pairing

Facts = Iterator[tuple[str, str]]


@with_task_options
def inspect(
    video: Video,
    track: Track,
    out: Annotated[
        Path,
        typer.Option(metavar="PATH", help="The contact sheet's folder, or its .jpg or .png file."),
    ] = Path(),
    *,
    task_options: TaskOptions,
) -> None:
    """Show what is read from a video and its track, and save a contact sheet.

    Example: dragonfly-track inspect --video clip.mp4 --track boxes.txt --frame-stride auto
    """
    import cv2

    from agents.commands.contact_sheet import contact_sheet
    from dragonfly_env.footage.pairing import pair

    pairing = pair(video, track, **task_options)
    for facts in (_files(pairing), _motion(pairing), _difficulty(pairing.task)):
        for label, text in facts:
            show(label, text)
    for note in pairing.task.notes:
        show("Note", note)

    if out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        out /= f"{pairing.clip.source.path.resolve().stem}-contact-sheet.jpg"
    make_folder(out.parent)
    sheet = cv2.cvtColor(contact_sheet(pairing), cv2.COLOR_RGB2BGR)
    out.write_bytes(cv2.imencode(out.suffix, sheet)[1].tobytes())
    show("Saved", f"{out}: check that each close-up has the target at its center.")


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
