"""The built-in scenery: a wooded bank, its reflection in the river, and the shallows in front."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Canvas, Color, Layer, billows, ellipse, in_disk, mix, vary
from dragonfly_env.builtin.flights import FRAME_SHAPE

_SHADE = np.array([0.1, 0.15, 0.26], np.float32)
_BARK = (58, 48, 40)
_CATTAIL = (128, 82, 46)
_LILY_PAD = (126, 168, 84)
_GRANITE = (196, 186, 168)
_MOSS = (128, 144, 70)
_GRAIN_SIZE = 384
_, _HEIGHT, _WIDTH = FRAME_SHAPE
_SHADOW_DROP = 7
_TILE = 256
# Each train of waves: crests in a tile, radians a frame, and how far it bends the mirror in pixels.
_TRAINS = ((9, 0.23, 9.0), (30, 0.61, 8.0))


class Season(NamedTuple):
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


class Riverbank:
    """The scenery of one seed. All but the water is still, and is painted once."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        season = SEASONS[seed % len(SEASONS)]
        sun = complex(np.exp(1j * (rng.uniform(-0.8, 0.8) - np.pi / 2)))
        waterline = int(rng.uniform(310, 390))
        depth = _HEIGHT - waterline

        sky = _paint_sky(rng, season, waterline + 120)
        bank = Layer(_Painter(waterline, rng, season, sun).far_bank()).over(sky[-waterline:])
        shallows = _Painter(_HEIGHT, rng, season, sun).shallows(waterline)
        self._bank = Layer(shallows[:waterline]).over(bank)
        self._shallows = Layer(shallows[waterline:])

        # Still water shows less of the mirror the nearer it is, and shade under what stands in it.
        mirrored = cv2.blur(np.concatenate([sky[:-waterline], bank])[::-1][:depth], (3, 5))
        cover = np.pad(shallows[waterline:, :, 3], ((_SHADOW_DROP, 0), (0, 0)))[:depth]
        shine = np.linspace([0.8], [0.48], depth, dtype=np.float32)
        shine = shine * (1 - cv2.blur(cover, (7, 13)) * np.float32(0.0035))
        depths = cv2.repeat(np.array([[season.water]], np.uint8), depth, _WIDTH)
        self._water = Water(rng, cv2.blendLinear(mirrored, depths, shine, 1 - shine))

    def at(self, stage: int) -> np.ndarray:
        """A new RGB picture of the scenery in one frame."""
        return np.concatenate([self._bank, self._shallows.over(self._water.at(stage))])


