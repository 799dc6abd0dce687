"""Figure 8: the values stored from a 10×10 input by over-complete codes.

Each design matrix has two tiles for each atom. The noise has as many features as the code.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.drawing import by_recipe
from benchmarks.paper.results import Number, Results
from benchmarks.paper.study import OVERCOMPLETENESS, RECIPES, TILE, Study
from dragonfly_env.codes import centered_tiles, statistics

STORED = "values stored (singular values ≥ 0.1)"
RANK = "rank at ×2.25 (singular values ≥ 0.001)"


def stored_at(ratio: float) -> str:
    return f"values stored at ×{ratio:g}"


def measure(study: Study) -> Iterator[Number]:
    for seed in range(study.effort.seeds):
        for ratio in study.effort.overcompleteness:
            atoms = round(ratio * TILE**2)
            tiles = study.tiles(2 * atoms, seed)
            names = [recipe.name for recipe in RECIPES]
            designs = [
                ("pixels", names, tiles.reshape(len(tiles), -1)),
                *(("code", [recipe.name], recipe.code(ratio, seed)(tiles)) for recipe in RECIPES),
                ("centered", names, centered_tiles(tiles)),
                ("noise", names, np.random.default_rng(seed).uniform(-1, 1, (len(tiles), atoms))),
            ]
            for name, recipes, features in designs:
                stored = statistics.memory_capacity(features)
                for recipe in recipes:
                    yield Number(STORED, recipe, name, seed, atoms, stored)
                    yield Number(stored_at(ratio), recipe, name, seed, None, stored)
                    if ratio == OVERCOMPLETENESS["overcomplete"]:
                        rank = statistics.memory_capacity(features, cutoff=0.001)
                        yield Number(RANK, recipe, name, seed, None, rank)


def draw(study: Study, results: Results) -> dict[str, Figure]:
    atoms = [round(ratio * TILE**2) for ratio in study.effort.overcompleteness]
    figure = by_recipe(
        "Figure 8: memory capacity from a 10×10 input",
        results,
        STORED,
        ("one value a weight", atoms, atoms),
        xlabel="atoms",
        xscale="log",
        yscale="log",
        xticks=atoms,
    )
    return {"figure-08.png": figure}
