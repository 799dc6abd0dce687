"""From a user's video and track file to a task."""

import os
import warnings

from dragonfly_env.frames import Footage
from dragonfly_env.task import Task


class GapWarning(UserWarning):
    """Some of a task's targets were interpolated. The message names the frames."""


def load_task(
    video: str | os.PathLike[str],
    track: str | os.PathLike[str],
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
) -> Task:
    """A task from your own footage. Its `notes` say what was chosen or mended on the way.

    Args:
        video: a video file, a folder of images, a TIFF stack or a .npy array.
        track: the target's positions, in any format that docs/footage.md lists.
        region_size: in the task's pixels, after any `downscale`. By default it is the size of the
            target's boxes, or about a tenth of the frame.
        frame_stride: keep every so many frames. `"auto"` takes the largest stride at which 90% of
            the target's steps are at most one region.
        first_frame: the video's first frame to keep, counted from 0.
        stop_frame: keep the frames before this one.
        select: the object or body part, where the file holds several.
        format: the track's format. By default it is told from the content.
        y_axis: `"down"` or `"up"`, the way that the track's y grows.
        frame_offset: the video frame on which the track's frame 0 falls. Giving it, even as 0,
            allows the two to differ in length.
        scale: multiplies the track's coordinates into the video's pixels. One number, or `(x, y)`.
        min_confidence: less confident positions count as missing.
        max_gap: the most frames in a row to interpolate. By default half a second, or 15 frames.
        downscale: divides each side of the frames, and the track with them.
        max_bytes: the most memory that the frames may take, if they are ever needed.

    Warns:
        GapWarning: if positions were interpolated.
    """
    options = dict(locals())
    # The readers bring OpenCV, which `import dragonfly_env` must not wait for.
    from dragonfly_env.footage.pairing import pair
    from dragonfly_env.footage.timing import describe_gaps

    pairing = pair(**options)
    if pairing.gaps:
        warnings.warn(
            f"{track} has no position in frames {describe_gaps(pairing.gaps)}, so they were "
            "interpolated.",
            GapWarning,
            stacklevel=2,
        )
    return pairing.task
