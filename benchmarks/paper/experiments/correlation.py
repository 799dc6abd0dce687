"""Figure 5: neighboring pixels are correlated, and neighboring coefficients aren't.

Neighbors are consecutive features. Each scatter plot shows the median seed's median pair.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.drawing import STYLES, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.study import RECIPES, Arm, Study
from dragonfly_env.codes import statistics

CORRELATION = "mean absolute correlation of neighbors"
REGIONS, PAIRS = 500, 300


def neighbors(study: Study, arm: Arm) -> list[tuple[float, np.ndarray]]:
    """Random pairs that vary, from the least correlated: the correlation, and `(regions, 2)`."""
    features = study.features(arm, REGIONS)
    firsts = np.random.default_rng(arm.seed).integers(arm.n_features - 1, size=PAIRS)
    pairs = [features[:, first : first + 2] for first in firsts]
    scored = [(statistics.mean_correlation(pair), pair) for pair in pairs]
    return sorted((item for item in scored if not np.isnan(item[0])), key=lambda item: item[0])


def measure(study: Study) -> Iterator[Number]:
    for arm in study.arms:
        correlations = [correlation for correlation, _ in neighbors(study, arm)]
        yield arm.number(CORRELATION, np.mean(correlations or np.nan))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    title = "Figure 5: a feature against its neighbor, and the mean |correlation| of neighbors"
    figure, grid = panels(title, len(RECIPES), len(results.representations), 4.4)
    for row, recipe in zip(grid, RECIPES, strict=True):
        row[0].set_ylabel(f"the {recipe.name}'s recipe")
        for axes, name in zip(row, results.representations, strict=True):
            seed = results.median_seed(CORRELATION, recipe.name, name)
            if pairs := neighbors(study, study.arm(recipe, name, seed)):
                _, typical = pairs[len(pairs) // 2]
                axes.scatter(*typical.T, s=3, color=STYLES[name]["color"], linewidths=0)
            mean = results.median(CORRELATION, recipe.name, name)
            axes.set_title(f"{STYLES[name]['label']}\n{mean:.2f}", fontsize=10)
            axes.tick_params(labelsize=7)
    return {"figure-05.png": figure}
