"""Tools that paint the built-in footage. A point is the complex number `x + iy`, with y down."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

Color = tuple[int, int, int]

_SHAPES = 12
_PIXELS_AT_ONCE = 2**16
_MOSS = np.array([112, 128, 88], np.float32)
# Spare pixels to the right and below, where the leaves that overhang an edge come to lie.
_GUTTER = 64
_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 20))


def natural_image(size: int, seed: int) -> np.ndarray:
    """A dead-leaves texture, uint8 `(size, size, 3)` in RGB, with detail in every small region.

    Leaves fall from the largest to the smallest, each a shade off the color that it lands on.
    Every octave thus adds the same contrast, which makes the power spectrum fall as 1/f².
    """
    rng = np.random.default_rng(seed)
    canvas = np.full((size, size, 4), (*_MOSS, 255), np.uint8)
    for radius in (96, 48, 24, 12, 6, 3, 1.5):
        # One leaf in each cell of a grid, so that chance leaves no region bare.
        spacing = 3.4 * radius
        edges = np.arange(0, size, spacing, dtype=np.float32)
        cells = (edges + 1j * edges[:, np.newaxis]).ravel()
        points = cells + spacing * rng.random((len(cells), 2), np.float32).view(np.complex64)[:, 0]
        rows, columns = (part.astype(int).clip(0, size - 1) for part in (points.imag, points.real))
        # The pull toward one color keeps the shades from wandering off to black or white.
        beneath = 0.9 * canvas[rows, columns, :3].astype(np.float32) + 0.1 * _MOSS
        scatter(canvas, points, vary(beneath, rng, shade=0.55, tint=0.07), radius, rng)
    return np.minimum(canvas[..., :3], 251) + rng.integers(0, 5, (size, size, 1), np.uint8)


def vary(colors: np.ndarray, rng: np.random.Generator, *, shade: float, tint: float) -> np.ndarray:
    """`(n, 3)` colors, each lightened or darkened by up to `shade`, and each channel by `tint`."""
    chances = 2 * rng.random((len(colors), 4), np.float32) - 1
    return colors * (1 + shade * chances[:, :1] + tint * chances[:, 1:])


def scatter(
    canvas: np.ndarray,
    points: np.ndarray,
    colors: np.ndarray,
    radius: float,
    rng: np.random.Generator,
) -> None:
    """Drop an opaque leaf of about `radius` at each point `x + iy` of an RGBA canvas, in order.

    What overhangs an edge comes back in at the opposite one.
    """
    width = canvas.shape[1]
    centers = points.imag.astype(np.intp) * width + points.real.astype(np.intp)
    rows, columns = _leaf_shapes(radius)
    offsets, shapes = rows * width + columns, rng.integers(0, _SHAPES, len(points))
    paints = np.full((len(points), 4), 255, np.uint8)
    paints[:, :3] = colors.clip(0, 255)
    area, pixels = offsets.shape[1], canvas.view(np.uint32).reshape(-1)
    batch = 1 + _PIXELS_AT_ONCE // area
    for first in range(0, len(points), batch):
        leaves = slice(first, first + batch)
        covered = offsets.take(shapes[leaves], axis=0)
        covered += centers[leaves, np.newaxis]
        if covered.max() >= len(pixels) or covered.min() < 0:
            covered %= len(pixels)
        pixels[covered.ravel()] = paints[leaves].view(np.uint32).repeat(area)


@lru_cache(maxsize=32)
def _leaf_shapes(radius: float) -> np.ndarray:
    """`(2, shapes, pixels)`: the rows and columns, from its center, that each pointed leaf covers.

    The shapes span all orientations and an octave of sizes. Small ones repeat their pixels.
    """
    reach = int(2 * radius)
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    covers = []
    for shape in range(_SHAPES):
        size = radius * 2 ** (shape * 5 % _SHAPES / _SHAPES - 0.5)
        turned = (offsets[1] + 1j * offsets[0]) * (np.exp(1j * np.pi * shape / _SHAPES) / size)
        covers.append(np.flatnonzero(np.abs(turned.imag) <= 0.7 - 0.36 * turned.real**2))
    most = max(map(len, covers))
    return offsets[:, [np.resize(cover, most) for cover in covers]]


class Canvas:
    """A clear RGBA sheet that is painted at `zoom` times its size, and shrunk to smooth its edges.

    Colors are RGB from 0 to 255. Paint replaces what lies under it, even if it is translucent.
    """

    def __init__(self, width: int, height: int, *, zoom: int = 2) -> None:
        self.width, self.height, self.zoom = width, height, zoom
        self._pixels = np.zeros((height * zoom + _GUTTER, width * zoom + _GUTTER, 4), np.uint8)

    def fill(self, outlines: np.ndarray, colors: Any, *, opacity: float = 1.0) -> None:
        """Paint polygons `(..., corners)` in order, in one color or in one color each."""
        for corners, paint in self._strokes(outlines, colors, opacity):
            cv2.fillPoly(self._pixels, [corners], paint)

    def trace(self, paths: np.ndarray, colors: Any, *, width: float, opacity: float = 1.0) -> None:
        """Paint lines through points `(..., corners)`, as `fill` paints polygons."""
        for corners, paint in self._strokes(paths, colors, opacity):
            cv2.polylines(self._pixels, [corners], False, paint, max(1, round(width * self.zoom)))

    def scatter(
        self, points: np.ndarray, colors: np.ndarray, radius: float, rng: np.random.Generator
    ) -> None:
        """Drop a leaf at each point that lies on the canvas."""
        xs, ys = points.real, points.imag
        is_inside = (xs >= 0) & (xs < self.width) & (ys >= 0) & (ys < self.height)
        colors = colors.compress(is_inside, axis=0)
        scatter(self._pixels, points[is_inside] * self.zoom, colors, radius * self.zoom, rng)

    def paste(self, sprite: np.ndarray, corner: complex) -> None:
        """Copy the opaque part of a zoomed RGBA sprite, with its top left at `corner`."""
        left, top = int(corner.real * self.zoom), int(corner.imag * self.zoom)
        sprite = sprite[max(-top, 0) :, max(-left, 0) :]
        beneath = self._pixels[max(top, 0) :, max(left, 0) :][: len(sprite), : sprite.shape[1]]
        sprite = sprite[: len(beneath), : beneath.shape[1]]
        np.copyto(beneath, sprite, where=sprite[..., 3:] > 0)

    def finish(self, *, scale: int = 1) -> np.ndarray:
        """The picture at `scale` times its size, in RGBA with colors multiplied by opacity."""
        size = (self.width * scale, self.height * scale)
        return cv2.resize(self._pixels[:-_GUTTER, :-_GUTTER], size, interpolation=cv2.INTER_AREA)

    def _strokes(
        self, points: np.ndarray, colors: Any, opacity: float
    ) -> Iterator[tuple[np.ndarray, list[float]]]:
        points = np.ascontiguousarray(points * self.zoom, complex).reshape(-1, points.shape[-1], 1)
        paints = np.full((len(points), 4), 255.0)
        paints[:, :3] = np.reshape(colors, (-1, 3))
        return zip(points.view(float).astype(np.int32), (opacity * paints).tolist(), strict=True)


class Layer:
    """A finished canvas, ready to be laid over many RGB pictures of its size."""

    def __init__(self, rgba: np.ndarray) -> None:
        self._color = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        self._clearness = cv2.cvtColor(255 - rgba[..., 3], cv2.COLOR_GRAY2RGB)

    def over(self, picture: np.ndarray) -> np.ndarray:
        """A new picture, with this layer in front."""
        return cv2.add(cv2.multiply(picture, self._clearness, scale=1 / 255), self._color)


def ellipse(center: Any, half_width: Any, half_height: Any) -> np.ndarray:
    """Outlines `(..., corners)`, for numbers or for arrays of one shape."""
    across = np.multiply.outer(half_width, _CIRCLE.real)
    down = np.multiply.outer(half_height, _CIRCLE.imag)
    return np.asarray(center)[..., np.newaxis] + across + 1j * down


def mix(first: Any, second: Any, share: Any) -> np.ndarray:
    """Colors that lie `share` of the way from `first` to `second`."""
    first, second = np.asarray(first, np.float32), np.asarray(second, np.float32)
    return first + np.asarray(share, np.float32)[..., np.newaxis] * (second - first)


def in_disk(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Points spread evenly over the unit disk."""
    radii, angles = np.sqrt(rng.random(shape, np.float32)), 6.2832 * rng.random(shape, np.float32)
    return radii * np.cos(angles) + 1j * (radii * np.sin(angles))


def billows(
    rng: np.random.Generator, width: int, height: int, *, cells: tuple[int, int], octaves: int
) -> np.ndarray:
    """Fractal noise, mostly within ±1, whose coarsest octave has `cells` across and down."""
    total = np.zeros(cells[::-1], np.float32)
    for octave in range(octaves):
        size = (cells[0] << octave, cells[1] << octave)
        detail = 0.6**octave * (2 * rng.random(size[::-1], np.float32) - 1)
        total = np.add(cv2.resize(total, size, interpolation=cv2.INTER_CUBIC), detail)
    return cv2.resize(total, (width, height), interpolation=cv2.INTER_CUBIC)
