"""What may be wrong with a track on its video, though neither file can be refused for it."""

from pathlib import Path

import numpy as np

from dragonfly_env.footage.timing import describe_gaps
from dragonfly_env.footage.tracks import Track
from dragonfly_env.footage.tracks.absence import jumps_to
from dragonfly_env.video.source import Source


def doubt_zeros(
    track: Track, frames: np.ndarray, is_wanted: np.ndarray, path: Path, scale: np.ndarray | None
) -> Track:
    """Warn where the target jumps to exactly (0, 0), which many trackers write for "not seen"."""
    pixel = 1 if scale is None else 1 / scale.max()
    stray = frames[jumps_to(track, (0, 0), pixel) & is_wanted]
    if not len(stray):
        return track
    runs = np.split(stray, np.flatnonzero(np.diff(stray) > 1) + 1)
    return track.doubting(
        f"{path} jumps to exactly (0, 0) in frames {describe_gaps([(r[0], r[-1]) for r in runs])}. "
        "If that means that the target wasn't seen, give missing=(0, 0)."
    )


def meets_lost_frames(track: Track, source: Source, offset: int | None, stop: int | None) -> bool:
    """Whether the wanted part of the track reaches past frames that the video has lost."""
    if source.first_lost is None or (stop is not None and stop <= source.first_lost):
        return False
    if track.images and source.names and offset is None:
        return False
    if offset is None:
        offset = track.default_offset[0] if track.default_offset else 0
    end = offset + (len(track.points) if track.frames is None else int(track.frames.max()) + 1)
    # A track that ends with the video was made on the frames that are there.
    from_1 = track.may_count_from_1 and track.frames is not None and track.frames.min() == 1
    return end > source.first_lost and end not in (source.count, source.count + from_1)
