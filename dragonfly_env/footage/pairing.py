"""A video with its track: rows are matched to frames, and coordinates to pixels."""

import math
import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from dragonfly_env.footage.jumps import Motion, describe_spans, step_lengths
from dragonfly_env.footage.tracks import read_track
from dragonfly_env.footage.tracks.cells import time_of
from dragonfly_env.footage.tracks.track import GIVE_SCALE, Track
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import ending_with, user_path
from dragonfly_env.video import Clip, open_video

WITHOUT_A_TRACK = (
    "Dragonfly doesn't track objects itself. Label the target in a few keyframes (a table with "
    "the columns frame, x and y), and give max_gap=, the most frames between two of them, to join "
    "them with straight lines. Or fly the built-in dragonfly over your video, which needs no "
    "track: Task.builtin(0, background=video)."
)
_GAP_AT_UNKNOWN_RATE = 15
_TILE_SIZE = 10
# A point this near the frame, as a share of its side, is a target at the edge.
_MARGIN = 0.02
_MOST_OUTSIDE = 0.1
_GIVE_OFFSET = "If they belong together, give frame_offset=: where the track's frame 0 falls."
_FROM_1 = "It seems to count from 1, for which that is -1."
_ROWS_ARE_FRAMES = "That is 0 if they start together. Rows that skip frames need a frame column."
_STARTS_AT_1 = "Frame 1 is the video's second. If the track counts from 1, give frame_offset=-1."
_BY_NUMBER = "To go by the numbers in the images' names instead, give frame_offset=0."