class _Painter(Canvas):
    """A canvas as wide as the frame, for plants and stones. `sun` is the way to the light."""

    def __init__(self, height: int, rng: np.random.Generator, season: Season, sun: complex) -> None:
        super().__init__(_WIDTH, height)
        self.rng, self.season, self.sun = rng, season, sun

    def far_bank(self) -> np.ndarray:
        """Hills, woods and the shore, in RGBA."""
        rng, height, width = self.rng, self.height, self.width
        self._paint_hills()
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
                    self._paint_tree(foot, size, haze=haze, leaf=leaf)
        self._paint_shore()
        return self.finish()

    def shallows(self, waterline: int) -> np.ndarray:
        """Lilies, stones and reeds, in RGBA the size of the frame. They leave its middle open."""
        rng = self.rng
        for nearness in np.sort(rng.uniform((0.2, 0.4, 0.65), (0.4, 0.65, 0.85))):
            x, y = rng.uniform(100, _WIDTH - 100), waterline + nearness * (_HEIGHT - waterline)
            self._paint_lilies(complex(x, y), 6 + 30 * nearness, int(rng.integers(8, 18)))
        # One corner has stones and low reeds, and the other a tall stand.
        middle, outward = _WIDTH / 2, rng.choice([-1, 1]) * _WIDTH / 2
        spread = in_disk(rng, 16)
        feet = middle - 0.68 * outward + 230 * spread.real + 1j * (_HEIGHT - 40 + 60 * spread.imag)
        self._paint_stones(feet, 14 + 46 * rng.random(16) ** 1.5)
        for place, height in ((0.76, 260), (0.94, 420), (-0.96, 240)):
            foot = complex(middle + place * outward + rng.uniform(-50, 50), _HEIGHT + 10)
            self._paint_reeds(foot, height * rng.uniform(0.85, 1.15))
        return self.finish()

    def _paint_hills(self) -> None:
        rng, season = self.rng, self.season
        xs = np.linspace(0, self.width, 320)
        distance = mix(season.haze, season.sky, 0.3)
        for rise, haze in ((0.5, 0.8), (0.36, 0.62), (0.1, 0.25)):
            relief = billows(rng, len(xs), 1, cells=(4, 1), octaves=6)[0]
            ridge = xs + 1j * self.height * (1 - rise * (1 + 0.2 * relief))
            outline = np.append(ridge, np.array([self.width, 0]) + 1j * self.height)
            self.fill(outline, mix(lit(season.grass, 0.3), distance, haze))
            # Far woods, as a stipple that thins out down the slope.
            spots = rng.choice(ridge, 2500) + 3 * in_disk(rng, 2500) + 70j * rng.random(2500) ** 1.5
            woods = mix(lit(season.grass, rng.uniform(0.1, 0.55, 2500)), distance, haze)
            self.scatter(spots + 2j, woods, 2.5, rng)

    def _paint_shore(self) -> None:
        rng, season, width, height = self.rng, self.season, _WIDTH, self.height
        sunshine, swell = billows(rng, width, 2, cells=(12, 2), octaves=4)
        xs, ups = rng.integers(0, width, 14000), np.sort(rng.random(14000))[::-1]
        light = (0.72 + 0.3 * sunshine[xs]) * np.minimum(0.1 + 3 * ups, 1)
        turf = vary(lit(season.grass, light), rng, shade=0.25, tint=0.06)
        self.scatter(xs + 1j * (height - ups * (19 + 7 * swell[xs])), turf, 1.6, rng)

        beds = rng.uniform(0, width, (14, 1)) + 40 * in_disk(rng, 14, 60).real
        roots = beds.ravel() + 1j * (height - rng.uniform(0, 6, beds.size))
        self._paint_blades(roots, rng.uniform(12, 42, beds.size), width=0.7)
        drifts = rng.uniform(0, width, (10, 1)) + 1j * (height - 20)
        spread = in_disk(rng, 10, 40)
        flowers = (drifts + 45 * spread.real + 8j * spread.imag).ravel()
        self.scatter(flowers, lit(season.blossom, rng.uniform(0.6, 1, len(flowers))), 0.9, rng)
        heaps = (rng.uniform(0, width, (7, 1)) + rng.uniform(-50, 50, (7, 5))).ravel()
        self._paint_stones(heaps + 1j * (height - 2), 4 + 13 * rng.random(35) ** 2)

    def _paint_tree(self, foot: complex, height: float, *, haze: float, leaf: float) -> None:
        """A crown of boughs, each of sprays, each of leaves, all brighter on their sunny side."""
        rng, season, sun = self.rng, self.season, self.sun
        color = season.foliage[rng.integers(len(season.foliage))]
        radius = 0.4 * height
        slimness = rng.uniform(0.6, 1.0) if height > 90 else rng.uniform(1.0, 1.5)
        spread = in_disk(rng, 16)
        spread = spread[spread.imag.argsort(kind="stable")]
        boughs = foot - 0.5j * height + radius * (slimness * spread.real + 1j * spread.imag)
        light = rng.uniform(0.36, 0.52) + 0.26 * (spread / sun).real + rng.uniform(-0.08, 0.08, 16)

        fork = foot - 0.22j * height + rng.uniform(-0.03, 0.03) * height
        bark = mix(_BARK, season.haze, haze)
        self.trace(np.array([foot, fork]), bark, width=height / 36)
        self.trace(np.stack([np.full(16, fork), boughs], axis=1), bark, width=height / 130)

        # Looking a leaf's color up is much quicker than mixing it.
        ramp = mix(lit(color, np.arange(0, 1.15, 0.01)), season.haze, haze).clip(0, 255)

        def shaded(light: np.ndarray) -> np.ndarray:
            return ramp.astype(np.uint8).take((100 * light).astype(int), axis=0, mode="clip")

        sprays, light = self._branch(boughs, light, 12, 0.36 * radius, contrast=0.26)
        self.scatter(sprays + 0.04j * radius, shaded(0.3 * light), int(0.06 * radius) + 1, rng)
        count = 3 + int(0.008 * (radius / leaf) ** 2)
        leaves, light = self._branch(sprays, light, count, 0.15 * radius, contrast=0.22)
        self.scatter(leaves, shaded(light * rng.uniform(0.7, 1.3, len(light))), leaf, rng)

    def _branch(self, centers: Any, light: Any, count: int, radius: float, contrast: float) -> Any:
        """`count` points in a flattened cluster around each center, and the light on each."""
        spread = in_disk(self.rng, len(centers), count)
        points = centers[:, np.newaxis] + radius * (spread.real + 0.7j * spread.imag)
        return points.ravel(), (light[:, np.newaxis] + contrast * (spread / self.sun).real).ravel()

    def _paint_blades(self, roots: Any, lengths: Any, *, width: float, pieces: int = 1) -> None:
        """Tapering blades that arch over. In several `pieces`, they brighten toward the tip."""
        rng, count = self.rng, len(roots)
        along = np.linspace(0, 1, 3 * pieces + 1)
        lean = rng.uniform(-1, 1, (count, 1))
        angles = 0.22 * lean + (lean + rng.uniform(-0.4, 0.4, (count, 1))) ** 3 * along**2.5
        ways = -1j * np.exp(1j * angles)
        spines = roots[:, np.newaxis] + ways.cumsum(axis=1) * lengths[:, np.newaxis] / len(along)
        sides = 1j * ways * width * rng.uniform(0.5, 1, (count, 1)) * (1 - along**2.5)
        piece = 3 * np.arange(pieces)[:, np.newaxis] + np.arange(4)
        outlines = np.dstack([(spines - sides)[:, piece], (spines + sides)[:, piece[:, ::-1]]])
        # Those painted first stand behind the others, in their shade.
        light = np.linspace(0.45, 0.95, count) + rng.uniform(-0.3, 0.25, count)
        light = light[:, np.newaxis] * np.linspace(1, 0.35, pieces)[::-1]
        colors = vary(np.tile(self.season.grass, (count, 1)), rng, shade=0.05, tint=0.1)
        self.fill(outlines, lit(colors[:, np.newaxis], light))

    def _paint_reeds(self, foot: complex, height: float) -> None:
        """A stand of reeds and cattails."""
        rng, stem = self.rng, lit(self.season.grass, 0.5)
        roots = foot + 0.3 * height * in_disk(rng, 70).real + 1j * rng.uniform(0, 25, 70)
        for root in roots[:6]:
            rise = height * complex(rng.uniform(-0.14, 0.14), -rng.uniform(0.8, 1.1))
            self.trace(root + rise * np.array([0, 1.07]), stem, width=height / 190)
            for shift, girth, light in ((0, 0.015, 0.4), (0.003, 0.01, 0.75), (0.006, 0.004, 1.1)):
                head = root + rise * (np.array([0.88, 0.99]) + 1j * shift)
                self.trace(head, lit(_CATTAIL, light), width=1.7 * girth * height)
        lengths = height * rng.uniform(0.35, 1.05, len(roots))
        self._paint_blades(roots, lengths, width=height / 85, pieces=8)

    def _paint_lilies(self, center: complex, size: float, count: int) -> None:
        """A raft of notched pads of about `size`, seen at a slant, with a flower or two."""
        rng = self.rng
        spread = in_disk(rng, count)
        spread = spread[spread.imag.argsort(kind="stable")]
        centers = center + size * (6 * spread.real + 1.5j * spread.imag)
        greens = mix(_LILY_PAD, (176, 178, 84), rng.random(count) ** 2)
        tones = lit(greens, rng.uniform(0.6, 1, count))
        for middle, tone in zip(centers, tones, strict=True):
            rim = np.exp(1j * (rng.uniform(0, 6.3) + np.linspace(0.2, 6.1, 25)))
            rim *= size * rng.uniform(0.55, 1.1) * rng.uniform(0.97, 1.03, len(rim))
            rim = rim.real + 0.34j * rim.imag
            pad = middle + np.append(rim, 0)
            self.fill(np.stack([pad + 0.06j * size, pad]), [0.25 * tone, 1.12 * tone])
            self.fill(middle + 0.9 * (pad - middle), tone)
            self.trace(middle + np.outer(rim[2::3], [0, 0.85]), 1.14 * tone, width=0.5)
        for middle in centers[rng.integers(count, size=2)]:
            for petals, reach, color in ((9, 1.5, (214, 160, 184)), (6, 1.0, (252, 236, 240))):
                turns = -0.3j * size * np.exp(1j * reach * np.linspace(-1, 1, petals))
                self.fill(middle + np.outer(turns, ellipse(1, 1, 0.3)), color)
            self.fill(ellipse(middle - 0.1j * size, 0.12 * size, 0.08 * size), (246, 198, 60))

    def _paint_stones(self, feet: np.ndarray, radii: np.ndarray) -> None:
        """A stone of each radius, up to 60 pixels. A foot is the middle of its waterline."""
        rng = self.rng
        grain = billows(rng, _GRAIN_SIZE, _GRAIN_SIZE, cells=(6, 6), octaves=7)
        # Stones at one depth are tied, and the default sort orders ties differently on each CPU.
        for stone in feet.imag.argsort(kind="stable"):
            half_width = int(radii[stone] * self.zoom)
            height = int(half_width * rng.uniform(0.9, 1.3))
            row, column = rng.integers(_GRAIN_SIZE - 2 * half_width, size=2)
            sprite = _stone(rng, grain[row:, column:][:height, : 2 * half_width], self.sun)
            self.paste(sprite, feet[stone] - complex(half_width, 0.8 * height) / self.zoom)


