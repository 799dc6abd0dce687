"""A video with its track, from which one task or many are cut."""

import math
import os
from types import SimpleNamespace
from typing import Any

import numpy as np

from dragonfly_env.footage.jumps import Motion, describe_spans, step_lengths
from dragonfly_env.footage.matching import to_frames, to_pixels
from dragonfly_env.footage.tracks import read_track
from dragonfly_env.footage.tracks.track import Track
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
            labeled, rows = to_frames(rows, path, source, options)
            pixels = to_pixels(rows, path, source, options, is_guess=bool(reading.caution))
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
        if (count := track.is_labeled.sum()) < 2:
            whose = f" for {self.reading.selected!r}" if self.reading.selected else ""
            found = f"has {'one' if count else 'no'} position{whose}, and a task needs 2."
            advice = WITHOUT_A_TRACK if count else " ".join(track.notes)
            raise InputError(f"{path}, read as {self.reading.format}, {found} {advice}")
        for option, refusal in track.questions.items():
            if getattr(self.options, option) is None:
                raise InputError(f"{path} {refusal}")
        if least is None:
            return track
        if track.confidence is None:
            raise InputError(f"{path} gives no confidences. Leave min_confidence= out.")
        is_unsure = track.is_labeled & (track.confidence < least)
        if is_unsure.sum() == count:
            best = f"the highest confidence is {np.nanmax(track.confidence):.6g}"
            raise InputError(f"min_confidence {least:g} drops every position in {path}: {best}")
        note = f"Positions with a confidence below {least:g} were dropped: {is_unsure.sum()}."
        return track.without(is_unsure).noting(note)

    def _gaps(self, kept: np.ndarray | range) -> list[tuple[int, int]]:
        labeled = self.motion.frames
        after = np.searchsorted(labeled, kept)
        after = np.unique(after[labeled[after] != kept])
        return list(zip(labeled[after - 1] + 1, labeled[after] - 1, strict=True))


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
