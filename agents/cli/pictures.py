"""The contact sheets of `inspect`, and the videos of `plan`."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env import InputError, Task
from dragonfly_env.envs.render import TARGET_COLOR, TRACKER_COLORS, TRAIL_LENGTH, Color, draw_stage
from dragonfly_env.utils.files import WriteError, opencv_path, write_bytes, writing
from dragonfly_env.utils.progress import progress
from dragonfly_env.video import Clip
from dragonfly_env.video.source import Source

View = Callable[[np.ndarray, int], np.ndarray]
"""Makes a video's picture from a stage's RGB frame and its number."""

_TILES, _MOST_CLIPS = 12, 240
_TILE_SIDE, _SMALL_TILE_SIDE, _BORDER = 480, 256, 2
_LONGEST_SIDE = 1280
_SHORTEST_SIDE = 6  # A smaller picture makes a file that no player opens.
_RATE_IF_UNKNOWN = 10.0
# In a WebM the next seven bytes give the length of the rest. FFmpeg fills them in on closing.
_SEGMENT_TAG = bytes.fromhex("18538067 01")


def save_task_sheet(task: Task, source: Source, downscale: float, path: Path) -> None:
    """Save a tile for each of twelve stages, on which a wrong axis or offset is easy to see."""
    stages = np.unique(np.linspace(0, len(task.targets) - 1, _TILES).round().astype(int))
    numbers = task.frame_numbers[stages].tolist()
    frames = Clip(source, numbers, downscale=downscale).stream(color=True)
    tiles = [
        _tile(task, frame, task.targets[: stage + 1], _TILE_SIDE, f"frame {number}")
        for stage, number, frame in zip(stages, numbers, frames, strict=True)
    ]
    _save_sheet(tiles, 4, path)


def save_clips_sheet(tasks: list[Task], path: Path) -> None:
    """Save each task's first frame, with the path that lies ahead. Very many are sampled."""
    tasks, tiles = tasks[:: math.ceil(len(tasks) / _MOST_CLIPS)], []
    side = _TILE_SIDE if len(tasks) <= _TILES else _SMALL_TILE_SIDE
    for task in progress(tasks, "Drawing the contact sheet"):
        # OpenCV's font is sure to have ASCII only. The end of a long name says the most.
        name = ascii(task.clip)[1:-1][-side // 10 :]
        with closing(task.footage.stream(color=True)) as frames:
            tiles.append(_tile(task, next(frames), task.targets[:TRAIL_LENGTH][::-1], side, name))
    _save_sheet(tiles, math.ceil(math.sqrt(len(tiles))), path)


def paths_view(task: Task, paths: Mapping[str, np.ndarray]) -> View:
    """The frame, with the target, each named path's square, and a legend."""

    def view(frame: np.ndarray, stage: int) -> np.ndarray:
        so_far = [path[: stage + 1] for path in paths.values()]
        picture = draw_stage(frame, task.lattice, task.targets[: stage + 1], so_far)
        picture = _fit(picture, min(_LONGEST_SIDE, max(picture.shape[:2])))
        for row, (name, color) in enumerate(zip(paths, TRACKER_COLORS, strict=False)):
            _label(picture, name, row, color)
        return picture

    return view


def region_view(task: Task, path: np.ndarray) -> View:
    """What the tracker sees, in color."""

    def view(frame: np.ndarray, stage: int) -> np.ndarray:
        left, top = path[stage] - task.region_size // 2
        return frame[top : top + task.region_size, left : left + task.region_size]

    return view


def write_videos(task: Task, views: Mapping[str, View], folder: Path) -> None:
    """Write each view to the file of its name, in real time, from one pass over the footage.

    They are VP8 in WebM: the one format that both OpenCV and browsers know.
    """
    stages, numbers, fps = len(task.targets), task.frame_numbers, task.footage.fps
    # Time-lapse and high-speed footage are brought within the rates that a player can show.
    rate = min(max(fps / (numbers[1] - numbers[0]), 1), 60) if fps else _RATE_IF_UNKNOWN
    writers: dict[str, cv2.VideoWriter] = {}
    with _nameable(folder) as alias:
        try:
            for stage, frame in enumerate(
                progress(task.footage.stream(color=True), "Drawing", stages)
            ):
                for name, view in views.items():
                    picture = _even_bgr(view(frame, stage))
                    if name not in writers:
                        writers[name] = _open(folder / name, alias, rate, picture.shape)
                    writers[name].write(picture)
        finally:
            for writer in writers.values():
                writer.release()
        for name in views:
            _check_whole(folder / name, alias, stages)


def _tile(task: Task, frame: np.ndarray, trail: np.ndarray, side: int, label: str) -> np.ndarray:
    """The frame with the target's `trail`, and a close-up of the place where the trail ends."""
    tile, target = _fit(draw_stage(frame, task.lattice, trail, [trail[-1:]]), side), trail[-1]
    if (side := min(tile.shape[:2]) // 3) >= 8:
        size = (task.region_size * 3 // 2,) * 2
        close_up = _fit(cv2.getRectSubPix(frame, size, target.astype(float).tolist()), side)
        cv2.drawMarker(close_up, (side // 2, side // 2), TARGET_COLOR, cv2.MARKER_CROSS, 9)
        cv2.rectangle(close_up, (0, 0), (side - 1, side - 1), (255, 255, 255))
        # It goes in a lower corner, on the side that the target isn't.
        left = 0 if target[0] > frame.shape[1] / 2 else tile.shape[1] - side
        tile[-side:, left : left + side] = close_up
    _label(tile, label)
    return tile


def _save_sheet(tiles: list[np.ndarray], columns: int, path: Path) -> None:
    """Save the tiles in rows, each in a black cell that fits the largest."""
    height, width = np.max([tile.shape[:2] for tile in tiles], axis=0) + 2 * _BORDER
    sheet = np.zeros((math.ceil(len(tiles) / columns) * height, columns * width, 3), np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height + _BORDER, index % columns * width + _BORDER
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile[..., ::-1]
    is_encoded, content = cv2.imencode(path.suffix, sheet)
    if not is_encoded:
        raise WriteError(path, "OpenCV can't encode the picture")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content.tobytes())


def _fit(picture: np.ndarray, side: int) -> np.ndarray:
    """`picture`, resized so that its longer side is `side`."""
    height, width = picture.shape[:2]
    zoom = side / max(height, width)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _label(picture: np.ndarray, text: str, row: int = 0, color: Color = (255, 255, 255)) -> None:
    """Write `text` on a dark patch in the top left corner, on line `row`."""
    font, size, top = cv2.FONT_HERSHEY_SIMPLEX, 0.5, 22 * row
    (width, _), _ = cv2.getTextSize(text, font, size, 1)
    picture[top : top + 22, : width + 12] //= 4
    cv2.putText(picture, text, (6, top + 16), font, size, color, 1, cv2.LINE_AA)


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
