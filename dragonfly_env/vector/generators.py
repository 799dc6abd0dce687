"""A random generator for each env of a vector env, with one call that draws from many."""

from typing import Any

import numpy as np
from gymnasium.utils import seeding

_BLOCK = 64


class Generators:
    """Each env gets the numbers that a single env with its seed would, in the same order.

    Calling hundreds of generators costs more than several steps. So `uniform` draws a block of
    numbers ahead from each, and a generator takes back its unused ones when it is asked for.
    """

    def __init__(self, count: int) -> None:
        self._generators: list[Any] = [None] * count
        self._blocks = np.zeros((_BLOCK, count))
        self._used = np.full(count, _BLOCK)

    def __getitem__(self, env: int) -> np.random.Generator:
        generator = self._generators[env]
        if unused := _BLOCK - self._used.item(env):
            bits = generator.bit_generator
            before = bits.state
            # PCG64 takes one step for each float. Stepping also drops the half of a draw that
            # `integers` may have left over, so that part of the state is put back.
            bits.state = {**before, "state": bits.advance(-unused).state["state"]}
            self._used[env] = _BLOCK
        return generator

    def seed(self, env: int, seed: int | None) -> None:
        """Seed an env's generator as `reset(seed=seed)` would."""
        if seed is not None or self._generators[env] is None:
            self._generators[env], _ = seeding.np_random(seed)
            self._used[env] = _BLOCK

    def uniform(self, envs: np.ndarray) -> np.ndarray:
        """The next `random()` of each of `envs`."""
        for env in envs[self._used[envs] == _BLOCK].tolist():
            self._blocks[:, env], self._used[env] = self._generators[env].random(_BLOCK), 0
        used = self._used[envs]
        self._used[envs] = used + 1
        return self._blocks[used, envs]
