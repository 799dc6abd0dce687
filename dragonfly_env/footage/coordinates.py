"""From a track's coordinates to its video's pixels, with a refusal of those that can't be."""

from dataclasses import replace

import numpy as np

from dragonfly_env.footage.options import Options
from dragonfly_env.footage.tracks import Reading, Track
from dragonfly_env.footage.tracks.track import GIVE_SCALE
from dragonfly_env.utils.errors import InputError
from dragonfly_env.video.source import Source

# A point this near the frame, as a share of its side, is a target at the edge.
_MARGIN = 0.02
_MOST_OUTSIDE = 0.1


def to_pixels(track: Track, reading: Reading, source: Source, options: Options) -> Track:
    """The track, all of whose rows are labeled, in the pixels of `source` with y down."""
    path, scale, origin = reading.path, options.scale, options.origin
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
    share = np.median(sides.prod(axis=1)) / size.prod()
    if (
        reading.caution
        and 1 / 4 < share < 1
        and (overhang + sides / 2 > 0).any(axis=1).mean() > 0.5
    ):
        raise InputError(
            f"{path} has no header, and its boxes would cover {share:.0%} of the frame and mostly "
            "reach outside it. They may be two objects, or two corners. If they are right, give "
            "format='otb' for x,y,w,h or format='mot' for MOT's rows."
        )
    beyond = overhang - sides / 2
    if (scale is None or (scale != 1).any()) and (mend := _why_not_pixels(track, size, beyond)):
        (left, top), (right, bottom) = track.points.min(axis=0), track.points.max(axis=0)
        raise InputError(
            f"{path} can't be in the pixels of this {frame} video: x runs from {left:.6g} to "
            f"{right:.6g}, and y from {top:.6g} to {bottom:.6g}. {mend}, {GIVE_SCALE}"
        )
    if outside := int((beyond > 0).any(axis=1).sum()):
        track = track.noting(f"Positions that lie outside the frame were kept: {outside}.")
    return replace(track, points=points)


def _why_not_pixels(track: Track, size: np.ndarray, beyond: np.ndarray) -> str:
    largest = np.abs(track.points).max()
    if largest <= 1.5:
        return f"If they are normalized, give scale=({size[0]}, {size[1]}). If they are in meters"
    if largest < size.max() / 40:
        return "If they are in meters or another unit"
    if (beyond > 0).any(axis=1).mean() > _MOST_OUTSIDE or (beyond > size / 2).any():
        return "If they were made at another resolution or in another unit"
    return ""
