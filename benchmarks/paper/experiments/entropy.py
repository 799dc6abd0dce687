"""Figure 12: the entropy of one frame's pixels, and of its coefficients.

Entropy in unit bins depends on the coefficients' scale, which the paper gives only by their span.
So it is measured at that span, and with unit atoms on gray levels of 0 to 255. The comparison
that needs no scale is in bits a pixel at equal reconstruction error.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.drawing import STYLES, add_legend, draw_curves, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.study import OVERCOMPLETENESS, RECIPES, TILE, Recipe, Study
from dragonfly_env.codes import SparseCode, statistics
from dragonfly_env.codes.tiles import split_tiles

SPAN = 140
BITS = "bits a feature, in bins of one gray level"
BITS_AT_SPAN = f"bits a feature, scaled to span ±{SPAN}"
NEAR_ZERO = f"share within ±0.1, scaled to span ±{SPAN}"
RATE = "bits a pixel"
RATE_AT = {decibels: f"bits a pixel at {decibels} dB" for decibels in (30, 40)}
DECIBELS = range(22, 47)
BIN_WIDTHS = np.geomspace(128, 1 / 32, 25)
MOST_TILES = 3000


def bits(values: np.ndarray, width: float = 1.0) -> float:
    """The entropy in bins of `width`."""
    return statistics.entropy(values, step=width / (float(values.std(dtype=float)) or 1.0))


def at_span(values: np.ndarray) -> np.ndarray:
    return values * (SPAN / (np.abs(values).max() or 1))


def frame_tiles(study: Study) -> np.ndarray:
    tiles = split_tiles(study.tasks[0].frames[:1], TILE)[0]
    return np.random.default_rng(0).permutation(tiles)[:MOST_TILES]


def codes_of(recipe: Recipe, seed: int) -> dict[str, SparseCode]:
    """Pixels are a code too, whose dictionary is the identity."""
    identity = partial(SparseCode, np.eye(TILE**2), method="least_squares")
    gabor = {name: recipe.code(ratio, seed) for name, ratio in OVERCOMPLETENESS.items()}
    return {"pixels": identity(center=False), **gabor, "centered": identity(center=True)}


def coefficients(code: SparseCode, tiles: np.ndarray) -> np.ndarray:
    """In gray levels."""
    return 255 * code(tiles.reshape(-1, TILE, TILE))


def rates(code: SparseCode, tiles: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The bits a pixel that reach each of `DECIBELS`. A centered code pays for its means."""
    means = np.rint(255 * tiles.mean(axis=1, keepdims=True)) * code.center
    ratios, costs = [], []
    for width in BIN_WIDTHS:
        errors = code.decode(np.rint(values / width) * width) + means - 255 * tiles
        ratios.append(10 * np.log10(255**2 / max(np.mean(errors**2), 1e-6)))
        costs.append((code.atoms * bits(values, width) + bits(means)) / TILE**2)
    return np.interp(DECIBELS, np.maximum.accumulate(ratios), costs, right=np.inf)


def measure(study: Study) -> Iterator[Number]:
    tiles = frame_tiles(study)
    for recipe in RECIPES:
        for seed in range(study.effort.seeds):
            for name, code in codes_of(recipe, seed).items():
                values = coefficients(code, tiles)
                yield from histogram_numbers(values, recipe.name, name, seed)
                for decibels, rate in zip(DECIBELS, rates(code, tiles, values), strict=True):
                    yield Number(RATE, recipe.name, name, seed, decibels, rate)
                    if decibels in RATE_AT:
                        yield Number(RATE_AT[decibels], recipe.name, name, seed, None, rate)
            # Noise reconstructs nothing, so it has no rate.
            noise = np.random.default_rng(seed).integers(256, size=tiles.shape) - 128.0
            yield from histogram_numbers(noise, recipe.name, "noise", seed)


def histogram_numbers(values: np.ndarray, recipe: str, name: str, seed: int) -> Iterator[Number]:
    yield Number(BITS, recipe, name, seed, None, bits(values))
    if name != "pixels":
        scaled = at_span(values)
        yield Number(BITS_AT_SPAN, recipe, name, seed, None, bits(scaled))
        yield Number(NEAR_ZERO, recipe, name, seed, None, float(np.mean(np.abs(scaled) < 0.1)))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    title = f"Figure 12: pixels, and features scaled to span ±{SPAN}; below, at equal error"
    figure, grid = panels(title, 2, len(RECIPES), 6, sharey="row")
    tiles = frame_tiles(study)
    for (above, below), recipe in zip(grid.T, RECIPES, strict=True):
        for name, code in codes_of(recipe, 0).items():
            values = coefficients(code, tiles).ravel()
            shown = values if name == "pixels" else at_span(values)
            counts, edges = np.histogram(shown, np.arange(-SPAN - 0.5, 256))
            above.stairs(counts / len(shown), edges, color=STYLES[name]["color"])
        above.set(title=f"the {recipe.name}'s recipe", xlabel="value", yscale="log")
        draw_curves(below, results, RATE, recipe.name)
        below.set(xlabel="peak signal-to-noise ratio (dB)", xlim=(DECIBELS[0], DECIBELS[-1]))
    grid[0, 0].set_ylabel("share, in unit bins")
    grid[1, 0].set_ylabel(RATE)
    add_legend(figure, grid[1, 0])
    return {"figure-12.png": figure}
