"""From a track's coordinates to its video's pixels, with a refusal of those that can't be."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks import Track
from dragonfly_env.utils.errors import InputError, real_number
from dragonfly_env.video.source import Source

# A point this near the frame, as a share of its side, is a target at the edge.
_MARGIN = 0.02
_MOST_OUTSIDE = 0.1
_AS_WRITTEN = "scale=1 takes them as written"
_OWN_AXES = (
    "Such positions may have axes of their own, so give y_axis= too ('up', as in EthoVision, or "
    "'down', as in an image), and origin= if their (0, 0) is not a corner of the frame."
)


def check_scale(scale: Any) -> np.ndarray:
    """The factors for x and for y."""
    pair = scale if isinstance(scale, tuple | list | np.ndarray) else (scale, scale)
    if np.shape(pair) != (2,):
        raise InputError(f"scale must be a number, or a pair for x and y, not {scale!r}")
    return np.array([real_number("scale", factor, 0, 1e12, above_minimum=True) for factor in pair])


def to_pixels(
    track: Track,
    path: Path,
    source: Source,
    scale: np.ndarray | None,
    y_axis: str | None,
    origin: np.ndarray | None = None,
) -> Track:
    """The track, all of whose rows are labeled, in the pixels of `source` with y down.

    `origin` is the pixel at which the track's (0, 0) lies. By default that is the frame's top left
    corner, or its bottom left corner if y grows upward.
    """
    size = np.array([source.width, source.height])
    if track.sizes is not None and (track.sizes == size).all():
        raise InputError(
            f"every box in {path} is {source.width}×{source.height}, as the video is. If those "
            "columns give the image's size, rename them, as in image_width and image_height."
            + ("" if track.is_guess else track.advice)
        )
    if scale is None:
        # A crop has a size of its own.
        _check_stated_units(
            track if origin is None else replace(track, resolution=None), path, source
        )
    else:
        sizes = None if track.sizes is None else track.sizes * scale
        track = replace(track, points=track.points * scale, sizes=sizes)
    y_axis = y_axis or track.y_axis
    if y_axis is None and track.unit:
        track = track.doubting(
            f"{path} gives positions in {track.unit!r}, and was read with y growing downward. "
            "Give y_axis='up' (as in EthoVision), or y_axis='down' to confirm that."
        )
    elif y_axis is None:
        raise InputError(
            f"{path} doesn't say which way y grows. Give y_axis='up' (as in Argus and "
            "DLTdv 5 to 7) or y_axis='down', and check the result with "
            "`dragonfly-track inspect`."
        )
    if origin is None:
        origin = np.array([0, source.height if y_axis == "up" else 0])
    points = track.points * (1, -1 if y_axis == "up" else 1) + origin
    halves = np.zeros_like(points) if track.sizes is None else np.nan_to_num(track.sizes) / 2
    overhang = np.maximum(-points, points - size) - _MARGIN * size
    beyond = overhang - halves
    if track.is_guess:
        _check_guessed_boxes(track, path, size, 2 * halves, overhang + halves)
    if scale is None or (scale != 1).any():
        _check_extent(track, path, size, beyond)
    if outside := int((beyond > 0).any(axis=1).sum()):
        track = track.noting(f"Positions that lie outside the frame were kept: {outside}.")
    if (track.points == 0).all(axis=1).any():
        track = track.noting("Some positions are exactly (0, 0). missing=(0, 0) makes them gaps.")
    return replace(track, points=points)


def _check_guessed_boxes(
    track: Track, path: Path, size: np.ndarray, sides: np.ndarray, overhang: np.ndarray
) -> None:
    """A second position that is read as a size makes huge boxes that hang over the frame."""
    share = np.median(sides.prod(axis=1)) / size.prod()
    if 1 / 4 < share < 1 and (overhang > 0).any(axis=1).mean() > 1 / 2:
        raise InputError(
            f"{path} has no header, and its boxes would cover {share:.0%} of the frame and mostly "
            "reach outside it. They may be two objects, or two corners. If they are right, give "
            "format='otb' for x,y,w,h or format='mot' for MOT's rows."
        )


def _check_stated_units(track: Track, path: Path, source: Source) -> None:
    if track.unit:
        raise InputError(
            f"{path} gives positions in {track.unit!r}, not in pixels. Give scale=, the number of "
            f"pixels in one such unit ({_AS_WRITTEN}). {_OWN_AXES}"
        )
    if track.resolution not in (None, (source.width, source.height)):
        width, height = track.resolution or ()
        raise InputError(
            f"{path} was made on a {width:g}×{height:g} video, and {source.path} is "
            f"{source.width}×{source.height}. If that is a resized copy, give "
            f"scale=({source.width / width:.6g}, {source.height / height:.6g}). If the track was "
            "made on a crop, give origin=, the crop's top left corner."
        )


def _check_extent(track: Track, path: Path, size: np.ndarray, beyond: np.ndarray) -> None:
    (left, top), (right, bottom) = track.points.min(axis=0), track.points.max(axis=0)
    width, height = size
    found = (
        f"{path} can't be in the pixels of this {width}×{height} video: x runs from {left:.6g} to "
        f"{right:.6g}, and y from {top:.6g} to {bottom:.6g}."
    )
    largest = np.abs(track.points).max()
    if largest <= 1.5:
        raise InputError(
            f"{found} If they are normalized, give scale=({width}, {height}). If they are in "
            f"meters, give the pixels in a meter as scale= ({_AS_WRITTEN}). {_OWN_AXES}"
        )
    if largest < size.max() / 40:
        raise InputError(
            f"{found} If they are in meters or another unit, give the pixels in one unit as "
            f"scale= ({_AS_WRITTEN}). {_OWN_AXES}"
        )
    if (beyond > 0).any(axis=1).mean() > _MOST_OUTSIDE or (beyond > size / 2).any():
        raise InputError(
            f"{found} If they were made at another resolution or in another unit, give scale=, "
            f"the factor that turns them into this video's pixels ({_AS_WRITTEN}). {_OWN_AXES}"
        )
