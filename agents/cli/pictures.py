"""Touches that the contact sheet and the plan's videos share."""

import cv2
import numpy as np

from dragonfly_env.envs.render import Color


def fit(picture: np.ndarray, side: int) -> np.ndarray:
    """`picture`, resized so that its longer side is `side`."""
    height, width = picture.shape[:2]
    zoom = side / max(height, width)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def write_label(
    picture: np.ndarray, text: str, row: int = 0, color: Color = (255, 255, 255)
) -> None:
    """Write `text` on a dark patch in the top left corner, on line `row`."""
    font, size, top = cv2.FONT_HERSHEY_SIMPLEX, 0.5, 22 * row
    (width, _), _ = cv2.getTextSize(text, font, size, 1)
    picture[top : top + 22, : width + 12] //= 4
    cv2.putText(picture, text, (6, top + 16), font, size, color, 1, cv2.LINE_AA)
