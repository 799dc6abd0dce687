"""From a user's video and track file to a task."""

import os

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.task import Task


def load_task(
    video: str | os.PathLike[str],
    track: str | os.PathLike[str],
    *,
    region_size: int | None = None,
    frame_stride: int = 1,
    first_frame: int | None = None,
    stop_frame: int | None = None,
) -> Task:
    """A task from a video and a track of `x,y,w,h` or `x,y` rows."""
    from dragonfly_env.footage.files import existing_path
    from dragonfly_env.footage.video import Clip, open_video

    rows = np.loadtxt(existing_path("track", track), delimiter=",", ndmin=2)
    points = rows[:, :2] + (rows[:, 2:] / 2 if rows.shape[1] == 4 else 0)
    source = open_video(video).source
    if len(points) != source.count:
        raise InputError(f"{track} has {len(points)} rows and {video} has {source.count} frames")
    numbers = range(source.count)[first_frame:stop_frame:frame_stride]
    return Task(Clip(source, numbers), points[numbers], region_size=region_size or 40)