def lit(colors: Any, light: Any) -> np.ndarray:
    """Colors under `light`, from 0 in the bluish shade to 1 in the sun."""
    colors = np.asarray(colors, np.float32)
    return mix(colors * _SHADE, colors, np.clip(light, 0, 1.15))


def _paint_sky(rng: np.random.Generator, season: Season, height: int) -> np.ndarray:
    """A clouded sky in RGB, with the horizon at its foot."""
    small = (_WIDTH // 3, height // 3)
    altitude = np.linspace(1, 0, small[1], dtype=np.float32)[:, np.newaxis]
    clear = mix(season.haze, season.sky, np.minimum(1.9 * altitude, 1))
    vapor = billows(rng, *small, cells=(6, 6), octaves=6) + rng.uniform(-0.25, 0.1)
    underside = (vapor - np.roll(vapor, 4, axis=0)).clip(-1, 0)
    clouds = np.array(season.cloud, np.float32) * (1 + 0.16 * underside[..., np.newaxis])
    sky = mix(clear, clouds, np.tanh(1.7 * vapor.clip(0)))
    return cv2.resize(sky.astype(np.uint8), (_WIDTH, height))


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
            parts = [cv2.resize(strength * part, (width, height)) for part in cv2.split(waves)]
            self._trains.append((parts[0], parts[1], speed))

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