class LabeledClip:
    """A video and a track, whatever cuts and gaps they have.

    Args:
        options: what `check_options` returns.
        name: the `task.clip` of its tasks. A clip that has one, as in a data set, needs no
            `select`, and follows the object with the most positions.

    Attributes:
        frames: the video's frames from the first to the last that is labeled.
        points: the target in each of `frames`, in a task's whole pixels, with gaps interpolated.
        size: the width and height of a task's frames.
        motion: the frames that are labeled, and the steps between them.
    """

    def __init__(self, video: Any, track: Any, options: SimpleNamespace, name: str | None = None):
        if track is None:
            raise InputError(f"a video needs a track of its target's positions. {WITHOUT_A_TRACK}")
        if not os.path.lexists(path := user_path("track", track)):
            raise InputError(f"track {path} doesn't exist. Check the path. {WITHOUT_A_TRACK}")
        self.name, self.options = name, options
        given = options.format, options.select, options.columns, options.missing
        self.reading = reading = read_track(path, *given, longest=name is not None)
        # Surveying a video is slow, so everything that can be refused without it comes first.
        with ending_with(reading.caution):
            rows = self._usable_rows()
        self.source = source = open_video(video).source
        with ending_with(reading.caution):
            labeled, rows = self._to_frames(rows)
            pixels = self._to_pixels(rows)
        self.frames = frames = range(labeled[0], labeled[-1] + 1)
        self._notes = [*source.notes, *filter(None, [source.damage]), *pixels.notes]
        if frames != range(source.count)[options.first_frame : options.stop_frame]:
            span = f"{frames[0]}–{frames[-1]}"
            self._notes.append(f"Unlabeled ends were trimmed, which leaves frames {span}.")
        self.size = Clip(source, range(0), downscale=options.downscale).shape[:0:-1]
        shrink = np.divide(self.size, (source.width, source.height))
        points = np.column_stack([np.interp(frames, labeled, axis) for axis in pixels.points.T])
        self.points = np.floor(points * shrink + 0.5).astype(np.int64)
        self._sizes = None if pixels.sizes is None else pixels.sizes * shrink
        self.motion = Motion(rows, labeled, self.points[labeled - labeled[0]], self.size)
        usual = int(source.fps / 2 + 0.5) if source.fps else _GAP_AT_UNKNOWN_RATE
        self.max_gap: int = usual if options.max_gap is None else options.max_gap

    def task(self, frames: range, region_size: int, *notes: str) -> Task:
        """The task of these frames of the video."""
        options = self.options
        clip = Clip(self.source, frames, downscale=options.downscale, max_bytes=options.max_bytes)
        clip.clip_name = self.name
        if gaps := self.describe_gaps(clip.frame_numbers):
            notes += (f"Missing positions were interpolated in frames {gaps}.",)
        targets = self.points[clip.frame_numbers - self.frames[0]]
        return Task(clip, targets, region_size=region_size, notes=[*self._notes, *notes])

    def whole_task(self) -> Task:
        """The one task that `load_task` makes, which must cross no jump and no long gap."""
        options, path, notes = self.options, self.reading.path, []
        with ending_with(self.reading.caution):
            self.motion.check(path, options)
        region_size, stride = options.region_size, options.frame_stride
        if region_size is None:
            region_size, reason = choose_region_size(self._sizes, *self.size)
            notes.append(f"region_size is {region_size}: {reason}.")
        if stride == "auto":
            stride = choose_stride(self.points, region_size)
            notes.append(f"frame_stride is {stride}, which keeps 90% of steps within one region.")
        if len(kept := self.frames[::stride]) < 2:
            count = len(self.frames)
            raise InputError(f"frame_stride {stride} keeps 1 of {count} frames, and a task needs 2")
        if long := [(a, b) for a, b in self._gaps(kept) if b - a >= self.max_gap]:
            raise InputError(
                f"{path} has no position in frames {describe_spans(long)}, and max_gap is "
                f"{self.max_gap}. Keep what comes before (stop_frame={long[0][0]}) or after "
                f"(first_frame={long[-1][1] + 1}), or draw a straight line across "
                f"(max_gap={max(last + 1 - first for first, last in long)})."
            )
        return self.task(kept, region_size, *notes)

    def describe_gaps(self, kept: np.ndarray) -> str:
        """The gaps in which any of the `kept` frames falls, such as `3, 142–145`, or ""."""
        return describe_spans(self._gaps(kept))

    def _usable_rows(self) -> Track:
        """The track without its unsure positions, once the options answer all its questions."""
        track, path, least = self.reading.track, self.reading.path, self.options.min_confidence
        if least is not None and track.confidence is None:
            raise InputError(f"{path} gives no confidences. Leave min_confidence= out.")
        if least is not None:
            is_unsure = track.is_labeled & (track.confidence < least)
            note = f"Positions below min_confidence {least:g} were dropped: {is_unsure.sum()}."
            track = track.without(is_unsure).noting(note)
        if (count := track.is_labeled.sum()) < 2:
            whose = f" for {self.reading.selected!r}" if self.reading.selected else ""
            found = f"has {'one' if count else 'no'} position{whose}, and a task needs 2."
            advice = " ".join([*track.notes, WITHOUT_A_TRACK] if count else track.notes)
            raise InputError(f"{path}, read as {self.reading.format}, {found} {advice}")
        for option, refusal in track.questions.items():
            if getattr(self.options, option) is None:
                raise InputError(f"{path} {refusal}")
        return track

    def _gaps(self, kept: np.ndarray | range) -> list[tuple[int, int]]:
        labeled = self.motion.frames
        after = np.searchsorted(labeled, kept)
        after = np.unique(after[labeled[after] != kept])
        return list(zip(labeled[after - 1] + 1, labeled[after] - 1, strict=True))

    def _to_frames(self, track: Track) -> tuple[np.ndarray, Track]:
        """The wanted frames of the video that have a position, in order, and the rows there."""
        path, source, options = self.reading.path, self.source, self.options
        track, frames = self._number_rows(track)
        is_inside = (frames >= 0) & (frames < source.count)
        if outside := int((track.is_labeled & ~is_inside).sum()):
            track = track.noting(f"Labeled rows outside the video were left out: {outside}.")
        rows = np.flatnonzero(track.is_labeled & is_inside)
        rows = rows[np.argsort(frames[rows], kind="stable")]
        labeled, is_repeat = frames[rows], np.diff(frames[rows], prepend=-1) == 0
        has_moved = np.diff(track.points[rows], axis=0, prepend=0).any(axis=1)
        if len(clashes := labeled[is_repeat & has_moved]):
            raise InputError(
                f"{path} gives more than one position for frame {clashes[0]} of the video. Delete "
                "the extra rows or, if they are other objects, add a column named id that tells "
                "them apart, or name the one that does, as in columns={'id': 'animal'}"
            )
        wanted = range(source.count)[options.first_frame : options.stop_frame]
        is_wanted = ~is_repeat & (labeled >= wanted.start) & (labeled < wanted.stop)
        if is_wanted.sum() < 2:
            raise InputError(
                f"a task needs at least 2 labeled frames in the selected range. {path} labels "
                f"frames {frames.min()} to {frames.max()}, and {source.path} has {source.count}. "
                "Check first_frame, stop_frame and frame_offset."
            )
        # A track that ends with the video, or goes by its images' names, fits the frames left.
        is_by_name = track.images and source.names and options.frame_offset is None
        end = frames.max() + 1
        is_past_loss = source.first_lost and min(end, options.stop_frame or end) > source.first_lost
        if is_past_loss and end != source.count and not is_by_name:
            raise InputError(
                f"{path} reaches past frames that the video has lost. {source.damage} If the track "
                f"counts only the frames that are left, make it end at frame {source.count - 1}."
            )
        return labeled[is_wanted], track.take(rows[is_wanted])

    def _number_rows(self, track: Track) -> tuple[Track, np.ndarray]:
        """The track, and the video's frame for each of its rows."""
        path, source, offset = self.reading.path, self.source, self.options.frame_offset
        frames, count = track.frames, source.count
        # A track that spans the video as it stands was made on just these frames.
        is_whole = frames is not None and (frames.min(), frames.max()) == (0, count - 1)
        if offset is None and track.default_offset and not is_whole:
            implied, reason = track.default_offset
            track = track.noting(f"frame_offset is {implied}: {reason}.")
            offset, frames = (implied, None) if frames is None else (None, frames + implied)
        if frames is None:
            track = self._settle_blank_rows(track, has_offset=offset is not None)
            frames = np.arange(len(track.points))
            if (len(frames) != count or offset) and "frame" not in track.roles:
                self._ask_about_clocks(track)
        if offset is not None:
            return track, frames + offset
        if track.images and source.names:
            places = {Path(name).stem: place for place, name in enumerate(source.names)}
            frames = np.array([places.get(Path(image).stem, -1) for image in track.images])
            if frames.min() < 0:
                lacking = f"{track.images[int(frames.argmin())]!r}, which isn't in {source.path}"
                raise InputError(f"{path} labels {lacking}. {_BY_NUMBER}")
        first, last = int(frames.min()), int(frames.max())
        if track.may_count_from_1 and (first, last) == (1, count):
            return track.noting("The track counts from 1, so frame_offset is -1."), frames - 1
        must_span = track.frames is None or track.is_complete
        if first < 0 or last >= count or (must_span and last + 1 - first != count):
            claim = f"labels frames {first} to {last}, counted from 0 ({last + 1} frames),"
            claim = f"has {last + 1 - first} frames" if must_span else claim
            hint = _FROM_1 if track.may_count_from_1 and first > 0 and last == count else ""
            parts = [f"{path} {claim} and {source.path} has {count}.", source.damage, _GIVE_OFFSET]
            parts.append(_ROWS_ARE_FRAMES if track.frames is None else hint)
            raise InputError(" ".join(filter(None, parts)))
        is_unsure = track.may_count_from_1 and first == 1
        return (track.noting(_STARTS_AT_1) if is_unsure else track), frames

    def _settle_blank_rows(self, track: Track, *, has_offset: bool) -> Track:
        """A row of bare separators is spacing or a frame with no position: the count tells."""
        if track.is_blank is None or not track.is_blank.any():
            return track
        filled, count = np.flatnonzero(~track.is_blank), self.source.count
        if len(filled) != count and not has_offset and count in (len(track.points), filled[-1] + 1):
            return track.take(slice(count))
        if len(filled) != count and has_offset and np.ptp(filled) >= len(filled):
            problem = "has blank rows, which may or may not stand for frames"
            raise InputError(f"{self.reading.path} {problem}. Delete them, or fill them with nan.")
        return track.take(filled)

    def _ask_about_clocks(self, track: Track) -> None:
        """Rows that don't match the video one to one may skip frames, if a column rises."""
        for name, cells in track.unused_columns().items():
            times = [time for time in map(time_of, cells) if time]
            rises = 2 * len(times) > len(cells) and all(a < b for a, b in pairwise(times))
            if not rises or (times[0], times[-1]) in (([0], [len(cells) - 1]), ([1], [len(cells)])):
                continue
            mend = f"If it is the frame, give {track.option('frame', name)}, and else None for it."
            if not all(cell.isdecimal() for cell in cells) or times[-1] > [self.source.count]:
                mend = (
                    "If it is the time, add a column named frame, with the time multiplied by the "
                    f"frame rate. If each row is the next frame, give {track.option('frame', None)}"
                    " and frame_offset=, the video frame of the first row."
                )
            raise InputError(
                f"{self.reading.path} has {len(cells)} rows for {self.source.count} frames, and "
                f"its column {name!r} rises from {cells[0][:40]} to {cells[-1][:40]}. {mend}"
            )

    def _to_pixels(self, track: Track) -> Track:
        """The track, all of whose rows are labeled, in the video's pixels with y down."""
        path, scale, origin = self.reading.path, self.options.scale, self.options.origin
        size = np.array([self.source.width, self.source.height])
        if track.sizes is not None and (track.sizes == size).all():
            raise InputError(
                f"every box in {path} is {size[0]}×{size[1]}, as the video is. If those columns "
                "give the image's size, rename them, as in image_width and image_height."
            )
        if scale is not None:
            sizes = None if track.sizes is None else track.sizes * scale
            track = replace(track, points=track.points * scale, sizes=sizes)
        elif origin is None and track.resolution and track.resolution != tuple(size):
            width, height = track.resolution
            raise InputError(
                f"{path} was made on a {width:g}×{height:g} video, and not at {size[0]}×{size[1]}. "
                f"For a resized copy, give scale=({size[0] / width:.6g}, {size[1] / height:.6g}). "
                "If the track was made on a crop, give origin=, the crop's top left corner."
            )
        is_up = self.options.y_axis == "up"
        points = track.points * (1, -1 if is_up else 1)
        points += (0, size[1] * is_up) if origin is None else origin
        sides = np.zeros_like(points) if track.sizes is None else np.nan_to_num(track.sizes)
        overhang = np.maximum(-points, points - size) - _MARGIN * size
        # A second position that is read as a size makes huge boxes that hang over the frame.
        share, hangs_over = np.median(sides.prod(axis=1)) / size.prod(), overhang + sides / 2 > 0
        if self.reading.caution and 1 / 4 < share < 1 and hangs_over.any(axis=1).mean() > 0.5:
            raise InputError(
                f"{path} has no header, and its boxes would cover {share:.0%} of the frame and "
                "mostly reach outside it. They may be two objects, or two corners. If they are "
                "right, give format='otb' for x,y,w,h or format='mot' for MOT's rows."
            )
        largest, is_outside = np.abs(track.points).max(), (overhang > sides / 2).any(axis=1)
        is_off = is_outside.mean() > _MOST_OUTSIDE or (overhang > (sides + size) / 2).any()
        is_off |= largest <= 1.5 or largest < size.max() / 40
        if is_off and (scale is None or (scale != 1).any()):
            mend = "If they are in meters or another unit, or were made at another resolution"
            if largest <= 1.5:
                mend = f"If they are normalized, give scale=({size[0]}, {size[1]}). If not"
            (left, top), (right, bottom) = track.points.min(axis=0), track.points.max(axis=0)
            raise InputError(
                f"{path} can't be in the pixels of this {size[0]}×{size[1]} video: x runs from "
                f"{left:g} to {right:g}, and y from {top:g} to {bottom:g}. {mend}, {GIVE_SCALE}"
            )
        if outside := int(is_outside.sum()):
            track = track.noting(f"Positions that lie outside the frame were kept: {outside}.")
        return replace(track, points=points)


