"""Match a track to its video, and make the task together with a record of what was read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dragonfly_env.footage.choices import choose_region_size, choose_stride
from dragonfly_env.footage.coordinates import check_scale, to_pixels
from dragonfly_env.footage.doubts import doubt_zeros, meets_lost_frames
from dragonfly_env.footage.timing import Gap, align, check_gaps, describe_gaps, find_gaps
from dragonfly_env.footage.tracks import Reading, Track, read_track
from dragonfly_env.frames import Footage
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError, one_of, real_number, whole_number
from dragonfly_env.utils.files import ending_with, existing_path
from dragonfly_env.video import Clip, open_video
from dragonfly_env.video.source import Source

_GAP_AT_UNKNOWN_RATE = 15
_MAX_OFFSET = 10**9
_WITHOUT_A_TRACK = (
    "Dragonfly doesn't track objects itself. Label the target in a few keyframes (a table with "
    "the columns frame, x and y), and give max_gap=, the most frames between two of them, to join "
    "them with straight lines. Or fly the built-in dragonfly over your video, which needs no "
    "track: Task.builtin(0, background=video)."
)


@dataclass(frozen=True)
class Pairing:
    """A task, and what it was made from.

    Attributes:
        clip: the task's footage.
        frames: the source's frames from the first to the last that is labeled, before any stride.
        points: the target in each of `frames`, in the task's pixels.
        gaps: the runs of frames whose positions were interpolated.
        warnings: what may be wrong and can't be told from the files. Each is also in `task.notes`.
    """

    task: Task
    reading: Reading
    clip: Clip
    frames: range
    points: np.ndarray
    gaps: list[Gap]
    warnings: tuple[str, ...] = ()


def pair(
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
    scale: Any = None,
    min_confidence: float | None = None,
    max_gap: int | None = None,
    downscale: float = 1.0,
    max_bytes: int = Footage.max_bytes,
    columns: Mapping[str, str | int | None] | str | None = None,
    origin: tuple[float, float] | None = None,
    missing: float | tuple[float, float] | str | None = None,
) -> Pairing:
    """Do the work of `load_task`, which explains the options, but return any warnings."""
    settled = {"select": select, "scale": scale, "frame_offset": frame_offset}
    # Surveying a video is slow, so everything that can be refused without it comes first.
    region_size = _optional("region_size", region_size, 1)
    first_frame = _optional("first_frame", first_frame, 0) or 0
    stop_frame = _optional("stop_frame", stop_frame, first_frame + 2)
    frame_offset = _optional("frame_offset", frame_offset, -_MAX_OFFSET, _MAX_OFFSET)
    max_gap = _optional("max_gap", max_gap, 0)
    stride = _check_stride(frame_stride)
    scale = None if scale is None else check_scale(scale)
    downscale = real_number("downscale", downscale, 1)
    max_bytes = int(real_number("max_bytes", max_bytes, 1))
    one_of("y_axis", y_axis, ("down", "up", None))
    corner = None if origin is None else _check_origin(origin)
    reading = read_track(
        _existing_track(track), format=format, select=select, columns=columns, missing=missing
    )
    rows, path = _confident(reading, min_confidence), reading.path
    if reading.track.is_labeled.sum() == 1:
        whose = f" for {reading.selected!r}" if reading.selected else ""
        raise InputError(
            f"{path} has only one position{whose}, and a task needs at least 2. {_WITHOUT_A_TRACK}"
        )

    source = open_video(video).source
    caution = rows.advice if rows.is_guess else ""
    with ending_with(caution):
        labeled, rows = align(rows, path, source, frame_offset)
    wanted = range(source.count)[first_frame:stop_frame]
    is_wanted = (labeled >= wanted.start) & (labeled < wanted.stop)
    if is_wanted.sum() < 2:
        raise InputError(_too_few(reading, labeled, source))
    rows = doubt_zeros(rows, labeled, is_wanted, path, scale)
    if meets_lost_frames(reading.track, source, frame_offset, stop_frame):
        rows = rows.doubting(source.damage)
    labeled = labeled[is_wanted]
    with ending_with(caution):
        rows = to_pixels(rows.take(is_wanted), path, source, scale, y_axis, corner)
    doubts = tuple(doubt for doubt, option in rows.doubts if settled.get(option) is None)
    frames = range(labeled[0], labeled[-1] + 1)
    notes = [*source.notes, *filter(None, [source.damage]), *rows.notes]
    notes += [doubt for doubt in doubts if doubt not in notes]
    if frames != wanted:
        notes.append(f"Unlabeled ends were trimmed, which leaves frames {frames[0]}–{frames[-1]}.")

    _, height, width = Clip(source, range(0), downscale=downscale).shape
    shrink = np.array([width / source.width, height / source.height])
    points = np.column_stack([np.interp(frames, labeled, axis) for axis in rows.points.T]) * shrink
    if region_size is None:
        sizes = None if rows.sizes is None else rows.sizes * shrink
        region_size, reason = choose_region_size(sizes, width, height)
        notes.append(f"region_size is {region_size}: {reason}.")
    if stride is None:
        stride = choose_stride(points, region_size)
        notes.append(f"frame_stride is {stride}, chosen to keep 90% of steps within one region.")
    if stride >= len(frames):
        raise InputError(
            f"frame_stride {stride} keeps 1 of {len(frames)} frames, and a task needs at least 2"
        )

    gaps = find_gaps(labeled, frames[::stride])
    if max_gap is None:
        max_gap = int(source.fps / 2 + 0.5) if source.fps else _GAP_AT_UNKNOWN_RATE
    check_gaps(gaps, max_gap, path)
    if gaps:
        notes.append(f"Missing positions were interpolated in frames {describe_gaps(gaps)}.")
    clip = Clip(source, frames[::stride], downscale=downscale, max_bytes=max_bytes)
    task = Task(clip, points[::stride], region_size=region_size, notes=notes)
    return Pairing(task, reading, clip, frames, points, gaps, doubts)


def _existing_track(track: str | os.PathLike[str] | None) -> os.PathLike[str]:
    if track is None:
        raise InputError(
            f"a video needs a track, which says where the target is. {_WITHOUT_A_TRACK}"
        )
    try:
        return existing_path("track", track)
    except InputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise InputError(f"{error} If you have no track yet: {_WITHOUT_A_TRACK}") from error
        raise


def _check_origin(origin: Any) -> np.ndarray:
    values = origin.tolist() if isinstance(origin, np.ndarray) else origin
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise InputError(f"origin must be a position (x, y) in the video's pixels, not {origin!r}")
    return np.array([real_number("origin", value, -1e6, 1e6) for value in values])


def _optional(name: str, value: Any, minimum: int, maximum: int | None = None) -> int | None:
    return None if value is None else whole_number(name, value, minimum, maximum)


def _check_stride(stride: Any) -> int | None:
    if isinstance(stride, str) and stride == "auto":
        return None
    return whole_number("frame_stride, unless it is 'auto',", stride, 1)


def _confident(reading: Reading, min_confidence: float | None) -> Track:
    track = reading.track
    if not track.is_labeled.any():
        whose = f" for {reading.selected!r}" if reading.selected else ""
        problem = f"{reading.path}, read as {reading.format}, has no position{whose}."
        raise InputError(" ".join([problem, *track.notes]))
    if min_confidence is None:
        return track
    min_confidence = real_number("min_confidence", min_confidence)
    if track.confidence is None:
        raise InputError(f"{reading.path} gives no confidences. Leave min_confidence= out.")
    is_doubtful = track.is_labeled & (track.confidence < min_confidence)
    if (is_doubtful == track.is_labeled).all():
        raise InputError(
            f"min_confidence {min_confidence:g} drops every position in {reading.path}, where the "
            f"highest confidence is {np.nanmax(track.confidence):.6g}"
        )
    note = (
        f"Positions with a confidence below {min_confidence:g} were dropped: {is_doubtful.sum()}."
    )
    return track.without(is_doubtful).noting(note)


def _too_few(reading: Reading, labeled: np.ndarray, source: Source) -> str:
    span = f" (frames {labeled[0]}–{labeled[-1]})" if len(labeled) else ""
    return (
        f"a task needs at least 2 labeled frames in the selected range. {reading.path} labels "
        f"{len(labeled)} of the {source.count} frames of {source.path}{span}. Check first_frame, "
        "stop_frame and frame_offset."
    )
