"""The videos of a plan, as VP8 in WebM: the one format that both OpenCV and browsers know."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.progress import track

from agents.cli.pictures import fit, write_label
from agents.outputs import replace_together
from dragonfly_env import InputError, Task
from dragonfly_env.envs.render import TRACKER_COLORS, draw_stage
from dragonfly_env.utils.files import WriteError, opencv_path, writing

View = Callable[[np.ndarray, int], np.ndarray]
"""Makes a video's picture from a stage's RGB frame and its number."""

_LONGEST_SIDE = 1280
_SHORTEST_SIDE = 6  # A smaller picture makes a file that no player opens.
_RATE_IF_UNKNOWN = 10.0
# In a WebM the next seven bytes give the length of the rest. FFmpeg fills them in on closing.
_SEGMENT_TAG = bytes.fromhex("18538067 01")


def paths_view(task: Task, paths: Mapping[str, np.ndarray]) -> View:
    """The frame, with the target, each named path's square, and a legend."""

    def view(frame: np.ndarray, stage: int) -> np.ndarray:
        so_far = [path[: stage + 1] for path in paths.values()]
        picture = draw_stage(frame, task.lattice, task.targets[: stage + 1], so_far)
        picture = fit(picture, min(_LONGEST_SIDE, max(picture.shape[:2])))
        for row, (name, color) in enumerate(zip(paths, TRACKER_COLORS, strict=False)):
            write_label(picture, name, row, color)
        return picture

    return view


def region_view(task: Task, path: np.ndarray) -> View:
    """What the tracker sees, in color."""

    def view(frame: np.ndarray, stage: int) -> np.ndarray:
        left, top = path[stage] - task.region_size // 2
        return frame[top : top + task.region_size, left : left + task.region_size]

    return view


def write_videos(task: Task, views: Mapping[Path, View], folder: Path) -> None:
    """Write each view to its file in `folder`, in real time, from one pass over the footage."""
    stages, numbers, source_rate = len(task.targets), task.frame_numbers, task.footage.fps
    rate = source_rate / (numbers[1] - numbers[0]) if source_rate else _RATE_IF_UNKNOWN
    console = Console(stderr=True)
    frames = track(
        task.footage.stream(color=True),
        "Drawing",
        stages,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    with replace_together(folder.absolute()) as staged, _nameable(staged) as alias:
        writers: dict[Path, cv2.VideoWriter] = {}
        try:
            for stage, frame in enumerate(frames):
                for file, view in views.items():
                    picture = _even_bgr(view(frame, stage))
                    if file not in writers:
                        writers[file] = _open(staged / file.name, alias, rate, picture.shape)
                    writers[file].write(picture)
        finally:
            for writer in writers.values():
                writer.release()
        for file in views:
            _check_whole(staged / file.name, alias, stages)


@contextmanager
def _nameable(folder: Path) -> Iterator[Path]:
    """`folder`, by a name that is UTF-8. OpenCV 4.10 takes no other, even as bytes."""
    if isinstance(opencv_path(folder), str):
        yield folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/dev/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _check_whole(file: Path, alias: Path, frames: int) -> None:
    """OpenCV reports no failed write, so the video is read back."""
    with _no_stderr():
        capture, found = cv2.VideoCapture(opencv_path(alias / file.name), cv2.CAP_FFMPEG), 0
        while capture.grab():
            found += 1
        capture.release()
    if found != frames:
        raise WriteError(file, f"only {found} of its {frames} frames were saved. Is the disk full?")
    with writing(file), file.open("rb") as stream:
        before, tag, after = stream.read(256).partition(_SEGMENT_TAG)
        length = len(before + tag) + 7 + int.from_bytes(after[:7], "big")
        if file.stat().st_size != length:
            raise WriteError(file, "its index was not saved. Is the disk full?")


def _even_bgr(picture: np.ndarray) -> np.ndarray:
    """OpenCV would silently crop an odd side, so its last row or column is doubled."""
    if (zoom := -(-_SHORTEST_SIDE // min(picture.shape[:2]))) > 1:
        picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
    height, width = picture.shape[:2]
    picture = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)


def _open(file: Path, alias: Path, rate: float, shape: Sequence[int]) -> cv2.VideoWriter:
    codec, size = cv2.VideoWriter.fourcc(*"VP80"), (shape[1], shape[0])
    # Time-lapse and high-speed footage are brought within the rates that a player can show.
    rate = min(max(rate, 1), 60)
    with _no_stderr():
        writer = cv2.VideoWriter(opencv_path(alias / file.name), cv2.CAP_FFMPEG, codec, rate, size)
    if not writer.isOpened():
        # A full disk fails here too, and a plain write shows whether that is the cause.
        with writing(file):
            file.write_bytes(bytes(4096))
        raise InputError(f"this OpenCV can't write {file.name} as VP8. Give --videos none.")
    return writer


@contextmanager
def _no_stderr() -> Iterator[None]:
    """At any log level OpenCV prints that VP8's tag "is not supported", and then writes VP8."""
    stderr, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(nowhere)
