"""The paper's dictionary: Gabor functions sampled to match natural images (section 2.2)."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from dragonfly_env.codes.sparse_code import SparseCode
from dragonfly_env.utils.errors import InputError, real_number, whole_number

# Loxley (2017), for σx, σy and the wavelength, in tile sides.
PARETO_SHAPES = np.array([1.51, 1.66, 2.81])
PARETO_SCALES = np.array([0.13, 0.068, 0.195])
NORMAL_GAINS = np.array([1.0, 1.0, 1.25])

MAX_DICTIONARY_ENTRIES = 2**28
_MAX_OVERCOMPLETENESS = 256
_ENTRIES_AT_A_TIME = 2**20


def gabor_sizes(normal: np.ndarray) -> np.ndarray:
    """Each atom's σx, σy and wavelength, `(3, atoms)`, from a standard normal draw (Table 1)."""
    from scipy.special import ndtr

    survival = ndtr(-normal[:, None] * NORMAL_GAINS)
    return (PARETO_SCALES / survival ** (1 / PARETO_SHAPES)).T


def gabor_dictionary(atoms: int, *, tile_size: int = 10, seed: int = 0) -> np.ndarray:
    """Sample Gabor atoms by equations 9 and 10, as unit columns of `(tile_size², atoms)`."""
    pixels = whole_number("tile_size", tile_size, 2, math.isqrt(MAX_DICTIONARY_ENTRIES)) ** 2
    atoms = whole_number("atoms", atoms, 1, MAX_DICTIONARY_ENTRIES // pixels)
    rng = np.random.default_rng(whole_number("seed", seed))
    sizes = gabor_sizes(rng.standard_normal(atoms))
    orientation = rng.uniform(0, 2 * np.pi, atoms)
    phase = rng.uniform(0, np.pi, atoms)
    parameters = np.vstack([sizes, orientation, phase, rng.uniform(-0.5, 0.5, (2, atoms))])

    dictionary, step = np.empty((pixels, atoms)), max(1, _ENTRIES_AT_A_TIME // pixels)
    for start in range(0, atoms, step):
        some = np.s_[:, start : start + step]
        dictionary[some] = _gabor_atoms(tile_size, parameters[some])
    return dictionary


def _gabor_atoms(tile_size: int, parameters: np.ndarray) -> np.ndarray:
    sigma_x, sigma_y, wavelength, orientation, phase, center_x, center_y = parameters
    axis = np.linspace(-0.5, 0.5, tile_size)
    x, y = axis[None, :, None] - center_x, axis[:, None, None] - center_y
    along = np.cos(orientation) * x - np.sin(orientation) * y
    across = np.sin(orientation) * x + np.cos(orientation) * y
    envelope = np.exp(-((along / sigma_x) ** 2 + (across / sigma_y) ** 2) / 2)
    atoms = (envelope * np.cos(2 * np.pi * across / wavelength + phase)).reshape(tile_size**2, -1)
    return atoms / np.linalg.norm(atoms, axis=0)


class GaborCode(SparseCode):
    """A `SparseCode` over `overcompleteness · tile_size²` Gabor atoms, sampled from `seed`.

    `overcompleteness` is at most 256: a region of 110×110 then has 3 million features. Other
    options are `SparseCode`'s. The paper's own recipe is `method="least_squares"` with
    `center=False`.
    """

    def __init__(
        self, overcompleteness: float = 1.0, *, tile_size: int = 10, seed: int = 0, **options: Any
    ) -> None:
        self.overcompleteness = real_number(
            "overcompleteness", overcompleteness, maximum=_MAX_OVERCOMPLETENESS, above_minimum=True
        )
        self.tile_size = whole_number("tile_size", tile_size, 2)
        self.seed = whole_number("seed", seed)
        self.atoms = round(self.overcompleteness * self.tile_size**2)
        if not 1 <= self.atoms * self.tile_size**2 <= MAX_DICTIONARY_ENTRIES:
            raise InputError(
                f"overcompleteness={overcompleteness} and tile_size={tile_size} give {self.atoms} "
                f"atoms. There must be from 1 to {MAX_DICTIONARY_ENTRIES // self.tile_size**2}."
            )
        self._configure(**options)

    @cached_property
    def _dictionary(self) -> np.ndarray:  # type: ignore[override]
        return gabor_dictionary(self.atoms, tile_size=self.tile_size, seed=self.seed)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_dictionary", None)
        return state

    def _identity(self) -> tuple[object, ...]:
        # Not the atoms themselves: their last bits depend on the machine's exp and cos.
        return "gabor", self.atoms, self.tile_size, self.seed

    def _describe(self) -> str:
        return f"{self.overcompleteness:g}, tile_size={self.tile_size}, seed={self.seed}"
