"""Matching a track to its video: rows to frames, and coordinates to pixels."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from dragonfly_env.footage.tracks.cells import time_of
from dragonfly_env.footage.tracks.track import GIVE_SCALE, Track
from dragonfly_env.utils.errors import InputError
from dragonfly_env.video.source import Source

# A point this near the frame, as a share of its side, is a target at the edge.
_MARGIN = 0.02
_MOST_OUTSIDE = 0.1
_FROM_1 = "It seems to count from 1, for which that is -1."
_ROWS_ARE_FRAMES = (
    "That is 0 if they start together. Each row is then the next frame, so rows that skip frames "
    "need a column named frame instead."
)


def to_frames(
    track: Track, path: Path, source: Source, options: SimpleNamespace
) -> tuple[np.ndarray, Track]:
    """The wanted frames of the video that have a position, in order, and the track's rows there."""
    track, frames = _number_rows(track, path, source, options.frame_offset)
    is_inside = (frames >= 0) & (frames < source.count)
    if outside := int((track.is_labeled & ~is_inside).sum()):
        track = track.noting(f"Labeled rows that fall outside the video were left out: {outside}.")
    rows = np.flatnonzero(track.is_labeled & is_inside)
    rows = rows[np.argsort(frames[rows], kind="stable")]
    labeled, is_repeat = frames[rows], np.diff(frames[rows], prepend=-1) == 0
    if (clashes := is_repeat & np.diff(track.points[rows], axis=0, prepend=0).any(axis=1)).any():
        raise InputError(
            f"{path} gives more than one position for frame {labeled[clashes][0]} of the video. "
            "Delete the extra rows or, if they are other objects, add a column named id that "
            "tells them apart, or name the one that does, as in columns={'id': 'animal'}"
        )
    wanted = range(source.count)[options.first_frame : options.stop_frame]
    is_wanted = ~is_repeat & (labeled >= wanted.start) & (labeled < wanted.stop)
    if is_wanted.sum() < 2:
        span = f" (frames {labeled[0]}–{labeled[-1]})" if len(labeled) else ""
        raise InputError(
            f"a task needs at least 2 labeled frames in the selected range. {path} labels "
            f"{(~is_repeat).sum()} of the {source.count} frames of {source.path}{span}. Check "
            "first_frame, stop_frame and frame_offset."
        )
    # A track that ends with the video, or goes by its images' names, fits the frames that are left.
    is_by_name = track.images and source.names and options.frame_offset is None
    end = frames.max() + 1
    is_past_loss = source.first_lost and min(end, options.stop_frame or end) > source.first_lost
    if is_past_loss and end != source.count and not is_by_name:
        raise InputError(
            f"{path} reaches past frames that the video has lost. {source.damage} If the track "
            f"counts only the frames that are left, make it end at frame {source.count - 1}."
        )
    return labeled[is_wanted], track.take(rows[is_wanted])


def to_pixels(
    track: Track, path: Path, source: Source, options: SimpleNamespace, is_guess: bool
) -> Track:
    """The track, all of whose rows are labeled, in the pixels of `source` with y down."""
    scale, origin = options.scale, options.origin
    size, frame = np.array([source.width, source.height]), f"{source.width}×{source.height}"
    if track.sizes is not None and (track.sizes == size).all():
        raise InputError(
            f"every box in {path} is {frame}, as the video is. If those columns give the image's "
            "size, rename them, as in image_width and image_height."
        )
    if scale is not None:
        sizes = None if track.sizes is None else track.sizes * scale
        track = replace(track, points=track.points * scale, sizes=sizes)
    elif origin is None and track.resolution and track.resolution != tuple(size):
        width, height = track.resolution
        raise InputError(
            f"{path} was made on a {width:g}×{height:g} video, and {source.path} is {frame}. If "
            f"that is a resized copy, give scale=({size[0] / width:.6g}, {size[1] / height:.6g}). "
            "If the track was made on a crop, give origin=, the crop's top left corner."
        )
    is_up = options.y_axis == "up"
    points = track.points * (1, -1 if is_up else 1)
    points += (0, source.height * is_up) if origin is None else origin
    sides = np.zeros_like(points) if track.sizes is None else np.nan_to_num(track.sizes)
    overhang = np.maximum(-points, points - size) - _MARGIN * size
    # A second position that is read as a size makes huge boxes that hang over the frame.
    share, hangs_over = np.median(sides.prod(axis=1)) / size.prod(), overhang + sides / 2 > 0
    if is_guess and 1 / 4 < share < 1 and hangs_over.any(axis=1).mean() > 0.5:
        raise InputError(
            f"{path} has no header, and its boxes would cover {share:.0%} of the frame and mostly "
            "reach outside it. They may be two objects, or two corners. If they are right, give "
            "format='otb' for x,y,w,h or format='mot' for MOT's rows."
        )
    beyond = overhang - sides / 2
    largest, is_outside = np.abs(track.points).max(), (beyond > 0).any(axis=1)
    is_off = is_outside.mean() > _MOST_OUTSIDE or (beyond > size / 2).any()
    if (scale is None or (scale != 1).any()) and (is_off or largest <= max(1.5, size.max() / 40)):
        mend = "If they are in meters or another unit, or were made at another resolution"
        if largest <= 1.5:
            mend = f"If they are normalized, give scale=({size[0]}, {size[1]}). If not"
        (left, top), (right, bottom) = track.points.min(axis=0), track.points.max(axis=0)
        raise InputError(
            f"{path} can't be in the pixels of this {frame} video: x runs from {left:.6g} to "
            f"{right:.6g}, and y from {top:.6g} to {bottom:.6g}. {mend}, {GIVE_SCALE}"
        )
    if outside := int(is_outside.sum()):
        track = track.noting(f"Positions that lie outside the frame were kept: {outside}.")
    return replace(track, points=points)


