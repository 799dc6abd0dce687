"""Codes that `probe` knows by name, beyond the representations of every command."""

from collections.abc import Callable

import numpy as np

from agents.probe.sample import Sample
from dragonfly_env.codes import (
    GaborCode,
    SparseCode,
    learn_dictionary,
    pca_whitening,
    sample_tiles,
    zca_whitening,
)

TRAINING_TILES = 50_000
ROUNDING_NOISE = 1 / (12 * 255**2)
"""The variance that 8-bit pixels add in every direction."""


def _tiles(sample: Sample) -> np.ndarray:
    return sample_tiles(sample.pictures, TRAINING_TILES, seed=sample.seed)


CODES: dict[str, Callable[[Sample], SparseCode]] = {
    "learned": lambda sample: learn_dictionary(_tiles(sample), 225, seed=sample.seed),
    "pca": lambda sample: pca_whitening(_tiles(sample), noise=ROUNDING_NOISE),
    "zca": lambda sample: zca_whitening(_tiles(sample), noise=ROUNDING_NOISE),
    "least-squares": lambda sample: GaborCode(2.25, method="least_squares", center=False),
    "threshold": lambda sample: GaborCode(2.25, method="threshold"),
    "cauchy": lambda sample: GaborCode(2.25, method="cauchy"),
    "omp": lambda sample: GaborCode(2.25, method="omp", penalty=1e-4),
}
"""The first three are fitted to the sample's pictures."""
