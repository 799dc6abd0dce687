"""The contact sheets of `inspect`, and the videos of `plan`."""

import math
import os
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env import InputError, Task
from dragonfly_env.envs.render import TARGET_COLOR, TRAIL_LENGTH, draw_stage
from dragonfly_env.utils.files import WriteError, write_bytes, writing
from dragonfly_env.utils.progress import progress
from dragonfly_env.video import Clip
from dragonfly_env.video.movie import opencv_name
from dragonfly_env.video.source import Source

_TILES, _MOST_CLIPS = 12, 240
_TILE_SIDE, _SMALL_TILE_SIDE, _BORDER = 480, 256, 2
_FONT = cv2.FONT_HERSHEY_SIMPLEX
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


def write_videos(task: Task, paths: list[np.ndarray], files: list[Path]) -> None:
    """Write `path.webm`, with each path's square, or `region.webm`, which the first sees.

    They are VP8 in WebM: the one format that both OpenCV and browsers know.
    """
    stages, numbers, fps = len(task.targets), task.frame_numbers, task.footage.fps
    # Time-lapse and high-speed footage are brought within the rates that a player can show.
    rate = min(max(fps / (numbers[1] - numbers[0]), 1), 60) if fps else _RATE_IF_UNKNOWN
    writers: dict[Path, cv2.VideoWriter] = {}
    try:
        for stage, frame in enumerate(progress(task.footage.stream(color=True), "Drawing", stages)):
            so_far = [path[: stage + 1] for path in paths]
            for file in files:
                picture = _even_bgr(_view(file.stem, task, frame, so_far))
                if file not in writers:
                    writers[file] = _open(file, rate, picture.shape[1::-1])
                writers[file].write(picture)
    finally:
        for writer in writers.values():
            writer.release()
    for file in files:
        _check_whole(file)


def _view(kind: str, task: Task, frame: np.ndarray, paths: list[np.ndarray]) -> np.ndarray:
    if kind == "region":
        left, top = paths[0][-1] - task.region_size // 2
        return frame[top : top + task.region_size, left : left + task.region_size]
    picture = draw_stage(frame, task.lattice, task.targets[: len(paths[0])], paths)
    return _fit(picture, min(_LONGEST_SIDE, max(picture.shape[:2])))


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
    (width, _), _ = cv2.getTextSize(label, _FONT, 0.5, 1)
    tile[:22, : width + 12] //= 4
    cv2.putText(tile, label, (6, 16), _FONT, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return tile


def _save_sheet(tiles: list[np.ndarray], columns: int, path: Path) -> None:
    """Save the tiles in rows, each in a black cell that fits the largest."""
    height, width = np.max([tile.shape[:2] for tile in tiles], axis=0) + 2 * _BORDER
    sheet = np.zeros((math.ceil(len(tiles) / columns) * height, columns * width, 3), np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height + _BORDER, index % columns * width + _BORDER
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile[..., ::-1]
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, cv2.imencode(path.suffix, sheet)[1].tobytes())


def _fit(picture: np.ndarray, side: int) -> np.ndarray:
    """`picture`, resized so that its longer side is `side`."""
    height, width = picture.shape[:2]
    zoom = side / max(height, width)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _check_whole(file: Path) -> None:
    """OpenCV reports no failed write. But FFmpeg stops at one, and never fills in the length."""
    with writing(file), file.open("rb") as stream:
        before, tag, after = stream.read(256).partition(_SEGMENT_TAG)
        length = len(before + tag) + 7 + int.from_bytes(after[:7], "big")
        if file.stat().st_size != length:
            raise WriteError(file, "only a part of it was saved. Is the disk full?")


def _even_bgr(picture: np.ndarray) -> np.ndarray:
    """OpenCV would silently crop an odd side, so its last row or column is doubled."""
    if (zoom := -(-_SHORTEST_SIDE // min(picture.shape[:2]))) > 1:
        picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
    height, width = picture.shape[:2]
    picture = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)


def _open(file: Path, rate: float, size: tuple[int, ...]) -> cv2.VideoWriter:
    codec = cv2.VideoWriter.fourcc(*"VP80")
    # At any log level OpenCV prints that VP8's tag "is not supported", and then writes VP8.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere, opencv_name(file.parent) as folder:
            os.dup2(nowhere.fileno(), 2)
            writer = cv2.VideoWriter(f"{folder}/{file.name}", cv2.CAP_FFMPEG, codec, rate, size)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    if not writer.isOpened():
        # A full disk fails here too, and a plain write shows whether that is the cause.
        with writing(file):
            file.write_bytes(bytes(4096))
        raise InputError(f"this OpenCV can't write {file.name} as VP8. Give --videos none.")
    return writer
