"""Further sparse codes of a region, some of which are fitted to pictures."""

from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np

from dragonfly_env.codes import (
    GaborCode,
    SparseCode,
    learn_dictionary,
    pca_whitening,
    sample_tiles,
    zca_whitening,
)
from dragonfly_env.envs import core_of
from dragonfly_env.utils.hashing import digest

TRAINING_FRAMES = 16
TRAINING_TILES = 50_000
ROUNDING_NOISE = 1 / (12 * 255**2)
"""The variance that 8-bit pixels add in every direction."""

FITTED_CODES: dict[str, Callable[[np.ndarray, int], SparseCode]] = {
    "learned": lambda tiles, seed: learn_dictionary(tiles, 225, seed=seed),
    "pca": lambda tiles, seed: pca_whitening(tiles, noise=ROUNDING_NOISE),
    "zca": lambda tiles, seed: zca_whitening(tiles, noise=ROUNDING_NOISE),
}
"""Each is made from some tiles and a seed."""

FIXED_CODES: dict[str, Callable[[], SparseCode]] = {
    "least-squares": lambda: GaborCode(2.25, method="least_squares", center=False),
    "threshold": lambda: GaborCode(2.25, method="threshold"),
    "cauchy": lambda: GaborCode(2.25, method="cauchy"),
    "omp": lambda: GaborCode(2.25, method="omp", penalty=1e-4),
}


def fit_code(name: str, pictures: Sequence[np.ndarray], seed: int) -> SparseCode:
    """One of `FITTED_CODES`, fitted to tiles from these gray pictures."""
    return FITTED_CODES[name](sample_tiles(pictures, TRAINING_TILES, seed=seed), seed)


def training_frames(env: gym.Env) -> list[np.ndarray]:
    """Up to `TRAINING_FRAMES` distinct gray frames, spread evenly over the env's tasks."""
    scenarios = core_of(env).scenarios
    frames = [
        (index, stage)
        for index, scenario in enumerate(scenarios)
        for stage in range(1 if scenario.is_still else scenario.model.horizon or 1)
    ]
    chosen = np.linspace(0, len(frames) - 1, min(len(frames), TRAINING_FRAMES)).round()
    places = (frames[int(number)] for number in chosen)
    pictures = (scenarios[index].frame(stage).copy() for index, stage in places)
    return list({digest(picture): picture for picture in pictures}.values())
