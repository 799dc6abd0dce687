"""The frames that an encoder sees, and which of them are labeled."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from dragonfly_env import Task
from dragonfly_env.codes.image_models import Shape
from dragonfly_env.utils.disk_cache import disk_cache
from dragonfly_env.utils.hashing import digest

CELL = 16
"""The side, in the encoder's pixels, of a cell of the usual map."""


def input_shape(tasks: Sequence[Task], size: int) -> Shape:
    """The tasks' commonest shape of frame, scaled to `size` on its longer side, in whole cells."""
    [(shape, _)] = Counter(task.footage.shape[1:] for task in tasks).most_common(1)
    rows, columns = (CELL * max(1, round(side * size / max(shape) / CELL)) for side in shape)
    return rows, columns


def frames_of(task: Task, shape: Shape) -> np.ndarray:
    """The task's whole frames at this shape, as uint8 `(stages, 3, rows, columns)`."""
    import cv2

    def shrunk() -> np.ndarray:
        stream = task.footage.stream(color=True)
        frames = [cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA) for frame in stream]
        return np.stack(frames)

    return np.moveaxis(stored(digest("RGB frames", pixels_key(task), shape), shrunk), -1, 1)


def pixels_key(task: Task) -> tuple[str, str]:
    """What identifies the task's frames."""
    return task.footage.key, task.footage.renderer


def stored(key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """The array in the disk cache, which `make` makes if it isn't there."""
    if (array := disk_cache.get(key)) is None:
        disk_cache.put(key, array := make())
    return array


def target_places(task: Task) -> np.ndarray:
    """Each stage's target `(x, y)`, as shares of the frame's width and height."""
    return (task.targets + 0.5) / task.footage.shape[:0:-1]


def draw_frames(
    tasks: Sequence[Task], count: int, rng: np.random.Generator
) -> list[tuple[int, int]]:
    """Up to `count` frames that show their target, each a task's index and a stage.

    It takes one from every task before a second from any, so the first few are varied too.
    """
    turns = []
    for index in rng.permutation(len(tasks)).tolist():
        places = target_places(tasks[index])
        shown = np.flatnonzero(((places > 0) & (places < 1)).all(axis=1))
        turns += [
            (turn, index, stage) for turn, stage in enumerate(rng.permutation(shown).tolist())
        ]
    return [(index, stage) for _, index, stage in sorted(turns, key=lambda each: each[0])[:count]]
