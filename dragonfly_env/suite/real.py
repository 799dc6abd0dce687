"""The suite's real splits. `real.json` pins each file's digest and each task's frames."""

import hashlib
import json
import os
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from dragonfly_env.footage.loading import check_options
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import existing_path, reading
from dragonfly_env.utils.progress import progress

# Where the clips may be, below the folder that the user names.
_PLACES = ("", "Data/Video_V", "Video_V", "flights")


def checked_folder(data: str | os.PathLike[str]) -> Path:
    """The folder that holds the clips, once every file has been found to be the published one."""
    given, digests = existing_path("data", data), _manifest()["sha256"]
    folder = max(
        (given / place for place in _PLACES),
        key=lambda place: sum(os.path.isfile(place / name) for name in digests),  # noqa: PTH113
    )
    _check(folder, digests)
    return folder


def real_tasks(folder: Path, split: str) -> list[Task]:
    """The tasks of `"real-train"` or `"real"`."""
    from dragonfly_env.footage.pairing import LabeledClip

    tasks = []
    for name, entry in progress(_manifest()[split].items(), f"Reading the clips of {split}"):
        video, labels = f"{name}.mp4", f"{name}_LABELS.mat"
        _check(folder, [video, labels])
        options = check_options(select=entry["object"])
        clip = LabeledClip(folder / video, folder / labels, options, name)
        for first_frame, stride, stages, region_size in entry["tasks"]:
            frames = range(first_frame, first_frame + stride * stages, stride)
            tasks.append(clip.task(frames, region_size))
    return tasks


@cache
def _manifest() -> dict[str, Any]:
    return json.loads(files("dragonfly_env.suite").joinpath("real.json").read_bytes())


def _check(folder: Path, names: Iterable[str]) -> None:
    faults: dict[str, list[str]] = {"Missing": [], "Altered": []}
    for name in names:
        with reading(file := folder / name, "a file of the suite"):
            if not file.is_file():
                faults["Missing"].append(name)
            elif hashlib.sha256(file.read_bytes()).hexdigest() != _manifest()["sha256"][name]:
                faults["Altered"].append(name)
    if found := [f"{fault}: {_listing(names)}." for fault, names in faults.items() if names]:
        raise InputError(
            f"{folder} doesn't hold the suite's clips as they were published. {' '.join(found)} "
            f"Get them from {_manifest()['source']}, as docs/datasets.md describes."
        )


def _listing(names: list[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
