"""DeepLabCut's predictions and labels, for one animal or several, as CSV or as `.h5`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks import hdf5
from dragonfly_env.footage.tracks.cells import is_number, plain_name
from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.formats import Evidence, Format
from dragonfly_env.footage.tracks.record import Objects, Track, object_name
from dragonfly_env.utils.errors import InputError


def _is_header(names: list[str]) -> bool:
    return {"coords", "x", "y"} <= set(names)


def recognizes(file: TrackFile) -> bool:
    return file.signature == hdf5.SIGNATURE or file.table.header(_is_header) is not None


def read(file: TrackFile) -> Objects:
    if file.signature == hdf5.SIGNATURE:
        labels, index, values = hdf5.read_data_frame(file)
        parts = _parts([label[1:] for label in labels])
        is_stitched = any(len(label) > 3 for label in labels)
        return {
            name: partial(_track, file.path, index, values[:, places], is_stitched)
            for name, places in parts.items()
        }
    table = file.table
    header = table.required_header(_is_header, "scorer, bodyparts and coords")
    # The body parts stand right above the coordinates, and any individuals above them.
    above = [row for row in table.head if row.line < header.line]
    levels = [row for row in above[-2:-1] if "individuals" in row.names] + above[-1:]
    rows = [row.cells for row in (*levels, header)]
    parts = _parts(list(zip_longest(*rows, fillvalue="")))
    first = header.names.index("coords")
    # Newer label files spread an image's path over three columns, whose headers are empty.
    last = next((i for i, name in enumerate(header.names) if i > first and name), first + 1)
    index_places = range(first, last)

    def track(places: list[int]) -> Track:
        columns = table.below(header, [*index_places, *places])
        paths = ["/".join(cells) for cells in zip(*map(columns.text, index_places), strict=True)]
        index = columns.frames(first) if is_number(paths[0].strip("/")) else paths
        return _track(file.path, index, columns.numbers(*places), len(levels) > 1)

    return {name: partial(track, places) for name, places in parts.items()}


def _parts(labels: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Each body part's x, y and likelihood columns, from labels that end in the coordinate."""
    parts: dict[str, dict[str, int]] = {}
    for place, label in enumerate(labels):
        name = object_name(*(cell.strip() for cell in label[:-1]))
        parts.setdefault(name, {})[plain_name("".join(label[-1:]))] = place
    return {
        name: [places[field] for field in ("x", "y", "likelihood") if field in places]
        for name, places in parts.items()
        if {"x", "y"} <= set(places)
    }


def _track(
    path: Path, index: np.ndarray | list[str], values: np.ndarray, is_stitched: bool
) -> Track:
    track = Track(values[:, :2], confidence=values[:, 2] if values.shape[1] > 2 else None)
    if isinstance(index, np.ndarray):
        # A table of individuals runs only from the first frame with a tracklet to the last.
        return replace(track, frames=index, is_complete=not is_stitched)
    folders, images, frames = set(), [], []
    for image_path in index:
        *folder, image = re.split(r"[/\\]", image_path)
        number = re.search(r"(\d{1,9})\D*\.\w+$", image[-255:])
        if number is None:
            raise InputError(f"{path}: {image_path!r} is no frame number or numbered image")
        folders.add("/".join(folder))
        images.append(image)
        frames.append(int(number[1]))
    if len(folders) > 1:
        first, second, *_ = sorted(folders)
        raise InputError(
            f"{path} labels more than one video ({first!r}, {second!r}). Give one video's labels."
        )
    return replace(track, frames=np.array(frames, np.int64), images=images)


FORMAT = Format("DeepLabCut", ("deeplabcut", "dlc"), Evidence.TOOL_HEADER, recognizes, read)