def choose_region_size(sizes: np.ndarray | None, width: int, height: int) -> tuple[int, str]:
    """A region size that is a multiple of a sparse code's tile, and the reason for it.

    `sizes` holds the width and height of each of the target's boxes, or is None without boxes.
    """
    sides = np.empty(0) if sizes is None else sizes.max(axis=1)
    sides = sides[sides > 0]
    if len(sides):
        tiles = math.ceil(round(np.percentile(sides, 95) / _TILE_SIZE, 6))
        reason = "the 95th percentile of the boxes' longer side, rounded up to whole tiles"
    else:
        tiles = round(math.sqrt(width * height) / 10 / _TILE_SIZE)
        reason = "about a tenth of the frame"
    side = max(tiles, 1) * _TILE_SIZE
    return (side, reason) if side <= min(width, height) else (min(width, height), "all that fits")


def choose_stride(points: np.ndarray, region_size: int) -> int:
    """The largest stride at which 90% of steps are at most one region, with two steps or more."""
    chosen = 1
    for stride in range(1, (len(points) - 1) // 2 + 1):
        share = np.mean(step_lengths(points[::stride]) <= region_size)
        if share >= 0.9:
            chosen = stride
        elif share < 0.5:
            # From here on, steps are short only where the target has come back round.
            break
    return chosen
