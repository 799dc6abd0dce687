"""Which of a video's frames a track's rows belong to, and which of them a task keeps."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks import Track
from dragonfly_env.utils.errors import InputError
from dragonfly_env.video.source import Source

Gap = tuple[int, int]
"""The first and the last of a run of frames with no position."""

_FROM_1 = "It seems to count from 1, for which that is -1."
_ROWS_ARE_FRAMES = (
    "That is 0 if they start together. Each row is then the next frame, so rows that skip frames "
    "need a column named frame instead."
)


def align(track: Track, path: Path, source: Source, offset: int | None) -> tuple[np.ndarray, Track]:
    """The video's frames that have a position, in order, and the track's rows for them."""
    # A track that spans the video as it stands was made on just these frames.
    is_whole = track.frames is not None and np.array_equal(
        [track.frames.min(), track.frames.max()], [0, source.count - 1]
    )
    if offset is None and track.default_offset and not is_whole:
        implied, reason = track.default_offset
        track = track.noting(f"frame_offset is {implied}: {reason}.")
        if track.frames is None:
            offset = implied
        else:
            track = replace(track, frames=track.frames + implied)
    if track.frames is None:
        track = _settle_blank_rows(track, path, source, offset)
    frames = np.arange(len(track.points)) if track.frames is None else track.frames
    if track.images and source.names and offset is None:
        frames = _find_images(track, path, source)
    first, last = int(frames.min()), int(frames.max())
    if offset is None:
        offset = 0
        if track.may_count_from_1 and (first, last) == (1, source.count):
            offset = -1
            track = track.noting("The track counts frames from 1, so frame_offset is -1.")
        elif track.frames is None or track.is_complete:
            if (first, last + 1) != (0, source.count):
                hint = _ROWS_ARE_FRAMES if track.frames is None else ""
                raise _mismatch(f"{path} has {last + 1 - first} frames", source, hint)
        elif first < 0 or last >= source.count:
            span = f"frames {first} to {last}, counted from 0 ({last + 1} frames)"
            seems_from_1 = track.may_count_from_1 and first > 0 and last == source.count
            raise _mismatch(f"{path} labels {span},", source, _FROM_1 if seems_from_1 else "")
        elif track.may_count_from_1 and first == 1:
            track = track.noting(
                "The track starts at frame 1, taken as the video's second. If it counts from 1, "
                "give frame_offset=-1."
            )
    frames = frames + offset
    is_inside = (frames >= 0) & (frames < source.count)
    if outside := int((track.is_labeled & ~is_inside).sum()):
        track = track.noting(f"Labeled rows that fall outside the video were left out: {outside}.")
    rows = np.flatnonzero(track.is_labeled & is_inside)
    rows = rows[np.argsort(frames[rows], kind="stable")]
    is_repeat = np.diff(frames[rows], prepend=-1) == 0
    moves = np.diff(track.points[rows], axis=0, prepend=0).any(axis=1)
    if (is_repeat & moves).any():
        raise InputError(
            f"{path} gives more than one position for frame {frames[rows][is_repeat & moves][0]} "
            "of the video. Delete the extra rows or, if they are other objects, name the column "
            "that tells them apart, as in columns={'id': 'animal'}"
        )
    return frames[rows[~is_repeat]], track.take(rows[~is_repeat])


def _mismatch(claim: str, source: Source, hint: str) -> InputError:
    counts = f"{claim} and {source.path} has {source.count}."
    advice = (
        "If they belong together, give frame_offset=: the video frame on which the track's frame "
        "0 falls."
    )
    return InputError(" ".join(filter(None, [counts, source.damage, advice, hint])))


def _settle_blank_rows(track: Track, path: Path, source: Source, offset: int | None) -> Track:
    """A row of bare separators is spacing or a frame with no position: the count tells which."""
    if track.is_blank is None or not track.is_blank.any():
        return track
    filled = np.flatnonzero(~track.is_blank)
    if len(filled) != source.count and offset is None and len(track.points) == source.count:
        return track
    if len(filled) != source.count and offset is None and filled[-1] + 1 == source.count:
        return track.take(slice(source.count))
    if len(filled) != source.count and offset is not None and np.ptp(filled) >= len(filled):
        raise InputError(
            f"{path} has blank rows among its {len(filled)} others, which may or may not stand "
            "for frames. Delete them, or fill them with nan."
        )
    return replace(track.take(filled), is_blank=None)


def _find_images(track: Track, path: Path, source: Source) -> np.ndarray:
    places = {Path(name).stem: place for place, name in enumerate(source.names)}
    for image in track.images:
        if Path(image).stem not in places:
            raise InputError(
                f"{path} labels {image!r}, which isn't in {source.path}. To go by the numbers in "
                "the images' names instead, give frame_offset=0."
            )
    return np.array([places[Path(image).stem] for image in track.images])


def find_gaps(labeled: np.ndarray, kept: range) -> list[Gap]:
    """The gaps between `labeled` frames in which one of the `kept` frames falls."""
    after = np.unique(np.searchsorted(labeled, np.setdiff1d(kept, labeled)))
    return list(zip((labeled[after - 1] + 1).tolist(), (labeled[after] - 1).tolist(), strict=True))


def describe_gaps(gaps: list[Gap]) -> str:
    """Such as `3, 142–145`, and only the first of many."""
    spans = [f"{first}–{last}" if last > first else f"{first}" for first, last in gaps[:8]]
    return ", ".join(spans) + (f" and {len(gaps) - 8:,} more gaps" if len(gaps) > 8 else "")


def check_gaps(gaps: list[Gap], max_gap: int, path: Path) -> None:
    """Refuse gaps that are too long to interpolate."""
    if long := [(first, last) for first, last in gaps if last - first >= max_gap]:
        longest = max(last + 1 - first for first, last in long)
        raise InputError(
            f"{path} has no position in frames {describe_gaps(long)}, and max_gap is {max_gap}. "
            f"Keep what comes before (stop_frame={long[0][0]}) or after "
            f"(first_frame={long[-1][1] + 1}), or draw a straight line across (max_gap={longest})."
        )
