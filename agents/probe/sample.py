"""The regions on which every representation is measured."""

import os
from collections.abc import Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np

from dragonfly_env import InputError, Task
from dragonfly_env.envs import core_of
from dragonfly_env.features import Place
from dragonfly_env.utils.errors import real_number, whole_number

MAX_PICTURES = 16
MAX_REGIONS = 5000


class Sample:
    """Up to `regions` distinct lattice points, drawn from frames spread over the tasks.

    Attributes:
        has_track: False when the tasks only hold pictures, and their targets mean nothing.
        pictures: the gray frames that the regions come from.
        places: each region's scenario, stage and state, in the order of the frames.
    """

    def __init__(
        self, tasks: Sequence[Task], *, regions: int = 500, seed: int = 0, has_track: bool = True
    ) -> None:
        regions = whole_number("regions", regions, 2, MAX_REGIONS)
        self.seed = whole_number("seed", seed)
        self.has_track = has_track
        self.env = gym.make("DragonflyTrack-v0", task=list(tasks))
        self.tasks = list(tasks)
        self.scenarios = [core_of(self.env).scenario_at(index) for index in range(len(tasks))]
        frames = [
            (scenario, stage)
            for scenario, task in zip(self.scenarios, tasks, strict=True)
            for stage in range(len(task.targets) if has_track else 1)
        ]
        frames = [frames[index] for index in spread(len(frames))]
        self.pictures = [scenario.frame(stage) for scenario, stage in frames]

        counts = [len(scenario.centers) for scenario, _ in frames]
        starts = np.cumsum([0, *counts])
        rng = np.random.default_rng(seed)
        drawn = np.sort(rng.choice(starts[-1], min(regions, starts[-1]), replace=False))
        owners = np.searchsorted(starts, drawn, side="right") - 1
        self.places: list[Place] = [
            (frames[owner][0], frames[owner][1], int(number - starts[owner]))
            for owner, number in zip(owners, drawn, strict=True)
        ]

    @classmethod
    def without_track(
        cls,
        video: str | os.PathLike[str],
        *,
        region_size: int = 40,
        downscale: float = 1.0,
        regions: int = 500,
        seed: int = 0,
    ) -> "Sample":
        """From a video, or from a folder of photographs of any sizes."""
        region_size = whole_number("region_size", region_size, 1)
        rng = np.random.default_rng(whole_number("seed", seed))
        tasks = []
        for path, picture in _pictures(Path(video), real_number("downscale", downscale, 1)):
            height, width = picture.shape
            if region_size > min(height, width):
                raise InputError(
                    f"region_size {region_size} doesn't fit in {path}, of {width}×{height}"
                )
            # A random target shifts the lattice, so a still camera doesn't repeat its regions.
            target = rng.integers((width, height))
            tasks.append(Task([picture] * 2, [target] * 2, region_size=region_size))
        return cls(tasks, regions=regions, seed=seed, has_track=False)


def spread(count: int) -> list[int]:
    """At most `MAX_PICTURES` indices, evenly over `range(count)`."""
    return np.linspace(0, count - 1, min(count, MAX_PICTURES)).round().astype(int).tolist()


def _pictures(video: Path, downscale: float) -> list[tuple[Path, np.ndarray]]:
    from dragonfly_env.video import Clip, open_video
    from dragonfly_env.video.images import list_images

    video = video.expanduser()
    files = list_images(video) if video.is_dir() else [video]
    pictures = []
    for file in (files[index] for index in spread(len(files))):
        source = open_video(file).source
        clip = Clip(source, spread(source.count) if len(files) == 1 else [0], downscale=downscale)
        pictures += [(file, frame) for frame in clip.stream()]
    return pictures
