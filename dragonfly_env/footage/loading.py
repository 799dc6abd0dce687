"""From a user's video and track file to a task."""

import os
import warnings
from collections.abc import Mapping

from dragonfly_env.frames import Footage
from dragonfly_env.task import Task


class GapWarning(UserWarning):
    """Some of a task's targets were interpolated. The message names the frames."""


class FootageWarning(UserWarning):
    """A video and its track were loaded, but may have been misread. The message says what to do."""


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
            `frame`, `id`, `confidence`, `visible` and a position: `x, y` (with `w, h` or `x2, y2`,
            a box's top left corner) or `cx, cy, w, h`. The header supplies those left out.
        origin: the video's pixel `(x, y)` at which the track's (0, 0) lies, for a track that was
            made on a crop. It is applied after `scale`.
        missing: what the track holds where the target wasn't seen: a position such as `(0, 0)`,
            one number for both x and y, or a word. Empty cells, NaN, infinities and (-1, -1)
            always count as not seen.

    Warns:
        GapWarning: if positions were interpolated.
        FootageWarning: if the files leave a doubt, such as the track's unit or lost video frames.
    """
    options = dict(locals())
    # The readers bring OpenCV, which `import dragonfly_env` must not wait for.
    from dragonfly_env.footage.pairing import pair
    from dragonfly_env.footage.timing import describe_gaps

    pairing = pair(**options)
    for doubt in pairing.warnings:
        warnings.warn(doubt, FootageWarning, stacklevel=2)
    if pairing.gaps:
        warnings.warn(
            f"{track} has no position in frames {describe_gaps(pairing.gaps)}, so they were "
            "interpolated.",
            GapWarning,
            stacklevel=2,
        )
    return pairing.task
