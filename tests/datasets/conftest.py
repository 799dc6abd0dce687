import numpy as np
import pytest


@pytest.fixture
def add_clip(tmp_path):
    """Writes a black .npy video of 320×240 and its boxes into the folder `clips`."""

    def add_clip(name, centers, *, size=20, track=None, frames=None):
        video = tmp_path / "clips" / f"{name}.npy"
        video.parent.mkdir(parents=True, exist_ok=True)
        np.lib.format.open_memmap(video, "w+", np.uint8, (frames or len(centers), 240, 320))
        boxes = np.c_[np.asarray(centers) - size / 2, np.full((len(centers), 2), size)]
        path = tmp_path / "clips" / (track or f"{name}.csv")
        np.savetxt(path, boxes, "%g", ",", header="left,top,width,height", comments="")
        return tmp_path / "clips"

    return add_clip


@pytest.fixture(scope="session")
def wander():
    """A smooth path with darts and pauses, in whole pixels of a 320×240 frame."""

    def wander(count, seed=0):
        a, b = np.random.default_rng(seed).uniform(0, 6, 2)
        time = np.arange(count) / 30
        time += 0.4 * np.sin(2 * time)
        return np.c_[160 + 120 * np.sin(time + a), 120 + 90 * np.sin(1.3 * time + b)].round()

    return wander
