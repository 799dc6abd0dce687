"""A dictionary and a way to infer its coefficients, as one encoder."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.arrays import finite_array
from dragonfly_env.codes.tiles import join_tiles, remove_means, split_tiles
from dragonfly_env.errors import one_of, real_number
from dragonfly_env.hashing import digest


class SparseCode:
    """Describes square tiles by a few of a dictionary's columns."""

    def __init__(self, dictionary: ArrayLike, **options: Any) -> None:
        self.dictionary = finite_array("dictionary", dictionary, "pixels", "atoms", dtype=float)
        self.tile_size = math.isqrt(len(self.dictionary))
        self.atoms = self.dictionary.shape[1]
        self._configure(**options)

    def _configure(
        self, *, penalty: float = 0.01, method: str = "l1", center: bool = True, threads: Any = None
    ) -> None:
        self.penalty = real_number("penalty", penalty, above_minimum=True)
        self.method = one_of("method", method, ("l1", "least_squares", "threshold"))
        self.center = center

    def _identity(self) -> tuple[object, ...]:
        return (self.dictionary,)

    def _describe(self) -> str:
        return f"{self.atoms} atoms"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()}, penalty={self.penalty})"

    def __deepcopy__(self, memo: object) -> "SparseCode":
        return self

    @cached_property
    def fingerprint(self) -> str:
        return digest(*self._identity(), self.penalty, self.method, self.center)

    @cached_property
    def bound(self) -> float:
        if self.method == "l1":
            return self.tile_size**2 / self.penalty
        linear = (
            self.dictionary.T if self.method == "threshold" else np.linalg.pinv(self.dictionary)
        )
        return float(np.abs(linear).sum(axis=1).max())

    def __call__(self, regions: ArrayLike) -> np.ndarray:
        tiles = split_tiles(regions, self.tile_size)
        tiles = remove_means(tiles) if self.center else tiles
        codes = self.encode(tiles.reshape(-1, self.tile_size**2))
        return join_tiles(codes.reshape(*tiles.shape[:2], self.atoms))

    def encode(self, tiles: ArrayLike) -> np.ndarray:
        x = finite_array("tiles", tiles, "n", self.tile_size**2)
        atoms = self.dictionary.astype(np.float32)
        if self.method == "least_squares":
            return (x @ np.linalg.pinv(self.dictionary).T).astype(np.float32)
        if self.method == "threshold":
            responses = x @ atoms
            spread = responses.std(axis=1, keepdims=True)
            return responses - responses.clip(-spread, spread)
        rho = 0.1
        inverse = np.linalg.inv(self.dictionary.T @ self.dictionary + rho * np.eye(self.atoms))
        offset, step = x @ (atoms @ inverse).astype(np.float32), (rho * inverse).astype(np.float32)
        level, w = self.penalty / 2 / rho, np.zeros_like(offset)
        for _ in range(50):
            z = w - w.clip(-level, level)
            w += 1.8 * (offset + (2 * z - w) @ step - z)
        return w - w.clip(-level, level)

    def decode(self, codes: ArrayLike) -> np.ndarray:
        return finite_array("codes", codes, "n", self.atoms) @ self.dictionary.T.astype(np.float32)
