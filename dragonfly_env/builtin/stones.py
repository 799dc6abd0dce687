"""Weathered stones that stand in the water."""

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Canvas, billows, mix
from dragonfly_env.builtin.seasons import lit

_GRANITE = (196, 186, 168)
_MOSS = (128, 144, 70)
_GRAIN_SIZE = 384


def paint_stones(
    canvas: Canvas, rng: np.random.Generator, feet: np.ndarray, radii: np.ndarray, sun: complex
) -> None:
    """A stone of each radius, up to 60 pixels, with the middle of its waterline at each foot."""
    grain = billows(rng, _GRAIN_SIZE, _GRAIN_SIZE, cells=(6, 6), octaves=7)
    for stone in feet.imag.argsort():
        half_width = int(radii[stone] * canvas.zoom)
        height = int(half_width * rng.uniform(0.9, 1.3))
        row, column = rng.integers(_GRAIN_SIZE - 2 * half_width, size=2)
        sprite = _stone(rng, grain[row : row + height, column : column + 2 * half_width], sun)
        canvas.paste(sprite, feet[stone] - complex(half_width, 0.8 * height) / canvas.zoom)


def _stone(rng: np.random.Generator, grain: np.ndarray, sun: complex) -> np.ndarray:
    """A dome that is cut to facets and roughened by `grain`, in RGBA of the same size."""
    height, width = grain.shape
    x = np.linspace(-1, 1, width, dtype=np.float32)
    y = np.linspace(-1, 0.4, height, dtype=np.float32)[:, np.newaxis]
    bulge = 1 - x**2 - np.where(y > 0, 2.5 * y, y) ** 2
    for across, down, distance in rng.uniform((-1.3, -1.4, 0.75), (1.3, 0.2, 1.1), (6, 3)).tolist():
        bulge = np.minimum(bulge, distance - across * x - down * y)
    surface = np.sqrt(bulge.clip(0)) * (width / 2) + 0.035 * width * grain
    slope_x, slope_y = (cv2.Sobel(surface, -1, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1)))
    facing = (0.45 - sun.real * slope_x - sun.imag * slope_y) / np.sqrt(1 + slope_x**2 + slope_y**2)
    dryness = (1.6 * (0.4 * np.sqrt(1 - x**2) - y)).clip(0.3, 1)
    light = (0.34 + 0.55 * facing.clip(-0.2)) * dryness * rng.uniform(0.75, 1.1)
    colors = lit(mix(_GRANITE, _MOSS, (1.5 * grain[::-1] - 0.3).clip(0, 0.9)), light + 0.08)
    return np.dstack([colors, 255 * (bulge > 0.04 + 0.04 * grain)]).astype(np.uint8)
