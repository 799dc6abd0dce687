"""The dragonfly, seen from above. Its shapes are in pixels from the target, head toward +x."""

from functools import cache

import numpy as np

from dragonfly_env.builtin.canvas import Canvas, ellipse, mix
from dragonfly_env.builtin.seasons import Color
from dragonfly_env.builtin.sprites import CENTER, REACH, both_sides, paint_sprite

# Body and eyes of a scarlet darter, a blue emperor and a golden skimmer.
_SPECIES = (
    ((244, 62, 36), (170, 44, 34)),
    ((56, 178, 255), (40, 150, 150)),
    ((255, 176, 30), (168, 84, 30)),
)
_DARK = (20, 16, 20)
_MEMBRANE = (240, 246, 252)
_VEIN = (96, 88, 84)

_POSES = 5


def headings(flight: np.ndarray) -> np.ndarray:
    """The angle that it faces in each frame. While it hovers, it turns toward its next dart."""
    steps = np.gradient(flight[:, 0] + 1j * flight[:, 1])
    stages = np.arange(len(steps))
    nearness = 0.3 ** np.abs(stages[:, np.newaxis] - stages)
    return np.angle((nearness * steps).sum(axis=1))


def paint_dragonfly(
    frame: np.ndarray,
    target: np.ndarray,
    heading: float,
    *,
    stage: int,
    seed: int,
    sharp: bool = True,
) -> None:
    """Paint the species that `seed` picks on an RGB or gray frame.

    With `sharp`, the sprite is turned at twice its size. A frame to be shrunk doesn't need that.
    """
    sprite = _sprite(seed % len(_SPECIES), 2 * stage % _POSES, scale=1 + sharp)
    paint_sprite(frame, sprite, target, heading)


@cache
def _sprite(species: int, pose: int, scale: int) -> np.ndarray:
    canvas = Canvas(2 * REACH, 2 * REACH, zoom=4)
    phase = 2 * np.pi * pose / _POSES
    # The hind wings are the broader pair, and beat out of step with the forewings.
    _paint_wings(canvas, root=16, sweep=1.88, chord=0.54, phase=phase + 1.6)
    _paint_wings(canvas, root=22, sweep=1.35, chord=0.44, phase=phase)
    _paint_body(canvas, *_SPECIES[species])
    return canvas.finish(scale=scale)


def _paint_wings(canvas: Canvas, *, root: float, sweep: float, chord: float, phase: float) -> None:
    """A pair of wings. Each is drawn from 0 to 1 along its span, with its chord toward +i."""

    def placed(shape: np.ndarray, lag: float = 0.0) -> np.ndarray:
        length, angle = 45 + 2 * np.cos(phase - lag), sweep + 0.16 * np.sin(phase - lag)
        return both_sides(root + 2j + shape * length * np.exp(1j * angle))

    span = (1 - np.cos(np.linspace(0, np.pi, 16))) / 2
    girth = np.sqrt(span * (1 - span))
    leading = span - 0.08j * girth
    trailing = span + 1j * chord * girth * (1.1 - 0.3 * span)
    outline = np.concatenate([leading, trailing[::-1]])
    veins = leading + np.outer([0.3, 0.62], trailing - leading)
    ribs = np.stack([leading[3:-3], trailing[2:-4]], axis=1)
    wingspot = np.array([0.8, 0.89]) - 0.01j

    canvas.fill(placed(outline, lag=1.3), _MEMBRANE, opacity=0.2)
    canvas.fill(placed(outline), _MEMBRANE, opacity=0.68)
    for lines in (veins, ribs, outline):
        canvas.trace(placed(lines), _VEIN, width=0.25, opacity=0.8)
    canvas.trace(placed(leading), _DARK, width=0.5, opacity=0.9)
    canvas.trace(placed(wingspot), _DARK, width=1.6)


def _paint_body(canvas: Canvas, color: Color, eye_color: Color) -> None:
    legs_and_claspers = [[26, 32 + 8j, 38 + 8j], [23, 27 + 9j, 32 + 11j], [-48, -52 + 2j, -54 + 1j]]
    canvas.trace(both_sides(np.array(legs_and_claspers)), _DARK, width=0.7)
    segments = np.linspace(-46, 9, 9)
    girths = np.array([2.2, 3.0, 3.1, 2.8, 2.7, 2.8, 3.0, 3.4, 4.2])
    _paint_parts(canvas, segments, np.full(9, 4.8), girths, color)
    joints = (segments[:-1] + 3.4)[:, np.newaxis] + np.outer(girths[:-1], [-1j, 1j])
    canvas.trace(CENTER + joints, _DARK, width=0.7)
    face_and_thorax = np.array([36.5, 21])
    _paint_parts(canvas, face_and_thorax, np.array([3.5, 10]), np.array([3.2, 6.2]), color)
    canvas.trace(both_sides(np.array([14 + 2j, 21 + 3j, 28 + 2j])), _DARK, width=0.7)
    _paint_parts(canvas, 34 + np.array([-3.3j, 3.3j]), np.full(2, 4), np.full(2, 3.7), eye_color)


def _paint_parts(
    canvas: Canvas, middles: np.ndarray, lengths: np.ndarray, girths: np.ndarray, color: Color
) -> None:
    """Rounded parts with a dark rim and a highlight, one of which shows on any background."""
    canvas.fill(CENTER + ellipse(middles, lengths + 0.8, girths + 0.8), _DARK)
    for size, paint in ((1, mix(color, _DARK, 0.3)), (0.78, color), (0.36, mix(color, 255, 0.55))):
        canvas.fill(CENTER + ellipse(middles, size * lengths, size * girths), paint)
