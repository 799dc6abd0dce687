"""Figure 6: the weights needed to store so many values.

To store n values, the design matrix of n regions needs n singular values of at least 0.1. Features
are added as a partition would have them: in order, or scattered under the project's recipe.
"""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.drawing import by_recipe
from benchmarks.paper.results import Number, Results
from benchmarks.paper.short_tasks import STATES
from benchmarks.paper.study import PROJECT, Study
from dragonfly_env.codes import statistics

WEIGHTS = "weights needed"
WEIGHTS_FOR_STAGE = f"weights needed for {STATES} values"
LIMIT = "predicted limit on partitions"
COUNTS = (5, 10, 20, STATES, 50, 100)


def weights_needed(features: np.ndarray) -> float:
    """The fewest leading columns that store a value for each row. Infinite if all of them don't."""
    values, columns = features.shape

    def is_enough(weights: int) -> bool:
        return statistics.memory_capacity(features[:, :weights]) == values

    # A column more never lowers a singular value, so double and then bisect.
    enough = values
    while not is_enough(enough):
        if enough >= columns:
            return np.inf
        enough *= 2
    return bisect_left(range(enough), True, lo=max(values, enough // 2), key=is_enough)


def measure(study: Study) -> Iterator[Number]:
    for arm in study.arms:
        features = study.features(arm, max(COUNTS))
        if arm.recipe is PROJECT:
            features = np.random.default_rng(arm.seed).permutation(features, axis=1)
        needed = {n: weights_needed(features[:n]) for n in COUNTS if n <= len(features)}
        yield from (arm.number(WEIGHTS, weights, x=count) for count, weights in needed.items())
        yield arm.number(WEIGHTS_FOR_STAGE, needed.get(STATES, np.nan))
        yield arm.number(LIMIT, np.floor(arm.n_features / needed.get(STATES, np.nan)))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    figure = by_recipe(
        "Figure 6: memory capacity",
        results,
        WEIGHTS,
        ("one weight a value", COUNTS, COUNTS),
        xlabel="values stored (singular values ≥ 0.1)",
        xscale="log",
        yscale="log",
        xticks=COUNTS,
    )
    return {"figure-06.png": figure}
