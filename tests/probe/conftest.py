import numpy as np
import pytest

from dragonfly_env import Task


@pytest.fixture(scope="session")
def red_task():
    """Makes a task in which a red square roams over gray noise, beside a brighter green one."""

    def make(seed, stages=8):
        rng = np.random.default_rng(seed)
        paths = rng.uniform(20, 44, (2, 1, 2)) + rng.normal(0, 8, (2, stages, 2)).cumsum(1)
        decoys, targets = paths.clip(4, (91, 59)).astype(int)
        frames = rng.integers(60, 90, (stages, 64, 96, 1), np.uint8).repeat(3, axis=3)
        for path, color in ((decoys, (0, 255, 0)), (targets, (255, 0, 0))):
            for frame, (x, y) in zip(frames, path, strict=True):
                frame[y - 4 : y + 4, x - 4 : x + 4] = color
        return Task(frames, targets, region_size=12)

    return make
