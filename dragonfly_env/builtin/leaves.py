"""Dead leaves: occluding shapes at every scale, which give a picture natural statistics."""

from functools import lru_cache

import numpy as np

from dragonfly_env.utils.errors import whole_number

MAX_IMAGE_SIZE = 8192

_SHAPES = 12
_PIXELS_AT_ONCE = 2**16
_MOSS = np.array([112, 128, 88], np.float32)


def natural_image(size: int, seed: int) -> np.ndarray:
    """A dead-leaves texture, uint8 `(size, size, 3)` in RGB, with detail in every small region.

    Leaves fall from the largest to the smallest, each a shade off the color that it lands on.
    Every octave thus adds the same contrast, which makes the power spectrum fall as 1/f².
    """
    size = whole_number("size", size, 1, MAX_IMAGE_SIZE)
    rng = np.random.default_rng(whole_number("seed", seed))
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
