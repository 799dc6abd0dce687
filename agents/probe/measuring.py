"""The statistics of one representation's features, on a sample of regions."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.probe.sample import Sample
from agents.probe.values import held_out_error
from agents.representations import find_representation
from dragonfly_env import InputError
from dragonfly_env.codes import SparseCode, statistics
from dragonfly_env.codes.tiles import remove_means, split_tiles
from dragonfly_env.features import observer_of
from dragonfly_env.wrappers import PixelObservation

MAX_COLUMNS = 1000
"""Measures of pairs and of histograms look at this many features, drawn at random."""


@dataclass(frozen=True)
class Column:
    """How a measure is stored, shown and explained."""

    key: str
    title: str
    spec: str
    meaning: str

    def show(self, value: float) -> str:
        return (
            "–" if math.isnan(value) else "exact" if value == math.inf else f"{value:{self.spec}}"
        )


COLUMNS = (
    Column("features", "features", ",.0f", "The number of features of one region."),
    Column(
        "capacity",
        "capacity",
        ".0f",
        "Singular values of at least 0.1: how many of the sampled regions a linear network can "
        "give values of their own.",
    ),
    Column(
        "condition",
        "condition",
        ".0e",
        "The Hessian's condition number. The lower, the sooner gradient steps converge.",
    ),
    Column("correlation", "corr.", ".2f", "The mean absolute correlation between two features."),
    Column(
        "sparseness",
        "sparseness",
        ".2f",
        "Vinje and Gallant's sparseness within a region: 1 if one feature responds, and 0.36 for "
        "Gaussian responses.",
    ),
    Column(
        "kurtosis", "kurtosis", ".0f", "The kurtosis of all responses together. A Gaussian's is 3."
    ),
    Column(
        "reconstruction",
        "recon. dB",
        ".1f",
        "The peak signal-to-noise ratio of what the code decodes to, where there is a decoder.",
    ),
    Column(
        "regions_per_second",
        "regions/s",
        ",.0f",
        "How many regions are cut out and encoded in a second, from an empty cache.",
    ),
)
VALUE_ERROR = Column(
    "value_error",
    "value error",
    ".2f",
    "A ridge fit's RMS error in the exact cost-to-go of states that it didn't see. "
    "Guessing the mean gives 1.",
)


@dataclass(frozen=True)
class Measurement:
    """What `measure` found.

    Attributes:
        values: by the keys of `COLUMNS`, and with a track of `VALUE_ERROR`. NaN where undefined.
        singular_values: of the design matrix, largest first.
        neighbors: `(2, samples)`, standardized responses of features that lie side by side.
        code: the representation's dictionary and options, if it is a `SparseCode`.
    """

    name: str
    values: dict[str, float]
    singular_values: np.ndarray
    neighbors: np.ndarray
    code: SparseCode | None


def columns_for(sample: Sample) -> tuple[Column, ...]:
    """The measures that this sample allows."""
    return (*COLUMNS, VALUE_ERROR) if sample.has_track else COLUMNS


def check_name(sample: Sample, name: str) -> None:
    """Refuse a representation that couldn't be measured, without fitting anything."""
    if name.lower() == "state" and not sample.has_track:
        raise InputError("the representation 'state' shows the target, so it needs a --track")
    if find_representation(name).shows_scene:
        raise InputError(
            f"{name} shows the scene, and these measures are of the tracker's region. To score it, "
            "use bench --agents fitted-q. To rank an image model, use probe --encoders."
        )
    find_representation(name).wrap(sample.env)


def measure(sample: Sample, name: str) -> Measurement:
    """Measure a named representation, a saved code (`atoms.npz`) or a `module:encoder`."""
    check_name(sample, name)
    representation = find_representation(name)
    env = representation(sample.env, **({"seed": sample.seed} if representation.fit else {}))
    source = observer_of(env).source
    encoder = getattr(source, "encoder", None)
    regions = PixelObservation(sample.env).source.gather(sample.places)[..., 0] / np.float32(255)

    start = time.perf_counter()
    features = source.gather(sample.places).reshape(len(regions), -1)
    seconds = time.perf_counter() - start
    if features.dtype == np.uint8:
        features = features / np.float32(255)

    chosen = np.random.default_rng(sample.seed).permutation(features.shape[1])[:MAX_COLUMNS]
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
        values["value_error"] = held_out_error(sample, source)
    return Measurement(
        name,
        values,
        statistics.singular_values(features),
        np.stack([_standardized(features[:, columns]) for columns in (chosen - 1, chosen)]),
        encoder if isinstance(encoder, SparseCode) else None,
    )


def _standardized(features: np.ndarray) -> np.ndarray:
    spreads = features.std(axis=0, dtype=float)
    return ((features - features.mean(axis=0)) / np.where(spreads > 0, spreads, np.inf)).ravel()


def _reconstruction(encoder: Any, regions: np.ndarray, features: np.ndarray) -> float:
    """In dB. A `SparseCode` decodes to its tiles, and any other `decode` to the regions."""
    if isinstance(encoder, SparseCode):
        if encoder.method == "threshold":
            return math.nan
        tiles = split_tiles(regions, encoder.tile_size)
        regions = remove_means(tiles) if encoder.center else tiles
    elif not hasattr(encoder, "decode"):
        return math.nan
    decoded = np.asarray(encoder.decode(features))
    if decoded.size != regions.size:
        raise InputError(
            f"the encoder's decode must give regions of shape {regions.shape}, not {decoded.shape}"
        )
    error = np.mean((decoded.reshape(regions.shape) - regions) ** 2, dtype=float)
    # Past 100 dB there is only float32's rounding.
    return math.inf if error < 1e-10 else -10 * math.log10(error)
