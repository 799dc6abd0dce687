"""Trees, reeds and water lilies, in the colors of a season."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dragonfly_env.builtin.canvas import Canvas, ellipse, in_disk, mix, vary

Color = tuple[int, int, int]

_SHADE = np.array([0.1, 0.15, 0.26], np.float32)


@dataclass(frozen=True)
class Season:
    """A palette. Plants are given as they look in full sun."""

    sky: Color
    haze: Color
    cloud: Color
    water: Color
    grass: Color
    blossom: Color
    foliage: tuple[Color, ...]


SEASONS = (
    Season(  # summer
        sky=(84, 146, 216),
        haze=(186, 210, 226),
        cloud=(250, 249, 244),
        water=(22, 62, 66),
        grass=(164, 186, 78),
        blossom=(244, 214, 70),
        foliage=((138, 172, 62), (104, 150, 66), (172, 190, 76), (92, 136, 78)),
    ),
    Season(  # autumn
        sky=(98, 150, 204),
        haze=(208, 212, 214),
        cloud=(250, 244, 232),
        water=(30, 54, 62),
        grass=(196, 178, 92),
        blossom=(236, 226, 200),
        foliage=((234, 178, 60), (214, 120, 48), (168, 168, 66), (112, 140, 68), (206, 160, 62)),
    ),
    Season(  # spring
        sky=(112, 168, 224),
        haze=(204, 222, 230),
        cloud=(250, 250, 250),
        water=(34, 72, 68),
        grass=(158, 196, 84),
        blossom=(226, 150, 206),
        foliage=((170, 202, 86), (132, 180, 80), (194, 208, 104), (104, 156, 88)),
    ),
    Season(  # a summer's evening
        sky=(120, 150, 192),
        haze=(238, 208, 166),
        cloud=(252, 222, 184),
        water=(36, 54, 60),
        grass=(196, 184, 80),
        blossom=(248, 232, 190),
        foliage=((178, 172, 60), (138, 150, 58), (204, 178, 70), (116, 134, 66)),
    ),
)


def lit(colors: Any, light: Any) -> np.ndarray:
    """Colors under `light`, from 0 in the bluish shade to 1 in the sun."""
    colors = np.asarray(colors, np.float32)
    return mix(colors * _SHADE, colors, np.clip(light, 0, 1.15))


_BARK = (58, 48, 40)
_CATTAIL = (128, 82, 46)
_LILY_PAD = (126, 168, 84)


def paint_tree(
    canvas: Canvas,
    rng: np.random.Generator,
    season: Season,
    foot: complex,
    height: float,
    *,
    sun: complex,
    haze: float,
    leaf: float,
) -> None:
    """A crown of boughs, each of sprays, each of leaves, and all brighter on their sunny side."""
    color = season.foliage[rng.integers(len(season.foliage))]
    radius = 0.4 * height
    slimness = rng.uniform(0.6, 1.0) if height > 90 else rng.uniform(1.0, 1.5)
    spread = in_disk(rng, 16)
    spread = spread[spread.imag.argsort(kind="stable")]
    boughs = foot - 0.5j * height + radius * (slimness * spread.real + 1j * spread.imag)
    light = rng.uniform(0.36, 0.52) + 0.26 * (spread / sun).real + rng.uniform(-0.08, 0.08, 16)

    fork = foot - 0.22j * height + rng.uniform(-0.03, 0.03) * height
    bark = mix(_BARK, season.haze, haze)
    canvas.trace(np.array([foot, fork]), bark, width=height / 36)
    canvas.trace(np.stack([np.full(16, fork), boughs], axis=1), bark, width=height / 130)

    # Looking a leaf's color up is much quicker than mixing it.
    ramp = mix(lit(color, np.arange(0, 1.15, 0.01)), season.haze, haze).clip(0, 255)

    def shaded(light: np.ndarray) -> np.ndarray:
        return ramp.astype(np.uint8).take((100 * light).astype(int), axis=0, mode="clip")

    sprays, light = _branch(rng, boughs, light, 12, 0.36 * radius, sun, contrast=0.26)
    canvas.scatter(sprays + 0.04j * radius, shaded(0.3 * light), int(0.06 * radius) + 1, rng)
    count = 3 + int(0.008 * (radius / leaf) ** 2)
    leaves, light = _branch(rng, sprays, light, count, 0.15 * radius, sun, contrast=0.22)
    canvas.scatter(leaves, shaded(light * rng.uniform(0.7, 1.3, len(light))), leaf, rng)


def _branch(
    rng: np.random.Generator,
    centers: np.ndarray,
    light: np.ndarray,
    count: int,
    radius: float,
    sun: complex,
    *,
    contrast: float,
) -> tuple[np.ndarray, np.ndarray]:
    """`count` points in a flattened cluster around each center, and the light on each."""
    spread = in_disk(rng, len(centers), count)
    points = centers[:, np.newaxis] + radius * (spread.real + 0.7j * spread.imag)
    return points.ravel(), (light[:, np.newaxis] + contrast * (spread / sun).real).ravel()


def paint_blades(
    canvas: Canvas,
    rng: np.random.Generator,
    color: Any,
    roots: np.ndarray,
    lengths: np.ndarray,
    *,
    width: float,
    pieces: int = 1,
) -> None:
    """Tapering blades that arch over. In several `pieces`, they brighten toward the tip."""
    count = len(roots)
    along = np.linspace(0, 1, 3 * pieces + 1)
    lean = rng.uniform(-1, 1, (count, 1))
    angles = 0.22 * lean + (lean + rng.uniform(-0.4, 0.4, (count, 1))) ** 3 * along**2.5
    directions = -1j * np.exp(1j * angles)
    spines = roots[:, np.newaxis] + directions.cumsum(axis=1) * lengths[:, np.newaxis] / len(along)
    sides = 1j * directions * width * rng.uniform(0.5, 1, (count, 1)) * (1 - along**2.5)
    piece = 3 * np.arange(pieces)[:, np.newaxis] + np.arange(4)
    outlines = np.concatenate([(spines - sides)[:, piece], (spines + sides)[:, piece[:, ::-1]]], -1)
    # Those painted first stand behind the others, in their shade.
    light = np.linspace(0.45, 0.95, count) + rng.uniform(-0.3, 0.25, count)
    light = light[:, np.newaxis] * np.linspace(1, 0.35, pieces)[::-1]
    colors = vary(np.tile(color, (count, 1)), rng, shade=0.05, tint=0.1)
    canvas.fill(outlines, lit(colors[:, np.newaxis], light))


def paint_reeds(
    canvas: Canvas, rng: np.random.Generator, season: Season, foot: complex, height: float
) -> None:
    """A stand of reeds and cattails."""
    roots = foot + 0.3 * height * in_disk(rng, 70).real + 1j * rng.uniform(0, 25, 70)
    for root in roots[:6]:
        rise = height * complex(rng.uniform(-0.14, 0.14), -rng.uniform(0.8, 1.1))
        canvas.trace(root + rise * np.array([0, 1.07]), lit(season.grass, 0.5), width=height / 190)
        for shift, girth, light in ((0, 0.015, 0.4), (0.003, 0.01, 0.75), (0.006, 0.004, 1.1)):
            head = root + rise * (np.array([0.88, 0.99]) + 1j * shift)
            canvas.trace(head, lit(_CATTAIL, light), width=1.7 * girth * height)
    lengths = height * rng.uniform(0.35, 1.05, len(roots))
    paint_blades(canvas, rng, season.grass, roots, lengths, width=height / 85, pieces=8)


def paint_lilies(
    canvas: Canvas, rng: np.random.Generator, center: complex, size: float, count: int
) -> None:
    """A raft of notched pads of about `size`, seen at a slant, with a flower or two."""
    spread = in_disk(rng, count)
    spread = spread[spread.imag.argsort(kind="stable")]
    centers = center + size * (6 * spread.real + 1.5j * spread.imag)
    tones = lit(mix(_LILY_PAD, (176, 178, 84), rng.random(count) ** 2), rng.uniform(0.6, 1, count))
    for middle, tone in zip(centers, tones, strict=True):
        rim = np.exp(1j * (rng.uniform(0, 6.3) + np.linspace(0.2, 6.1, 25)))
        rim *= size * rng.uniform(0.55, 1.1) * rng.uniform(0.97, 1.03, len(rim))
        rim = rim.real + 0.34j * rim.imag
        pad = middle + np.append(rim, 0)
        canvas.fill(np.stack([pad + 0.06j * size, pad]), [0.25 * tone, 1.12 * tone])
        canvas.fill(middle + 0.9 * (pad - middle), tone)
        canvas.trace(middle + np.outer(rim[2::3], [0, 0.85]), 1.14 * tone, width=0.5)
    for middle in centers[rng.integers(count, size=2)]:
        for petals, reach, color in ((9, 1.5, (214, 160, 184)), (6, 1.0, (252, 236, 240))):
            turns = -0.3j * size * np.exp(1j * reach * np.linspace(-1, 1, petals))
            canvas.fill(middle + np.outer(turns, ellipse(1, 1, 0.3)), color)
        canvas.fill(ellipse(middle - 0.1j * size, 0.12 * size, 0.08 * size), (246, 198, 60))
