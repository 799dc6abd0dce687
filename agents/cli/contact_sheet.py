"""Sheets of frames with the track drawn on them, on which a wrong axis or offset is easy to see."""

import math
from contextlib import closing

import cv2
import numpy as np

from agents.cli.pictures import fit, write_label
from dragonfly_env import Task
from dragonfly_env.envs.render import TARGET_COLOR, TRAIL_LENGTH, draw_stage
from dragonfly_env.footage.datasets.dataset import Dataset
from dragonfly_env.footage.pairing import Pairing
from dragonfly_env.utils.progress import progress
from dragonfly_env.video import Clip

_COLUMNS, _ROWS = 4, 3
_TILE_SIDE = 480
_BORDER = 2
_MOST_CLIPS = 240
_CLIP_TILE_SIDE = 256


def contact_sheet(pairing: Pairing) -> np.ndarray:
    """The sheet, in RGB. Each tile has a close-up of the place where the target should be."""
    task, clip = pairing.task, pairing.clip
    stages = np.unique(np.linspace(0, len(task.targets) - 1, _COLUMNS * _ROWS).round().astype(int))
    numbers = clip.frame_numbers[stages].tolist()
    frames = Clip(clip.source, numbers, downscale=clip.downscale).stream(color=True)
    tiles = []
    for stage, number, frame in zip(stages, numbers, frames, strict=True):
        trail = task.targets[: stage + 1]
        tile = fit(draw_stage(frame, task.lattice, trail, [trail[-1:]]), _TILE_SIDE)
        _add_close_up(tile, frame, trail[-1], task.region_size)
        write_label(tile, f"frame {number}")
        tiles.append(tile)
    return _grid(tiles, _COLUMNS)


def _dataset_sheet(dataset: Dataset) -> np.ndarray:
    """A tile for each clip, in RGB. A very large data set is shown by an even sample."""
    step = math.ceil(len(dataset.clips) / _MOST_CLIPS)
    tasks = [tasks[0] for _, tasks in dataset.clips[::step]]
    side = _TILE_SIDE if len(tasks) <= _COLUMNS * _ROWS else _CLIP_TILE_SIDE
    tiles = [_clip_tile(task, side) for task in progress(tasks, "Drawing the contact sheet")]
    return _grid(tiles, math.ceil(math.sqrt(len(tiles))))


def _clip_tile(task: Task, side: int) -> np.ndarray:
    """The task's first frame, which is the quickest to decode, and the path that lies ahead."""
    with closing(task.footage.stream(color=True)) as frames:
        frame = next(frames)
    path = task.targets[:TRAIL_LENGTH][::-1]
    tile = fit(draw_stage(frame, task.lattice, path, [path[-1:]]), side)
    _add_close_up(tile, frame, path[-1], task.region_size)
    # OpenCV's font is sure to have ASCII only. The end of a long name says the most.
    write_label(tile, ascii(task.clip)[1:-1][-side // 10 :])
    return tile


def _grid(tiles: list[np.ndarray], columns: int) -> np.ndarray:
    """The tiles in rows, each in a black cell that fits the largest."""
    height, width = np.max([tile.shape[:2] for tile in tiles], axis=0) + 2 * _BORDER
    sheet = np.zeros((math.ceil(len(tiles) / columns) * height, columns * width, 3), np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height + _BORDER, index % columns * width + _BORDER
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def _add_close_up(tile: np.ndarray, frame: np.ndarray, target: np.ndarray, region: int) -> None:
    side = min(tile.shape[:2]) // 3
    if side < 8:
        return
    around = cv2.getRectSubPix(frame, (region * 3 // 2,) * 2, target.astype(float).tolist())
    close_up = fit(around, side)
    cv2.drawMarker(close_up, (side // 2, side // 2), TARGET_COLOR, cv2.MARKER_CROSS, 9)
    cv2.rectangle(close_up, (0, 0), (side - 1, side - 1), (255, 255, 255))
    # It goes in a lower corner, on the side that the target isn't.
    left = 0 if target[0] > frame.shape[1] / 2 else tile.shape[1] - side
    tile[-side:, left : left + side] = close_up
