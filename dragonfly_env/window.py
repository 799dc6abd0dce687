"""The window of `render_mode="human"`. It is Matplotlib's, since headless OpenCV has none."""

import logging
import time
from typing import Any

import numpy as np

_DOTS_PER_INCH = 100


class Window:
    """A window that opens when it is first given a picture. A copy starts with no window."""

    def __init__(self) -> None:
        self._image: Any = None
        self._shown_at = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Window, ()

    def show(self, picture: np.ndarray, fps: float) -> None:
        """Show `picture`, and wait as long as is needed to play at `fps` frames a second."""
        if self._image is None or self._image.get_array().shape != picture.shape:
            self._open(picture)
        self._image.set_data(picture)
        canvas = self._image.figure.canvas
        if canvas.required_interactive_framework:
            canvas.draw()
            canvas.flush_events()
            time.sleep(max(0.0, self._shown_at + 1 / fps - time.monotonic()))
            self._shown_at = time.monotonic()

    def close(self) -> None:
        """Close the window, if it is open."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None

    def _open(self, picture: np.ndarray) -> None:
        from matplotlib import pyplot

        self.close()
        height, width = picture.shape[:2]
        inches = min(1, 1280 / max(width, height)) / _DOTS_PER_INCH
        figure = pyplot.figure(figsize=(width * inches, height * inches), dpi=_DOTS_PER_INCH)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        self._image = axes.imshow(picture)
        if figure.canvas.required_interactive_framework and figure.canvas.manager:
            figure.canvas.manager.set_window_title("Dragonfly")
            figure.show()
        else:
            logging.getLogger(__name__).warning(
                "Matplotlib's %s back end opens no window, so render_mode='human' shows nothing. "
                "Use a display with Tk or Qt, or record render_mode='rgb_array'.",
                pyplot.get_backend(),
            )
