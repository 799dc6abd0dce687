"""Preparing pictures for a code: checking them, whitening them and cutting them into tiles."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.utils.errors import InputError, whole_number

_CUTOFF = 0.4  # f₀ of the whitening filter, in cycles a pixel.


def finite_array(name: str, value: Any, *shape: str | int, dtype: Any = np.float32) -> np.ndarray:
    """Return `value` as a C-ordered array, or refuse it.

    In `shape`, a number is an axis's length and a word names an axis of any length. Without a
    shape, any will do.
    """
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype, order="C", casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    fits = (isinstance(n, str) or n == m for n, m in zip(shape, array.shape, strict=True))
    if shape and not (array.ndim == len(shape) and all(fits)):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"{name} must have shape ({wanted}), not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, without NaN or infinity")
    return array


def gray_levels(name: str, value: Any, *shape: str | int) -> np.ndarray:
    """`finite_array` for pictures. uint8, the usual form of a frame, is scaled to [0, 1]."""
    array = finite_array(name, value, *shape)
    return array / np.float32(255) if getattr(value, "dtype", None) == np.uint8 else array


def whiten(frame: ArrayLike) -> np.ndarray:
    """Whiten a frame `(H, W)`, or a stack, with Olshausen and Field's filter `f·exp(−(f/f₀)⁴)`.

    The frame is mirrored at its borders, so that one edge doesn't bleed into the opposite one.
    Pixels in [0, 1] give float32 within [−1, 1].
    """
    from scipy import fft

    pixels = gray_levels("frame", frame)
    if pixels.ndim < 2 or 0 in pixels.shape[-2:]:
        raise InputError(f"frame must have shape (height, width), not {pixels.shape}")
    down, across = (np.arange(n, dtype=np.float32) / (2 * n) for n in pixels.shape[-2:])
    squared = down[:, None] ** 2 + across**2
    # The filter drops any constant. Dropping one here makes a flat frame exactly zero.
    spectrum = fft.dctn(pixels - pixels[..., :1, :1], axes=(-2, -1), overwrite_x=True)
    spectrum *= np.sqrt(squared) * np.exp(-((squared / _CUTOFF**2) ** 2))
    return fft.idctn(spectrum, axes=(-2, -1), overwrite_x=True)


def side_of(name: str, pixels: int) -> int:
    """The side of a square tile of so many pixels."""
    side = math.isqrt(pixels)
    if not pixels or side**2 != pixels:
        raise InputError(f"{name} must have square tiles, not {pixels} pixels. Is it transposed?")
    return side


def split_tiles(regions: ArrayLike, tile_size: int = 10) -> np.ndarray:
    """Cut regions `(n, a, a)` into float32 `(n, tiles, tile_size²)`, tiles in row order.

    A region that isn't a multiple of the tile is padded by reflection, right and below.
    """
    size = whole_number("tile_size", tile_size, 1)
    pixels = gray_levels("regions", regions, "n", "height", "width")
    count, height, width = pixels.shape
    if not height or not width:
        raise InputError(f"regions must hold at least one pixel each, not {height}×{width}")
    if height % size or width % size:
        pixels = np.pad(pixels, ((0, 0), (0, -height % size), (0, -width % size)), mode="reflect")
    rows, columns = pixels.shape[1] // size, pixels.shape[2] // size
    grid = pixels.reshape(count, rows, size, columns, size).swapaxes(2, 3)
    return grid.reshape(count, rows * columns, size * size)


def remove_means(tiles: np.ndarray) -> np.ndarray:
    """Center the last axis. A flat tile comes out as exactly zero, whatever its gray level."""
    # The mean of equal floats can round away from them. The mean of zeros can't.
    centered = tiles - tiles[..., :1]
    centered -= centered.mean(axis=-1, keepdims=True)
    return centered


def centered_tiles(regions: ArrayLike, tile_size: int = 10) -> np.ndarray:
    """Cut regions `(n, a, a)` into tiles, and subtract each tile's mean.

    The result is float32 `(n, tiles·tile_size²)`.
    """
    tiles = remove_means(split_tiles(regions, tile_size))
    return tiles.reshape(len(tiles), math.prod(tiles.shape[1:]))


def sample_tiles(
    images: Iterable[ArrayLike], count: int, *, tile_size: int = 10, seed: int = 0
) -> np.ndarray:
    """Sample `(count, tile_size²)` centered tiles from random places in gray images of any size."""
    count = whole_number("count", count, 1)
    size = whole_number("tile_size", tile_size, 1)
    rng = np.random.default_rng(whole_number("seed", seed))
    pictures = list(images)
    if not pictures:
        raise InputError("images is empty: give at least one")
    sources = rng.integers(len(pictures), size=count)
    tiles = np.empty((count, size, size), np.float32)
    for index, picture in enumerate(pictures):
        pixels = gray_levels(f"images[{index}]", picture, "height", "width")
        if min(pixels.shape) < size:
            raise InputError(f"images[{index}] of shape {pixels.shape} can't hold a tile of {size}")
        windows = np.lib.stride_tricks.sliding_window_view(pixels, (size, size))
        chosen = np.flatnonzero(sources == index)
        rows, columns = rng.integers(windows.shape[:2], size=(len(chosen), 2)).T
        tiles[chosen] = windows[rows, columns]
    return remove_means(tiles.reshape(count, -1))
