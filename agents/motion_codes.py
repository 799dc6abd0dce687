"""The codes of the scene that the commands know by name."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.codes import (
    GaborCode,
    MotionCode,
    MotionEnergy,
    SparseCode,
    learn_dictionary,
    motion,
    whiten,
)
from dragonfly_env.envs import core_of
from dragonfly_env.features import observer_of
from dragonfly_env.utils.errors import InputError

# A tile is a little smaller than a target of one region, in the default scene.
TILE_SIZE = 6
OVERCOMPLETENESS = 2.25
PENALTY = 0.1
_ATOMS = round(OVERCOMPLETENESS * TILE_SIZE**2)
_SCENES, _TASKS, _TILES = 400, 20, 20_000


def gabor(overcompleteness: float = OVERCOMPLETENESS, **options: Any) -> SparseCode:
    """Gabor atoms for moving tiles. A tile keeps its mean, which says that something is there."""
    options = {"penalty": PENALTY, "center": False, "tolerance": 0.02} | options
    return GaborCode(overcompleteness, tile_size=TILE_SIZE, **options)


def learned(env: gym.Env, seed: int) -> SparseCode:
    """Atoms learned from what moves in the scenes of `env`, around the best states to be in."""
    rng, scenarios = np.random.default_rng(seed), core_of(env).scenarios
    places = []
    for index in rng.choice(min(len(scenarios), _TASKS), _SCENES).tolist():
        model = scenarios[index].model
        stage = int(rng.integers(model.horizon or 1))
        state = int(model.cost(stage, np.arange(model.n_states)).argmin())
        places.append((scenarios[index], stage, state))
    moving = motion.remove_shared(observer_of(env).source.gather(places))
    tiles = motion.overlapping_tiles(moving, TILE_SIZE).reshape(-1, TILE_SIZE**2)
    energies = np.einsum("ij,ij->i", tiles, tiles, dtype=float)
    if not energies.any():
        raise InputError("nothing moves in these scenes, so there is no dictionary to learn")
    tiles = tiles[rng.choice(len(tiles), _TILES, p=energies / energies.sum())]
    atoms = learn_dictionary(tiles, _ATOMS, penalty=PENALTY, seed=seed, progress=False).dictionary
    return SparseCode(atoms, **gabor().options)


FIXED: dict[str, MotionCode] = {
    "motion": MotionEnergy(),
    "motion-registered": MotionEnergy(register=True),
    "motion-whitened": MotionCode(whiten),
    "motion-sparse": MotionCode(gabor(1)),
    "motion-overcomplete": MotionCode(gabor()),
    "scene-pooled": MotionCode(without=("remove_shared", "rectify", "normalize", "attend")),
}
FITTED: dict[str, Callable[[gym.Env, int], MotionCode]] = {
    "motion-learned": lambda env, seed: MotionCode(learned(env, seed)),
}