def _number_rows(
    track: Track, path: Path, source: Source, offset: int | None
) -> tuple[Track, np.ndarray]:
    """The track, and the video's frame for each of its rows."""
    frames, count = track.frames, source.count
    # A track that spans the video as it stands was made on just these frames.
    is_whole = frames is not None and (frames.min(), frames.max()) == (0, count - 1)
    if offset is None and track.default_offset and not is_whole:
        implied, reason = track.default_offset
        track = track.noting(f"frame_offset is {implied}: {reason}.")
        offset, frames = (implied, None) if frames is None else (None, frames + implied)
    if frames is None:
        track = _settle_blank_rows(track, path, source, offset)
        frames = np.arange(len(track.points))
        if (len(frames) != count or offset) and "frame" not in track.roles:
            _ask_about_clocks(track, path, count)
    if offset is not None:
        return track, frames + offset
    if track.images and source.names:
        places = {Path(name).stem: place for place, name in enumerate(source.names)}
        frames = np.array([places.get(Path(image).stem, -1) for image in track.images])
        if frames.min() < 0:
            raise InputError(
                f"{path} labels {track.images[int(frames.argmin())]!r}, which isn't in {source.path}. "
                "To go by the numbers in the images' names instead, give frame_offset=0."
            )
    first, last = int(frames.min()), int(frames.max())
    if track.may_count_from_1 and (first, last) == (1, count):
        return track.noting("The track counts frames from 1, so frame_offset is -1."), frames - 1
    if (track.frames is None or track.is_complete) and (first, last + 1) != (0, count):
        hint = _ROWS_ARE_FRAMES if track.frames is None else ""
        raise _mismatch(f"{path} has {last + 1 - first} frames", source, hint)
    if first < 0 or last >= count:
        span = f"frames {first} to {last}, counted from 0 ({last + 1} frames)"
        seems_from_1 = track.may_count_from_1 and first > 0 and last == count
        raise _mismatch(f"{path} labels {span},", source, _FROM_1 if seems_from_1 else "")
    if track.may_count_from_1 and first == 1:
        track = track.noting(
            "The track starts at frame 1, taken as the video's second. If it counts from 1, "
            "give frame_offset=-1."
        )
    return track, frames


def _ask_about_clocks(track: Track, path: Path, count: int) -> None:
    """Rows that don't match the video one to one may skip frames, if a column rises with them."""
    for name, cells in track.unused_columns().items():
        times = [time for time in map(time_of, cells) if time]
        if 2 * len(times) <= len(cells) or not all(a < b for a, b in pairwise(times)):
            continue
        if times[0] in ([0], [1]) and times[-1] == [times[0][0] + len(cells) - 1]:
            continue
        mend = f"If it is the frame, give {track.option('frame', name)}, and if not, None for it."
        if not all(cell.isdecimal() for cell in cells) or times[-1] > [count]:
            mend = (
                "If it is the time, add a column named frame, with the time multiplied by the "
                f"frame rate. If each row is the next frame, give {track.option('frame', None)} "
                "and frame_offset=, the video frame of the first row."
            )
        raise InputError(
            f"{path} has {len(cells)} rows for {count} frames, and none of its columns is named "
            f"frame, but column {name!r} rises from {cells[0][:40]} to {cells[-1][:40]}. {mend}"
        )


def _mismatch(claim: str, source: Source, hint: str) -> InputError:
    counts = f"{claim} and {source.path} has {source.count}."
    advice = "If they belong together, give frame_offset=: the video frame of the track's frame 0."
    return InputError(" ".join(filter(None, [counts, source.damage, advice, hint])))


def _settle_blank_rows(track: Track, path: Path, source: Source, offset: int | None) -> Track:
    """A row of bare separators is spacing or a frame with no position: the count tells which."""
    if track.is_blank is None or not track.is_blank.any():
        return track
    filled, count = np.flatnonzero(~track.is_blank), source.count
    if len(filled) != count and offset is None and count in (len(track.points), filled[-1] + 1):
        return track.take(slice(count))
    if len(filled) != count and offset is not None and np.ptp(filled) >= len(filled):
        raise InputError(
            f"{path} has blank rows among its {len(filled)} others, which may or may not stand "
            "for frames. Delete them, or fill them with nan."
        )
    return replace(track.take(filled), is_blank=None)
