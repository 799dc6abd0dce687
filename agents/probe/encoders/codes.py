"""The library's codes as encoders of whole frames, with a cell for every 16×16 pixels.

All but `pixels` are treated alike, and differ only in the code of a tile.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from agents.probe.encoders.frames import CELL
from dragonfly_env.codes import GaborCode, SparseCode, learn_dictionary, sample_tiles
from dragonfly_env.codes.tiles import remove_means

TILE_SIZE = 8
OVERCOMPLETENESS = 2.25
PENALTY = 0.1
_STRIDE = 4
_TOLERANCE = 0.02
_PATCH = 24
_TRAINING_TILES = 50_000
# Brightness, red against green, and yellow against blue.
_OPPONENTS = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]], np.float32)

FrameCode = Callable[[np.ndarray], np.ndarray]
"""Maps an RGB picture `(rows, columns, 3)` to a map `(rows / 16, columns / 16, channels)`."""


def pixels(picture: np.ndarray) -> np.ndarray:
    """The colors of the 24×24 pixels around each cell, averaged in squares of 2×2."""
    patches = _windows(np.moveaxis(_pool(picture, 2), -1, 0), _PATCH // 2, CELL // 2)
    return patches.reshape(*patches.shape[:2], -1)


def pooled(
    encode: Callable[[np.ndarray], np.ndarray], side: int, picture: np.ndarray
) -> np.ndarray:
    """Encode each color plane's overlapping, centered tiles, and then rectify and pool them."""
    tiles = _windows(_planes(picture), side, _STRIDE)
    responses = encode(remove_means(tiles.reshape(-1, side**2)))
    return np.sqrt(_pool(np.abs(responses).reshape(*tiles.shape[:2], -1), CELL // _STRIDE))


def of_sparse_code(code: SparseCode) -> FrameCode:
    """A code of tiles as an encoder of frames."""
    return partial(pooled, code.encode, code.tile_size)


def _gabor(overcompleteness: float) -> SparseCode:
    return GaborCode(overcompleteness, tile_size=TILE_SIZE, penalty=PENALTY, tolerance=_TOLERANCE)


def _dense() -> FrameCode:
    atoms = _gabor(OVERCOMPLETENESS).dictionary.astype(np.float32)
    return partial(pooled, lambda tiles: tiles @ atoms, TILE_SIZE)


def _learned(pictures: Iterable[np.ndarray], seed: int) -> FrameCode:
    planes = [plane for picture in pictures for plane in _planes(picture)]
    tiles = sample_tiles(planes, _TRAINING_TILES, tile_size=TILE_SIZE, seed=seed)
    gabor = _gabor(OVERCOMPLETENESS)
    atoms = learn_dictionary(tiles, gabor.atoms, penalty=PENALTY, seed=seed).dictionary
    return of_sparse_code(SparseCode(atoms, **gabor.options))


FRAME_CODES: dict[str, Callable[[Iterable[np.ndarray], int], FrameCode]] = {
    "pixels": lambda pictures, seed: pixels,
    "centered": lambda pictures, seed: partial(pooled, np.asarray, TILE_SIZE),
    "gabor": lambda pictures, seed: _dense(),
    "sparse": lambda pictures, seed: of_sparse_code(_gabor(1)),
    "overcomplete": lambda pictures, seed: of_sparse_code(_gabor(OVERCOMPLETENESS)),
    "learned": _learned,
}
"""Each is made from some unlabeled training pictures and a seed."""


def _planes(picture: np.ndarray) -> np.ndarray:
    return np.moveaxis(picture @ _OPPONENTS.T, -1, 0)


def _windows(planes: np.ndarray, side: int, stride: int) -> np.ndarray:
    """`(rows, columns, planes, side, side)`: a window centered on each square of the stride."""
    extra = max(0, side - stride)
    margins = extra // 2, extra - extra // 2
    padded = np.pad(planes, [(0, 0), margins, margins], "reflect")
    windows = sliding_window_view(padded, (side, side), (1, 2))[:, ::stride, ::stride]
    return np.moveaxis(windows, 0, 2)


def _pool(values: np.ndarray, side: int) -> np.ndarray:
    rows, columns, channels = values.shape
    return values.reshape(rows // side, side, columns // side, side, channels).mean(axis=(1, 3))
