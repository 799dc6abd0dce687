"""Identifying an encoder by what it does, coarsely enough to survive another CPU's rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dragonfly_env.utils.hashing import digest

_LEVELS = 32


def behavior_of(encoder: Callable[[np.ndarray], Any], shape: tuple[int, ...], most: int) -> str:
    """A digest of the encoder's features for test pictures, given at most `most` at a time.

    Noise alone won't do: its local means are all near a half, so encoders that differ only on
    dark, bright or smooth pictures would answer it alike.
    """
    rng = np.random.default_rng(0)
    sketches = []
    for contrast in (0.01, 0.1, 0.4, 1.0):
        levels = (np.arange(_LEVELS) + rng.random(_LEVELS)) / _LEVELS
        pictures = np.array([level + contrast * _texture(rng, shape) for level in levels])
        pictures = pictures.clip(0, 1).astype(np.float32)
        batches = np.split(pictures, range(most, _LEVELS, most))
        features = np.concatenate([np.ravel(np.asarray(encoder(batch))) for batch in batches])
        sketches.append(sketch(np.nan_to_num(features.astype(np.float32))))
    return digest(*sketches)[:12]


def sketch(response: np.ndarray) -> str:
    """A digest of a vector's length and direction, to about three digits."""
    norm = np.linalg.norm(response.astype(float))
    rng = np.random.default_rng(0)
    products = np.array([(rng.random(len(response)) - 0.5) @ response for _ in range(6)])
    return digest(f"{norm:.3g}", np.round(products / (norm or 1), 3) + 0.0)[:12]


def _texture(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Blocks of every size, with edges between them, mostly within ±1."""
    total = np.zeros(shape)
    for block in (1, 2, 4, 8, 16, 32):
        coarse = rng.random([-(-length // block) for length in shape]) - 0.5
        total += coarse[np.ix_(*(np.arange(length) // block for length in shape))]
    return 0.7 * total
