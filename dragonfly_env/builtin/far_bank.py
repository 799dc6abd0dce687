"""Everything above the waterline: sky, hills, woods and the grassy shore."""

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Canvas, Layer, billows, in_disk, mix
from dragonfly_env.builtin.leaves import vary
from dragonfly_env.builtin.plants import paint_blades, paint_tree
from dragonfly_env.builtin.seasons import Season, lit
from dragonfly_env.builtin.stones import paint_stones


def paint_sky(rng: np.random.Generator, season: Season, width: int, height: int) -> np.ndarray:
    """A clouded sky in RGB, with the horizon at its foot."""
    small = (width // 3, height // 3)
    altitude = np.linspace(1, 0, small[1], dtype=np.float32)[:, np.newaxis]
    clear = mix(season.haze, season.sky, np.minimum(1.9 * altitude, 1))
    vapor = billows(rng, *small, cells=(6, 6), octaves=6) + rng.uniform(-0.25, 0.1)
    underside = (vapor - np.roll(vapor, 4, axis=0)).clip(-1, 0)
    clouds = np.array(season.cloud, np.float32) * (1 + 0.16 * underside[..., np.newaxis])
    sky = mix(clear, clouds, np.tanh(1.7 * vapor.clip(0)))
    return cv2.resize(sky.astype(np.uint8), (width, height))


def paint_far_bank(
    rng: np.random.Generator, season: Season, sky: np.ndarray, sun: complex
) -> np.ndarray:
    """The bank in front of `sky`, in RGB. `sun` is the unit vector that points at the light."""
    height, width = sky.shape[:2]
    canvas = Canvas(width, height)
    _paint_hills(canvas, rng, season)
    # The woods stand tall at both sides, and fall away to a view of the hills between.
    clearing = rng.uniform(0.25, 0.75) * width
    # Four rows, from the back to the front. The last is of bushes.
    for count, tallest, setback, haze, leaf in (
        (30, 0.36, 34, 0.5, 1.3),
        (15, 0.68, 28, 0.24, 1.5),
        (8, 1.0, 20, 0.05, 1.8),
        (22, 0.24, 12, 0.02, 1.4),
    ):
        for x in rng.permutation(np.arange(count) + rng.random(count)) * (width / count):
            openness = np.exp(-(((x - clearing) / 230) ** 2))
            size = tallest * height * rng.uniform(0.6, 1.1) * (1 - 0.9 * tallest * openness)
            if size > 0.3 * tallest * height:
                foot = complex(x, height - setback)
                paint_tree(canvas, rng, season, foot, size, sun=sun, haze=haze, leaf=leaf)
    _paint_shore(canvas, rng, season, sun)
    return Layer(canvas.finish()).over(sky)


def _paint_hills(canvas: Canvas, rng: np.random.Generator, season: Season) -> None:
    xs = np.linspace(0, canvas.width, 320)
    distance = mix(season.haze, season.sky, 0.3)
    for rise, haze in ((0.5, 0.8), (0.36, 0.62), (0.1, 0.25)):
        relief = billows(rng, len(xs), 1, cells=(4, 1), octaves=6)[0]
        ridge = xs + 1j * canvas.height * (1 - rise * (1 + 0.2 * relief))
        outline = np.append(ridge, np.array([canvas.width, 0]) + 1j * canvas.height)
        canvas.fill(outline, mix(lit(season.grass, 0.3), distance, haze))
        # Far woods, as a stipple that thins out down the slope.
        points = rng.choice(ridge, 2500) + 3 * in_disk(rng, 2500) + 70j * rng.random(2500) ** 1.5
        woods = mix(lit(season.grass, rng.uniform(0.1, 0.55, 2500)), distance, haze)
        canvas.scatter(points + 2j, woods, 2.5, rng)


def _paint_shore(canvas: Canvas, rng: np.random.Generator, season: Season, sun: complex) -> None:
    width, height = canvas.width, canvas.height
    sunshine, swell = billows(rng, width, 2, cells=(12, 2), octaves=4)
    xs, ups = rng.integers(0, width, 14000), np.sort(rng.random(14000))[::-1]
    light = (0.72 + 0.3 * sunshine[xs]) * np.minimum(0.1 + 3 * ups, 1)
    turf = vary(lit(season.grass, light), rng, shade=0.25, tint=0.06)
    canvas.scatter(xs + 1j * (height - ups * (19 + 7 * swell[xs])), turf, 1.6, rng)

    beds = rng.uniform(0, width, (14, 1)) + 40 * in_disk(rng, 14, 60).real
    roots = beds.ravel() + 1j * (height - rng.uniform(0, 6, beds.size))
    paint_blades(canvas, rng, season.grass, roots, rng.uniform(12, 42, beds.size), width=0.7)
    drifts = rng.uniform(0, width, (10, 1)) + 1j * (height - 20)
    spread = in_disk(rng, 10, 40)
    flowers = (drifts + 45 * spread.real + 8j * spread.imag).ravel()
    canvas.scatter(flowers, lit(season.blossom, rng.uniform(0.6, 1, len(flowers))), 0.9, rng)
    heaps = (rng.uniform(0, width, (7, 1)) + rng.uniform(-50, 50, (7, 5))).ravel()
    paint_stones(canvas, rng, heaps + 1j * (height - 2), 4 + 13 * rng.random(35) ** 2, sun)
