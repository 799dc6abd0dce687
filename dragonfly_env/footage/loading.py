"""From a user's video and track file to a task, and from a folder of them to many."""

import inspect
import os
import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError, flag, one_of, real_number, whole_number


class GapWarning(UserWarning):
    """Some of a task's targets were interpolated. The message names the frames."""


class FootageWarning(UserWarning):
    """`load_tasks` left out some clips, or gave several one name. The message says why."""


def load_task(
    video: str | os.PathLike[str],
    track: str | os.PathLike[str] | None = None,
    *,
    region_size: int | None = None,
    frame_stride: int | str = 1,
    first_frame: int | None = None,
    stop_frame: int | None = None,
    select: str | int | None = None,
    format: str | None = None,
    y_axis: str | None = None,
    frame_offset: int | None = None,
    scale: float | tuple[float, float] | None = None,
    min_confidence: float | None = None,
    max_gap: int | None = None,
    downscale: float = 1.0,
    max_bytes: int = Footage.max_bytes,
    columns: Mapping[str, str | int | None] | str | None = None,
    origin: tuple[float, float] | None = None,
    missing: float | tuple[float, float] | str | None = None,
    allow_jumps: bool = False,
) -> Task:
    """Make a task from your own video and its track. `task.notes` lists what was chosen for you.

    Args:
        video: a video file, a folder of images, a TIFF stack or a .npy array.
        track: the target's positions, in any format that docs/footage.md lists. It is required.
        region_size: the side of the square that the agent moves, in pixels after any `downscale`.
            By default it is the size of the target's boxes, or about a tenth of the frame.
        frame_stride: keep every nth frame. `"auto"` takes the largest stride at which 90% of
            the target's steps are at most one region.
        first_frame: the video's first frame to keep, counted from 0.
        stop_frame: keep the frames before this one.
        select: the object or body part, where the file holds several.
        format: the track's format. By default it is detected from the content.
        y_axis: `"down"` or `"up"`, the way that the track's y grows.
        frame_offset: the video frame on which the track's frame 0 falls. Giving it, even as 0,
            allows the two to differ in length.
        scale: multiplies the track's coordinates into the video's pixels. One number, or `(x, y)`.
        min_confidence: less confident positions count as missing.
        max_gap: the most frames in a row to interpolate. By default half a second, or 15 frames.
        downscale: divides each side of the frames, and the track with them.
        max_bytes: the most memory that the frames may take, if they are ever needed.
        columns: which column of a table holds what, by name or by number from 0, as in
            `{"frame": 0, "x": "east", "y": "north"}` or `"frame=0,x=east,y=north"`. The roles are
            `frame`, `id`, `confidence`, `visible`, `hidden` and a position: `x, y` (with `w, h` or
            `x2, y2`, a box's top left corner) or `cx, cy, w, h`. The header supplies the rest.
        origin: the video's pixel `(x, y)` at which the track's (0, 0) lies, for a track that was
            made on a crop. It is applied after `scale`.
        missing: what the track holds where the target wasn't seen: a position such as `(0, 0)`,
            one number for both x and y, or a word. Empty cells, NaN, infinities and (-1, -1)
            always count as not seen.
        allow_jumps: accept a target that leaps over a tenth of the frame between two frames. By
            default that is refused, since it usually means a cut, a lost target or two objects.

    Warns:
        GapWarning: if positions were interpolated.
    """
    options = check_options(**locals())
    # The readers bring OpenCV, which `import dragonfly_env` must not wait for.
    from dragonfly_env.footage.pairing import LabeledClip

    clip = LabeledClip(video, track, options)
    task = clip.whole_task()
    if gaps := clip.describe_gaps(task.frame_numbers):
        message = f"{track} has no position in frames {gaps}, so they were interpolated."
        warnings.warn(message, GapWarning, stacklevel=2)
    return task


def load_tasks(
    folder: str | os.PathLike[str],
    stages: int = 30,
    *,
    tracks: str | os.PathLike[str] | None = None,
    strict: bool = False,
    region_size: int | None = None,
    frame_stride: int | str = "auto",
    **options: Any,
) -> list[Task]:
    """Tasks from every clip in a folder and the folders below it.

    Each clip is split at its cuts and long gaps, and then into episodes. `task.clip` names the
    clip that a task came from, and `task.notes` say what was chosen for it. Frames are read when
    they are first needed. A clip that is in the folder twice is used once, and clips that share
    footage have one `task.clip`, so a split by it has no leak.

    Args:
        folder: holds videos with a track beside each, whose name starts with the video's, or
            image sequences as OTB, GOT-10k, LaSOT and VOT lay them out.
        stages: the most frames in one task.
        tracks: the folder of the track files, where a data set keeps them apart from the videos, as
            UAV123, VisDrone and TrackingNet do. They are paired by name.
        strict: raise `InputError` at the first clip that can't be used, and don't skip it.
        region_size: the region's side in pixels, for all clips. By default each clip gets its own,
            near the size of its target.
        frame_stride: keep every so many frames of all clips. By default each clip gets a stride at
            which the target can be followed and, if possible, planning ahead beats greedy play.
        options: any other option of `load_task`, which then holds for all clips. A gap longer than
            `max_gap` splits a clip. Without `select`, a track file with several objects gives the
            one that is labeled in the most frames.

    Warns:
        FootageWarning: once, with every clip that was skipped, is a copy or shares footage.
    """
    from dragonfly_env.footage.dataset import Dataset

    checked = check_options(region_size=region_size, frame_stride=frame_stride, **options)
    dataset = Dataset(folder, checked, stages, tracks, strict)
    if summary := dataset.summary():
        warnings.warn(summary, FootageWarning, stacklevel=2)
    return dataset.tasks


def check_options(**given: Any) -> SimpleNamespace:
    """The options of `load_task`, with its defaults. `scale` and `origin` become arrays."""
    inspect.signature(load_task).bind_partial(**given)
    options = SimpleNamespace(**(load_task.__kwdefaults__ or {}) | given)
    least = {"region_size": 1, "first_frame": 0, "stop_frame": 2, "max_gap": 0}
    for name, minimum in least.items():
        if given.get(name) is not None:
            setattr(options, name, whole_number(name, given[name], minimum))
    if options.frame_offset is not None:
        options.frame_offset = whole_number("frame_offset", options.frame_offset, -(10**9), 10**9)
    if str(options.frame_stride) != "auto":
        options.frame_stride = whole_number("frame_stride, unless 'auto',", options.frame_stride, 1)
    if options.min_confidence is not None:
        options.min_confidence = real_number("min_confidence", options.min_confidence)
    if (scale := options.scale) is not None:
        options.scale = _pair("scale", scale if np.iterable(scale) else [scale] * 2, 0, 1e12)
    if options.origin is not None:
        options.origin = _pair("origin", options.origin, -1e6, 1e6)
    options.downscale = real_number("downscale", options.downscale, 1)
    options.max_bytes = int(real_number("max_bytes", options.max_bytes, 1))
    options.allow_jumps = flag("allow_jumps", options.allow_jumps)
    one_of("y_axis", options.y_axis, ("down", "up", None))
    return options


def _pair(name: str, pair: Any, low: float, high: float) -> np.ndarray:
    if not isinstance(pair, tuple | list | np.ndarray) or not np.iterable(pair) or len(pair) != 2:
        raise InputError(f"{name} must be a pair of numbers, for x and y, not {pair!r}")
    return np.array([real_number(name, own, low, high, above_minimum=True) for own in pair])
