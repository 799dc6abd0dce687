"""Feature sources that show the tracker's surroundings, in this frame and the frames to come."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.codes.threads import default_threads
from dragonfly_env.errors import InputError, flag, real_number, whole_number
from dragonfly_env.features._encoding import CachedEncoding, Encoder
from dragonfly_env.features._thumbnails import Thumbnails, batch_key, group, store
from dragonfly_env.features.source import FeatureSource, Place
from dragonfly_env.scenario import Scenario
from dragonfly_env.task import Task

_MAX_SIZE = 1024
_MAX_SPAN = 1000
_MAX_PAST = 1000
_MAX_BYTES = 2**26
_THUMBNAILS_KEPT = 2**14


class SceneSource(FeatureSource):
    """The scene in pixels. `SceneObservation` explains the options.

    Args:
        scenarios: those of a `DragonflyTrack` env, which also gives the preview.
    """

    shows_future = True

    def __init__(self, scenarios: Any, *, size: int, span: float, past: int, color: bool) -> None:
        self._scenarios = scenarios
        self.size = whole_number("size", size, 1, _MAX_SIZE)
        self.span: float = real_number("span", span, 0, _MAX_SPAN, above_minimum=True)
        self.past = whole_number("past", past, 0, _MAX_PAST)
        self.color = flag("color", color)
        self.frames: int = self.past + 1 + scenarios[0].preview
        shape = (self.frames * (3 if color else 1), self.size, self.size)
        if math.prod(shape) > _MAX_BYTES:
            raise InputError(
                f"a scene of shape {shape} passes the limit of {_MAX_BYTES // 2**20} MiB. Give a "
                "smaller size, past or preview."
            )
        self.space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.fingerprint = (
            f"scene size={size} span={span:g} past={past} frames={self.frames} color={self.color}"
        )
        self._known: dict[Hashable, Thumbnails] = {}
        for task in scenarios.sample_tasks:
            self._thumbnails(task)  # It refuses frames that would be enlarged too far.

    def one(self, scenario: Scenario, stage: int, state: int) -> np.ndarray:
        return self.gather([(scenario, stage, state)])[0]

    def gather(self, places: Sequence[Place]) -> np.ndarray:
        size, known = self.size, self._known
        scenes = np.zeros((len(places), self.frames, 3 if self.color else 1, size, size), np.uint8)
        for row, (scenario, stage, state) in enumerate(places):
            thumbnails = known.get(scenario.scenery) or self._meet(scenario)
            # The middle of an odd region lies half a pixel past its position.
            x, y = scenario.centers[state].tolist()
            half = scenario.region_size % 2 / 2
            left = round((x + half) / thumbnails.factor - size / 2)
            top = round((y + half) / thumbnails.factor - size / 2)
            down, from_rows = _overlap(top, size, thumbnails.rows)
            across, from_columns = _overlap(left, size, thumbnails.columns)
            runs = _runs(stage - self.past, self.frames, thumbnails.count, thumbnails.chunk_length)
            for chunk, shown, from_frames in runs:
                frames = thumbnails.find(chunk)
                if frames is None:
                    others = self._groups.get(batch_key(thumbnails.footage), [])
                    frames = thumbnails.make(chunk, others)
                seen = frames[from_frames, :, from_rows, from_columns]
                scenes[row, shown, :, down, across] = seen
        return scenes.reshape(len(places), *self.space.shape)

    def prepare(self, workers: int | None = None) -> None:
        """Fill the disk cache for all of the env's tasks."""
        workers = default_threads() if workers is None else whole_number("workers", workers, 1)
        tasks = map(self._scenarios.task_at, range(len(self._scenarios)))
        store(map(self._thumbnails, tasks), workers)

    @cached_property
    def _groups(self) -> dict[Hashable, list[Thumbnails]]:
        return group(map(self._thumbnails, self._scenarios.sample_tasks))

    def _thumbnails(self, task: Task) -> Thumbnails:
        return Thumbnails(task.footage, self.span * task.region_size / self.size, self.color)

    def _meet(self, scenario: Any) -> Thumbnails:
        if len(self._known) >= _THUMBNAILS_KEPT:
            self._known.clear()
        self._known[scenario.scenery] = thumbnails = self._thumbnails(scenario.task)
        return thumbnails


class EncodedSceneSource(CachedEncoding):
    """An encoder's features of the scene, computed in batches when first asked for."""

    shows_future = True
    _input_name = "scene"

    def __init__(self, scene: SceneSource, encoder: Encoder, **options: Any) -> None:
        self.scene, self.span = scene, scene.span
        # An encoder that works frame by frame must know how many channels a frame has.
        if hasattr(encoder, "for_scene"):
            encoder = encoder.for_scene(color=scene.color)
        super().__init__(encoder, scene.space.shape, scene.fingerprint, **options)

    def _inputs(self, places: Sequence[Place]) -> np.ndarray:
        return self.scene.gather(places)


@lru_cache(maxsize=4096)
def _overlap(start: int, length: int, limit: int) -> tuple[slice, slice]:
    """Where a window meets `range(limit)`: within the window, and within that range."""
    first = min(max(start, 0), limit)
    stop = max(min(start + length, limit), first)
    return slice(first - start, stop - start), slice(first, stop)


@lru_cache(maxsize=4096)
def _runs(first: int, length: int, count: int, chunk_length: int) -> list[tuple[int, slice, slice]]:
    """Frames `first` onward, as runs: a chunk, the places in the scene, and those in the chunk.

    Before the first frame and past the last, one frame of a chunk fills several places.
    """
    runs, place = [], 0
    while place < length:
        frame = first + place
        chunk, row = divmod(min(max(frame, 0), count - 1), chunk_length)
        if frame < 0:
            places, rows = -frame, 1
        elif frame >= count:
            places, rows = length - place, 1
        else:
            places = rows = min(length - place, chunk_length - row, count - frame)
        runs.append((chunk, slice(place, place + places), slice(row, row + rows)))
        place += places
    return runs
