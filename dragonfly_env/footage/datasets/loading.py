"""From a folder of clips with tracks to a list of tasks."""

import inspect
import os
import warnings
from typing import Any

from dragonfly_env.footage.loading import FootageWarning, load_task
from dragonfly_env.task import Task


def load_tasks(
    folder: str | os.PathLike[str],
    stages: int = 30,
    *,
    tracks: str | os.PathLike[str] | None = None,
    strict: bool = False,
    region_size: int | None = None,
    frame_stride: int | str = "auto",
    **options: Any,
) -> list[Task]:
    """Tasks from every clip in a folder and the folders below it.

    Each clip is split at its cuts and long gaps, and then into episodes. `task.clip` names the
    clip that a task came from, and `task.notes` say what was chosen for it. Frames are read when
    they are first needed. A clip that is in the folder twice is used once, and clips that share
    footage have one `task.clip`, so a split by it has no leak.

    Args:
        folder: holds videos with a track beside each, whose name starts with the video's, or
            image sequences as OTB, GOT-10k, LaSOT and VOT lay them out.
        stages: the most frames in one task.
        tracks: the folder of the track files, where a data set keeps them apart from the videos, as
            UAV123, VisDrone and TrackingNet do. They are paired by name.
        strict: raise `InputError` at the first clip that can't be used, and don't skip it.
        region_size: the region's side in pixels, for all clips. By default each clip gets its own,
            near the size of its target.
        frame_stride: keep every so many frames of all clips. By default each clip gets a stride at
            which the target can be followed and, if possible, planning ahead beats greedy play.
        options: any other option of `load_task`, which then holds for all clips. A gap longer than
            `max_gap` splits a clip. Without `select`, a track file with several objects gives the
            one that is labeled in the most frames.

    Warns:
        FootageWarning: once, with every clip that was skipped, is a copy or is in doubt.
    """
    known = inspect.signature(load_task).parameters.keys() - {"video", "track"}
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"load_tasks() got an unexpected keyword argument {unknown[0]!r}")
    # The readers bring OpenCV, which `import dragonfly_env` must not wait for.
    from dragonfly_env.footage.datasets.dataset import read_dataset

    dataset = read_dataset(
        folder,
        stages=stages,
        tracks=tracks,
        strict=strict,
        region_size=region_size,
        frame_stride=frame_stride,
        **options,
    )
    if summary := dataset.summary():
        warnings.warn(summary, FootageWarning, stacklevel=2)
    return dataset.tasks
