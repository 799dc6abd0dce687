"""Other things that fly: butterflies, bumblebees and drifting leaves.

The insects fly just as the dragonfly does, so only their shapes tell them from it.
"""

from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np

from dragonfly_env.builtin.canvas import Canvas, ellipse, mix
from dragonfly_env.builtin.dragonfly import headings
from dragonfly_env.builtin.flights import FRAME_SHAPE, candidate_flights
from dragonfly_env.builtin.seasons import Color
from dragonfly_env.builtin.sprites import CENTER, REACH, both_sides, paint_sprite

_STAGES, _HEIGHT, _WIDTH = FRAME_SHAPE
_POSES = 5
_DARK = (24, 18, 18)


@dataclass(frozen=True)
class Distractor:
    """One flying thing: its kind, which of the kind's colors it has, and its flight."""

    kind: str
    variety: int
    positions: np.ndarray
    angles: np.ndarray

    def paint(self, frame: np.ndarray, stage: int) -> None:
        """Paint it on the frame of `stage`."""
        sprite = _sprite(self.kind, self.variety, (stage + self.variety) % _POSES)
        paint_sprite(frame, sprite, self.positions[stage], self.angles[stage])


def draw_distractors(count: int, seed: int) -> list[Distractor]:
    """The first `count` of an endless series, so that a higher count only adds to a lower one."""
    chance = Random(seed).random
    first_kind = int(chance() * len(_KINDS))
    distractors = []
    for number in range(count):
        kind = list(_KINDS)[(first_kind + number) % len(_KINDS)]
        variety, own_seed = int(chance() * len(_KINDS[kind][1])), int(chance() * 2**48)
        if kind == "leaf":
            positions, angles = _drift(Random(own_seed))
        else:
            positions = next(candidate_flights(own_seed, "medium"))
            angles = headings(positions)
        distractors.append(Distractor(kind, variety, positions, angles))
    return distractors


def _drift(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """A leaf blows across, swinging and turning. Past an edge it comes back at the opposite one."""
    x, y, speed, way, fall, phase, spin = (random.random() for _ in range(7))
    stages = np.arange(_STAGES)
    swing = np.sin(0.7 * stages + 2 * np.pi * phase)
    xs = _WIDTH * x + np.sign(way - 0.5) * (30 + 30 * speed) * stages + 25 * swing
    ys = _HEIGHT * y + (6 + 16 * fall) * stages - 30 * swing**2
    wrapped = np.column_stack([xs, ys]) % (_WIDTH + REACH, _HEIGHT + REACH) - REACH / 2
    return wrapped.round().astype(np.int64), (spin - 0.5) * stages + 0.6 * swing


@cache
def _sprite(kind: str, variety: int, pose: int) -> np.ndarray:
    canvas = Canvas(2 * REACH, 2 * REACH, zoom=4)
    paint, colors = _KINDS[kind]
    paint(canvas, colors[variety], 2 * np.pi * pose / _POSES)
    return canvas.finish()


def _paint_butterfly(canvas: Canvas, color: Color, phase: float) -> None:
    spread = 0.8 + 0.2 * np.cos(2 * phase)

    def wings(shape: np.ndarray) -> np.ndarray:
        return both_sides(shape.real + 1j * spread * shape.imag)

    along = np.linspace(0, 1, 25)
    # Each wing is a fan from the body: its middle angle, half its opening, and its length.
    for middle, opening, length in ((2.25, 0.75, 29), (1.15, 0.58, 41)):
        fan = np.exp(1j * (middle + opening * (2 * along - 1)))
        edge = length * fan * np.sin(np.pi * along) ** 0.3 * (1.06 - 0.16 * along)
        canvas.fill(wings(edge), _DARK)
        canvas.fill(wings(0.83 * edge), color)
        canvas.fill(wings(0.4 * edge), mix(color, _DARK, 0.22))
        canvas.trace(wings(np.outer(edge[4:-3:4], [0, 0.9])), _DARK, width=0.4)
        canvas.fill(wings(ellipse(0.915 * edge[4:-3:3], 1.1, 1.1)), (250, 246, 236))
    canvas.trace(both_sides(np.array([13, 22 + 3j, 27 + 7j])), _DARK, width=0.6)
    body = ellipse(np.array([-7, 5, 12.5]), np.array([11, 6, 2.6]), np.array([2.2, 3.2, 2.6]))
    canvas.fill(CENTER + body, (52, 40, 34))


def _paint_bumblebee(canvas: Canvas, color: Color, phase: float) -> None:
    legs = [[13, 20 + 14j, 27 + 16j], [7, 6 + 18j, 1 + 23j], [0, -10 + 19j, -19 + 22j]]
    canvas.trace(both_sides(np.array(legs)), _DARK, width=1.3)
    canvas.trace(both_sides(np.array([26 + 2j, 32 + 5j, 35 + 10j])), _DARK, width=0.8)
    # From the tail to the head: each band's middle, half length, half width and color.
    for middle, length, girth, paint in (
        (-22, 8, 10, (240, 236, 226)),
        (-14, 10, 15, _DARK),
        (-7, 8, 16, color),
        (-1, 6, 14, _DARK),
        (23, 5.5, 7, _DARK),
        (13, 8, 12, color),
        (7, 9, 13, _DARK),
    ):
        fur = np.exp(2j * np.pi * np.linspace(0, 1, 91)) * (1 + 0.05 * (-1) ** np.arange(91))
        canvas.fill(CENTER + middle + length * fur.real + 1j * girth * fur.imag, paint)
    wing = 8 + 8j + ellipse(13, 13, 5) * np.exp(1j * (2.1 + 0.25 * np.sin(phase)))
    canvas.fill(both_sides(wing), (214, 206, 190), opacity=0.6)
    canvas.trace(both_sides(wing), _DARK, width=0.3, opacity=0.7)


def _paint_leaf(canvas: Canvas, color: Color, phase: float) -> None:
    along = np.linspace(0, 1, 29)
    midrib = 68 * along - 32 + 5j * np.sin(np.pi * along)
    # It rolls as it falls, which narrows it. Every other point is a tooth of its edge.
    girth = (
        (16 + 4 * np.cos(phase)) * np.sin(np.pi * along**0.75) * (1 - 0.08 * (np.arange(29) % 2))
    )
    for side, paint in ((1j, mix(color, _DARK, 0.2)), (-1j, color)):
        half = CENTER + np.concatenate([midrib + side * girth, midrib[::-1]])
        canvas.fill(half, paint)
        veins = np.column_stack([midrib[2:22:4], (midrib + 0.85 * side * girth)[6:26:4]])
        canvas.trace(CENTER + veins, mix(color, _DARK, 0.5), width=0.5)
        canvas.trace(half, mix(color, _DARK, 0.7), width=0.6)
    canvas.trace(CENTER + np.array([-43 - 4j, -32]), mix(color, _DARK, 0.6), width=1.3)


_KINDS = {
    "butterfly": (_paint_butterfly, ((250, 150, 36), (248, 244, 226), (250, 222, 70))),
    "bumblebee": (_paint_bumblebee, ((250, 204, 40), (236, 150, 40))),
    "leaf": (_paint_leaf, ((244, 196, 60), (226, 104, 40), (190, 206, 84))),
}
