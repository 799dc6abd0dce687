"""The built-in scenery: a wooded bank, its reflection in the river, and the shallows in front."""

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Canvas, Layer, billows, in_disk, mix, vary
from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.builtin.plants import (
    SEASONS,
    Season,
    lit,
    paint_blades,
    paint_lilies,
    paint_reeds,
    paint_tree,
)

_, _HEIGHT, _WIDTH = FRAME_SHAPE
_SHADOW_DROP = 7


class Riverbank:
    """The scenery of one seed. All but the water is still, and is painted once."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        season = SEASONS[seed % len(SEASONS)]
        sun = complex(np.exp(1j * (rng.uniform(-0.8, 0.8) - np.pi / 2)))
        waterline = int(rng.uniform(310, 390))
        depth = _HEIGHT - waterline

        sky = paint_sky(rng, season, _WIDTH, waterline + 120)
        bank = paint_far_bank(rng, season, sky[-waterline:], sun)
        shallows = _paint_shallows(rng, season, sun, waterline)
        mirrored = np.concatenate([sky[:-waterline], bank])[::-1][:depth]
        self._bank = Layer(shallows[:waterline]).over(bank)
        self._water = Water(rng, _reflect(mirrored, season, shallows[waterline:, :, 3]))
        self._shallows = Layer(shallows[waterline:])

    def at(self, stage: int) -> np.ndarray:
        """A new RGB picture of the scenery in one frame."""
        return np.concatenate([self._bank, self._shallows.over(self._water.at(stage))])


def _reflect(mirrored: np.ndarray, season: Season, cover: np.ndarray) -> np.ndarray:
    """What still water shows: less of the mirror the nearer it is, and shade under its `cover`."""
    depth = len(mirrored)
    shade = cv2.blur(np.pad(cover, ((_SHADOW_DROP, 0), (0, 0)))[:depth], (7, 13))
    shine = np.linspace([0.8], [0.48], depth, dtype=np.float32) * (1 - shade * np.float32(0.0035))
    depths = cv2.repeat(np.array([[season.water]], np.uint8), depth, _WIDTH)
    return cv2.blendLinear(cv2.blur(mirrored, (3, 5)), depths, shine, 1 - shine)


def _paint_shallows(
    rng: np.random.Generator, season: Season, sun: complex, waterline: int
) -> np.ndarray:
    """Lilies, stones and reeds, in RGBA the size of the frame. They leave its middle open."""
    canvas = Canvas(_WIDTH, _HEIGHT)
    for nearness in np.sort(rng.uniform((0.2, 0.4, 0.65), (0.4, 0.65, 0.85))):
        center = complex(
            rng.uniform(100, _WIDTH - 100), waterline + nearness * (_HEIGHT - waterline)
        )
        paint_lilies(canvas, rng, center, 6 + 30 * nearness, int(rng.integers(8, 18)))
    # One corner has stones and low reeds, and the other a tall stand.
    middle, outward = _WIDTH / 2, rng.choice([-1, 1]) * _WIDTH / 2
    spread = in_disk(rng, 16)
    feet = middle - 0.68 * outward + 230 * spread.real + 1j * (_HEIGHT - 40 + 60 * spread.imag)
    paint_stones(canvas, rng, feet, 14 + 46 * rng.random(16) ** 1.5, sun)
    for place, height in ((0.76, 260), (0.94, 420), (-0.96, 240)):
        foot = complex(middle + place * outward + rng.uniform(-50, 50), _HEIGHT + 10)
        paint_reeds(canvas, rng, season, foot, height * rng.uniform(0.85, 1.15))
    return canvas.finish()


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


_GRANITE = (196, 186, 168)
_MOSS = (128, 144, 70)
_GRAIN_SIZE = 384


def paint_stones(
    canvas: Canvas, rng: np.random.Generator, feet: np.ndarray, radii: np.ndarray, sun: complex
) -> None:
    """A stone of each radius, up to 60 pixels, with the middle of its waterline at each foot."""
    grain = billows(rng, _GRAIN_SIZE, _GRAIN_SIZE, cells=(6, 6), octaves=7)
    # Stones at one depth are tied, and the default sort orders ties differently on each CPU.
    for stone in feet.imag.argsort(kind="stable"):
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


_TILE = 256

# Each train of waves: crests in a tile, radians a frame, and how far it bends the mirror in pixels.
_TRAINS = ((9, 0.23, 9.0), (30, 0.61, 8.0))


class Water:
    """Waves over `reflection`, the RGB picture that still water would show, far edge at the top."""

    def __init__(self, rng: np.random.Generator, reflection: np.ndarray) -> None:
        height, width = reflection.shape[:2]
        # OpenCV remaps four channels faster than three.
        self._reflection = cv2.cvtColor(reflection, cv2.COLOR_RGB2RGBA)
        self._xs, self._ys = np.meshgrid(*(np.arange(n, dtype=np.float32) for n in (width, height)))
        # In perspective, waves shrink and crowd together toward the far bank.
        nearness = 0.22 + 0.78 * self._ys[:, :1] / height
        across = (self._xs[:, ::4] - width / 2) * 0.2 / nearness
        away = np.broadcast_to(250 / nearness**0.8, across.shape).copy()
        strength = rng.uniform(0.7, 1.2) * nearness
        self._trains = []
        for crests, speed, bend in _TRAINS:
            tile = bend * _wave_tile(rng, crests)
            waves = cv2.remap(tile, across, away, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            real, imaginary = (
                cv2.resize(strength * part, (width, height)) for part in cv2.split(waves)
            )
            self._trains.append((real, imaginary, speed))

    def at(self, stage: int) -> np.ndarray:
        """The surface in one frame, in RGB."""
        swell, ripples = (
            cv2.addWeighted(real, np.cos(speed * stage), imaginary, np.sin(speed * stage), 0)
            for real, imaginary, speed in self._trains
        )
        tilt = cv2.add(swell, ripples)
        xs, ys = cv2.scaleAdd(ripples, 0.5, self._xs), cv2.scaleAdd(tilt, 1.3, self._ys)
        bent = cv2.remap(self._reflection, xs, ys, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
        # A slope that faces away reflects more of the sky.
        sheen = cv2.cvtColor(cv2.convertScaleAbs(tilt, alpha=0.7, beta=128), cv2.COLOR_GRAY2RGB)
        return cv2.multiply(cv2.cvtColor(bent, cv2.COLOR_RGBA2RGB), sheen, scale=1 / 128)


def _wave_tile(rng: np.random.Generator, crests: int) -> np.ndarray:
    """The real and imaginary parts of a seamless field of waves that all run about one way."""
    frequencies = np.fft.fftfreq(_TILE, 1 / _TILE) / crests
    spectrum = np.exp(-2.5 * frequencies**2 - 4 * (frequencies[:, np.newaxis] - 1) ** 2)
    waves = np.fft.ifft2(spectrum * np.exp(2j * np.pi * rng.random(spectrum.shape)))
    return (np.dstack([waves.real, waves.imag]) / waves.real.std()).astype(np.float32)
