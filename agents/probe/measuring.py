"""The statistics of a representation's features, on a sample of regions."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from agents.representations import Representation, find_representation
from dragonfly_env import InputError, Task
from dragonfly_env.codes import SparseCode, statistics
from dragonfly_env.codes.tiles import remove_means, split_tiles
from dragonfly_env.envs import core_of
from dragonfly_env.features import FeatureSource, observer_of
from dragonfly_env.utils.errors import real_number, whole_number
from dragonfly_env.wrappers import PixelObservation

RIDGES = np.logspace(-6, 4, 21)
"""The penalties to choose from, in units of the features' mean `‖v‖²`."""
_MAX_PICTURES, _MAX_REGIONS, _MAX_STATES = 16, 5000, 500
_MAX_COLUMNS = 1000  # The correlation is among so many features, drawn at random.
_HELD_OUT = 5  # One state in so many is held out.


class Sample:
    """Up to `regions` distinct lattice points, drawn from frames spread over the tasks.

    Attributes:
        has_track: False when the tasks only hold pictures, and their targets mean nothing.
        places: each region's scenario, stage and state, in the order of the frames.
    """

    def __init__(
        self, tasks: Sequence[Task], *, regions: int = 500, seed: int = 0, has_track: bool = True
    ) -> None:
        regions = whole_number("regions", regions, 2, _MAX_REGIONS)
        self.tasks, self.has_track, self.seed = list(tasks), has_track, whole_number("seed", seed)
        self.env = gym.make("DragonflyTrack-v0", task=self.tasks)
        self.scenarios = list(core_of(self.env).scenarios)
        frames = [
            (scenario, stage)
            for scenario, task in zip(self.scenarios, tasks, strict=True)
            for stage in range(len(task.targets) if has_track else 1)
        ]
        frames = [frames[index] for index in _spread(len(frames))]
        starts = np.cumsum([0, *(len(scenario.centers) for scenario, _ in frames)])
        rng = np.random.default_rng(seed)
        drawn = np.sort(rng.choice(starts[-1], min(regions, starts[-1]), replace=False))
        owners = np.searchsorted(starts, drawn, side="right") - 1
        states = (drawn - starts[owners]).tolist()
        self.places = [(*frames[i], state) for i, state in zip(owners, states, strict=True)]


def pictures_as_tasks(
    video: Path, *, region_size: int = 40, downscale: float = 1.0, seed: int = 0
) -> list[Task]:
    """Tasks for a `Sample` with no track, from a video or a folder of photographs of any sizes."""
    from dragonfly_env.video import Clip, open_video
    from dragonfly_env.video.clip import list_images

    side = whole_number("region_size", region_size, 1)
    scale = real_number("downscale", downscale, 1)
    rng, tasks = np.random.default_rng(whole_number("seed", seed)), []
    files = list_images(video) if video.is_dir() else [video]
    for file in (files[index] for index in _spread(len(files))):
        source = open_video(file).source
        clip = Clip(source, _spread(source.count) if len(files) == 1 else [0], downscale=scale)
        for picture in clip.stream():
            height, width = picture.shape
            if side > min(height, width):
                raise InputError(f"region_size {side} doesn't fit in {file}, of {width}×{height}")
            # A random target shifts the lattice, so a still camera doesn't repeat its regions.
            tasks.append(Task([picture] * 2, [rng.integers((width, height))] * 2, region_size=side))
    return tasks


def _spread(count: int) -> list[int]:
    """At most `_MAX_PICTURES` indices, evenly over `range(count)`."""
    return np.linspace(0, count - 1, min(count, _MAX_PICTURES)).round().astype(int).tolist()


@dataclass(frozen=True)
class Measurement:
    """What `measure` found.

    Attributes:
        values: the columns of `probe.csv`, with NaN where one is undefined.
        code: the representation's dictionary and options, if it is a `SparseCode`.
    """

    values: dict[str, float]
    code: SparseCode | None


def measurable(sample: Sample, name: str) -> Representation:
    """The representation of this name, unless it couldn't be measured. Nothing is fitted."""
    if name.lower() == "state" and not sample.has_track:
        raise InputError("the representation 'state' shows the target, so it needs a --track")
    if (representation := find_representation(name)).shows_scene:
        raise InputError(
            f"{name} shows the scene, and these measures are of the tracker's region. To score it, "
            "use bench --agents fitted-q. To rank an image model, use probe --encoders."
        )
    representation.wrap(sample.env)
    return representation


