"""The built-in scenery: a wooded bank, its reflection in the river, and the shallows in front."""

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Canvas, Layer, in_disk
from dragonfly_env.builtin.far_bank import paint_far_bank, paint_sky
from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.builtin.plants import paint_lilies, paint_reeds
from dragonfly_env.builtin.seasons import SEASONS, Season
from dragonfly_env.builtin.stones import paint_stones
from dragonfly_env.builtin.water import Water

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
