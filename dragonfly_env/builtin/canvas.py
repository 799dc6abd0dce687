"""Tools that paint the built-in footage. A point is the complex number `x + iy`, with y down."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from dragonfly_env.builtin.leaves import scatter

# Spare pixels to the right and below, where the leaves that overhang an edge come to lie.
_GUTTER = 64
_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 20))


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