def measure(sample: Sample, name: str) -> Measurement:
    """Measure a named representation, a saved code (`atoms.npz`) or a `module:encoder`."""
    representation = measurable(sample, name)
    env = representation(sample.env, **({"seed": sample.seed} if representation.fit else {}))
    source = observer_of(env).source
    encoder = getattr(source, "encoder", None)
    regions = PixelObservation(sample.env).source.gather(sample.places)[..., 0] / np.float32(255)

    start = time.perf_counter()
    features = source.gather(sample.places).reshape(len(regions), -1)
    seconds = time.perf_counter() - start
    if features.dtype == np.uint8:
        features = features / np.float32(255)

    chosen = np.random.default_rng(sample.seed).permutation(features.shape[1])[:_MAX_COLUMNS]
    is_lossless = name.lower() in ("pixels", "centered")
    values = {
        "features": features.shape[1],
        "capacity": statistics.memory_capacity(features),
        "condition": statistics.condition_number(features),
        "correlation": statistics.mean_correlation(features[:, chosen]),
        "sparseness": statistics.sparseness(features),
        "kurtosis": statistics.kurtosis(features),
        "reconstruction": math.inf if is_lossless else _reconstruction(encoder, regions, features),
        "regions_per_second": len(regions) / seconds,
    }
    if sample.has_track:
        values["value_error"] = _value_error(sample, source)
    return Measurement(values, encoder if isinstance(encoder, SparseCode) else None)


def _reconstruction(encoder: Any, regions: np.ndarray, features: np.ndarray) -> float:
    """In dB. A `SparseCode` decodes to its tiles, and any other `decode` to the regions."""
    if not hasattr(encoder, "decode") or getattr(encoder, "method", None) == "threshold":
        return math.nan
    if isinstance(encoder, SparseCode):
        tiles = split_tiles(regions, encoder.tile_size)
        regions = remove_means(tiles) if encoder.center else tiles
    decoded = np.asarray(encoder.decode(features))
    if decoded.size != regions.size:
        raise InputError(f"decode must give regions of shape {regions.shape}, not {decoded.shape}")
    error = np.mean((decoded.reshape(regions.shape) - regions) ** 2, dtype=float)
    # Past 100 dB there is only float32's rounding.
    return math.inf if error < 1e-10 else -10 * math.log10(error)


def _value_error(sample: Sample, source: FeatureSource) -> float:
    """The RMS error on held-out states, over that of guessing the fitted states' mean.

    Each stage is fitted to the exact values. Neuro-DP fits its own earlier estimates instead, so
    its errors carry from stage to stage, and would blur what the features offer.
    """
    rng = np.random.default_rng(sample.seed)
    errors = baseline = 0.0
    for scenario in sample.scenarios:
        model = scenario.model
        for stage in _spread(model.horizon or 1):
            states = rng.permutation(model.reachable(stage))[:_MAX_STATES]
            unseen = len(states) // _HELD_OUT
            if unseen:
                features = source.batch(scenario, stage, states).reshape(len(states), -1)
                values = model.optimal_values(stage)[states].astype(float)
                guesses = ridge_predictions(features[unseen:], values[unseen:], features[:unseen])
                errors += np.sum((guesses - values[:unseen]) ** 2)
                baseline += np.sum((values[unseen:].mean() - values[:unseen]) ** 2)
    return math.sqrt(errors / baseline) if baseline else math.nan


def ridge_predictions(features: np.ndarray, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Predict for `others` with a free offset, and the ridge of least leave-one-out error."""
    center = features.mean(axis=0, dtype=float)
    centered, targets = features - center, values - values.mean()
    gram = centered @ centered.T
    unit = gram.diagonal().mean() or 1.0
    energies, axes = np.linalg.eigh(gram)
    # Each is `(gram + ridge)⁻¹`, less its part along the constant, which the offset takes up.
    inverses = ((axes / (energies + r)) @ axes.T - 1 / (len(gram) * r) for r in RIDGES * unit)
    best = min(inverses, key=lambda each: np.sum((each @ targets / each.diagonal()) ** 2))
    weights = best @ targets @ centered
    return values.mean() + (others - center) @ weights
