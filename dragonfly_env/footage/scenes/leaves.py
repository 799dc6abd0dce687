"""Dead leaves: occluding shapes at every scale, which give a picture natural statistics."""

from functools import lru_cache

import numpy as np

from dragonfly_env.errors import whole_number

MAX_IMAGE_SIZE = 8192

_ORIENTATIONS = 8
_PIXELS_AT_ONCE = 2**18


def natural_image(size: int, seed: int) -> np.ndarray:
    """A dead-leaves texture, uint8 `(size, size, 3)` in RGB, with detail in every small region."""
    size = whole_number("size", size, 1, MAX_IMAGE_SIZE)
    rng = np.random.default_rng(whole_number("seed", seed))
    canvas = np.full((size, size, 4), (112, 128, 88, 255), np.uint8)
    for radius in (192, 96, 48, 24, 12, 6, 3, 1.5):
        # One leaf in each cell of a grid, so that chance leaves no region bare.
        spacing = 1.8 * radius
        cells = np.mgrid[0:size:spacing, 0:size:spacing].reshape(2, -1)
        ys, xs = cells + spacing * rng.random(cells.shape)
        order = rng.permutation(len(xs))
        xs, ys = xs[order], ys[order]
        beneath = 0.9 * colors_at(canvas, xs, ys) + 0.1 * np.array([112, 128, 88])
        scatter(canvas, xs, ys, vary(beneath, rng, shade=0.4, tint=0.1), radius)
    noise = rng.integers(0, 5, (size, size, 1), np.uint8)
    return np.minimum(canvas[..., :3], 251) + noise


def colors_at(canvas: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """The RGB colors at these points, or at the edge for those beyond it."""
    height, width = canvas.shape[:2]
    return canvas[ys.astype(int).clip(0, height - 1), xs.astype(int).clip(0, width - 1), :3]


def vary(colors: np.ndarray, rng: np.random.Generator, *, shade: float, tint: float) -> np.ndarray:
    """`(n, 3)` colors, each lightened or darkened by up to `shade`, and each channel by `tint`."""
    chances = 2 * rng.random((len(colors), 4), np.float32) - 1
    return colors * (1 + shade * chances[:, :1] + tint * chances[:, 1:])


def scatter(
    canvas: np.ndarray, xs: np.ndarray, ys: np.ndarray, colors: np.ndarray, radius: float
) -> None:
    """Drop an opaque leaf of about `radius` on an RGBA canvas at each point, in all orientations."""
    height, width = canvas.shape[:2]
    pixels = canvas.view(np.uint32).reshape(-1)
    opaque = np.full((len(colors), 4), 255, np.uint8)
    opaque[:, :3] = colors.clip(0, 255)
    paints = opaque.view(np.uint32)
    xs, ys = xs.astype(np.intp)[:, np.newaxis], ys.astype(np.intp)[:, np.newaxis]
    batch = max(1, int(min(len(xs) / _ORIENTATIONS, _PIXELS_AT_ONCE / radius**2)))
    for number, first in enumerate(range(0, len(xs), batch)):
        dy, dx = _leaf(radius, number % _ORIENTATIONS)
        chosen = slice(first, first + batch)
        rows, columns = (ys[chosen] + dy).clip(0, height - 1), (xs[chosen] + dx).clip(0, width - 1)
        pixels[rows * width + columns] = paints[chosen]


@lru_cache(maxsize=128)
def _leaf(radius: float, orientation: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns that a pointed leaf covers, counted from its center."""
    radius *= 2 ** (orientation * 3 % _ORIENTATIONS / _ORIENTATIONS - 0.5)
    reach = int(1.4 * radius)
    dy, dx = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    turned = (dx + 1j * dy) * np.exp(1j * np.pi * orientation / _ORIENTATIONS) / radius
    is_covered = np.abs(turned.imag) <= 0.7 * (1 - (turned.real / 1.4) ** 2)
    return dy[is_covered], dx[is_covered]
