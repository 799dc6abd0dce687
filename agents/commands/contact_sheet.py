"""A dozen frames with the track drawn on them, in which a wrong axis or offset shows at once."""

import cv2
import numpy as np

from agents.commands.pictures import fit, write_label
from dragonfly_env.footage.pairing import Pairing
from dragonfly_env.footage.video import Clip
from dragonfly_env.viewer import TARGET_COLOR, draw_stage

_COLUMNS, _ROWS = 4, 3
_TILE_SIDE = 480
_BORDER = 2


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
        tiles.append(np.pad(tile, ((_BORDER, _BORDER), (_BORDER, _BORDER), (0, 0))))
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % _COLUMNS)
    return np.vstack([np.hstack(tiles[i : i + _COLUMNS]) for i in range(0, len(tiles), _COLUMNS)])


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
