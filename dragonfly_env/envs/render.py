"""Pictures of a task: the frame, the lattice, the trackers' squares, the target and the trails."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.models import Lattice

Color = tuple[int, int, int]

TARGET_COLOR: Color = (255, 221, 51)
TRACKER_COLORS: tuple[Color, ...] = (
    (51, 170, 255),
    (255, 72, 64),
    (64, 224, 144),
    (224, 120, 255),
    (255, 160, 48),
    (255, 255, 255),
)
"""Blue and then red, as the paper draws its optimal and greedy trackers."""

TRAIL_LENGTH = 30
_LATTICE_OPACITY = 0.25


def draw_stage(
    frame: np.ndarray,
    lattice: Lattice,
    targets: np.ndarray,
    paths: Sequence[np.ndarray] = (),
    colors: Sequence[Color] = TRACKER_COLORS,
) -> np.ndarray:
    """Return a copy of the RGB `frame` with the lattice, the target and each tracker drawn on it.

    `targets` and each of `paths` hold the positions `(x, y)` so far, ending with this stage's.
    """
    import cv2

    picture = np.array(frame, order="C")
    thickness = max(1, round(min(picture.shape[:2]) / 300))
    thin, step = max(1, thickness // 2), lattice.spacing
    left, top = (coordinate - step // 2 for coordinate in lattice.origin)
    area = picture[top : top + lattice.rows * step + 1, left : left + lattice.columns * step + 1]
    for lines in (area[::step], area[:, ::step]):
        lines[:] = lines * (1 - _LATTICE_OPACITY) + 255 * _LATTICE_OPACITY

    def draw_trail(points: np.ndarray, color: Color, width: int) -> None:
        recent = np.ascontiguousarray(points[-TRAIL_LENGTH:], np.int32)
        cv2.polylines(picture, [recent], False, color, width, cv2.LINE_AA)

    draw_trail(targets, TARGET_COLOR, thin)
    for number, path in reversed(list(enumerate(paths))):
        color = colors[number % len(colors)]
        draw_trail(path, color, thickness)
        # Squares are nested, so that trackers in the same place all show.
        inset = min(number * (thickness + 1), step // 3)
        corner = np.asarray(path[-1]) - step // 2 + inset
        opposite = corner + step - 1 - 2 * inset
        cv2.rectangle(picture, corner.tolist(), opposite.tolist(), color, thickness)
    center = np.asarray(targets[-1]).tolist()
    cv2.circle(picture, center, 2 * thickness + 1, TARGET_COLOR, thin, cv2.LINE_AA)
    return picture


class FrameCursor:
    """Reads an episode's color frames in order, and holds only the current one.

    Its file is closed when it is dropped, and a copy doesn't share it.
    """

    _footage: Footage | None = None
    _stage = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameCursor, ()

    def read(self, footage: Footage, stage: int) -> np.ndarray:
        """Return the frame of `stage`. An earlier stage, or other footage, reopens the file."""
        if footage is not self._footage or stage < self._stage:
            self._frames = enumerate(footage.stream(color=True, start=stage), stage)
            self._footage, self._stage = footage, -1
        while self._stage < stage:
            self._stage, self._frame = next(self._frames)
        return self._frame


class Window:
    """A window that opens when it is first given a picture. A copy starts with no window."""

    _image: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Window, ()

    def show(self, picture: np.ndarray, fps: float) -> None:
        """Show `picture`, and wait for one frame at `fps` frames a second."""
        from matplotlib import pyplot

        if self._image is None or self._image.get_array().shape != picture.shape:
            self.close()
            figure = pyplot.figure(figsize=(9.6, 5.4))
            self._image = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[]).imshow(picture)
            if figure.canvas.required_interactive_framework:
                figure.show()
            else:
                logging.getLogger(__name__).warning(
                    f"Matplotlib's {pyplot.get_backend()} back end opens no window. Use a display "
                    "with Tk or Qt for render_mode='human', or record render_mode='rgb_array'."
                )
        self._image.set_data(picture)
        canvas = self._image.figure.canvas
        if canvas.required_interactive_framework:
            canvas.draw()
            canvas.start_event_loop(1 / fps)

    def close(self) -> None:
        """Close the window, if it is open."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None
