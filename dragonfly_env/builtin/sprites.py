"""Small pictures that are turned and laid over a frame."""

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Layer

REACH = 64
"""Every sprite lies within this many pixels of its center."""

CENTER = complex(REACH, REACH)


def both_sides(points: np.ndarray) -> np.ndarray:
    """Points around a sprite's center, and their mirror images across its long axis."""
    return CENTER + np.stack([points, points.conj()])


def paint_sprite(frame: np.ndarray, sprite: np.ndarray, center: np.ndarray, angle: float) -> None:
    """Lay a square RGBA sprite of any resolution over an RGB or gray frame, turned by `angle`."""
    left, top = int(center[0]) - REACH, int(center[1]) - REACH
    patch = frame[max(top, 0) : max(top + 2 * REACH, 0), max(left, 0) : max(left + 2 * REACH, 0)]
    if not patch.size:
        return
    middle = (len(sprite) - 1) / 2
    turn = cv2.getRotationMatrix2D((middle, middle), -np.degrees(angle), 1)
    turned = cv2.warpAffine(sprite, turn, sprite.shape[:2])
    if len(sprite) != 2 * REACH:
        turned = cv2.resize(turned, (2 * REACH, 2 * REACH), interpolation=cv2.INTER_AREA)
    turned = turned[max(-top, 0) :, max(-left, 0) :][: patch.shape[0], : patch.shape[1]]
    if frame.ndim == 3:
        patch[:] = Layer(turned).over(patch)
    else:
        behind = cv2.multiply(patch, 255 - turned[..., 3], scale=1 / 255)
        patch[:] = cv2.add(behind, cv2.cvtColor(turned, cv2.COLOR_RGBA2GRAY))
