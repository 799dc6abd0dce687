"""The one bootstrap: percentile intervals for any statistic, with any clusters."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 2000
_BATCH_NUMBERS = 1_000_000

Statistic = Callable[..., Any]
"""It is called as `statistic(values, axis=-1)`, as `np.mean` and `interquartile_mean` can be."""


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, which is None where there was nothing to resample."""

    value: float
    interval: tuple[float, float] | None


def bootstrap(
    scores: Any,
    statistic: Statistic = np.mean,
    *,
    clusters: Sequence[Hashable] | None = None,
    minus: Any = None,
) -> Estimate:
    """The statistic of `(runs, tasks)` or `(tasks,)` scores, with an interval over both.

    Each resample draws runs and clusters with replacement, independently of each other.

    Args:
        clusters: each task's flight or clip. The tasks of one cluster are drawn together.
        minus: scores on the same tasks, for the paired difference between the two statistics.
            They have the same runs, or a single one.
    """
    table = np.atleast_2d(np.asarray(scores, float))
    runs, tasks = np.indices(table.shape)
    labels = range(table.shape[1]) if clusters is None else clusters
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    cluster_of = np.array([numbers[label] for label in labels])[tasks]

    def counts(rng: np.random.Generator, size: int) -> np.ndarray:
        of_runs = _times_drawn(rng, len(table), size)[:, runs.ravel()]
        return of_runs * _times_drawn(rng, len(numbers), size)[:, cluster_of.ravel()]

    others = [] if minus is None else [np.broadcast_to(np.asarray(minus, float), table.shape)]
    can_vary = len(table) * len(numbers) > 1
    return _estimate([t.ravel() for t in (table, *others)], statistic, counts if can_vary else None)


def stratified_bootstrap(strata: Sequence[Any], statistic: Statistic) -> Estimate:
    """The statistic of all scores, with an interval over the runs alone: the tasks are fixed.

    Each stratum is `(runs, scores)`, and its runs are drawn anew within it.
    """
    tables = [np.asarray(stratum, float) for stratum in strata]

    def counts(rng: np.random.Generator, size: int) -> np.ndarray:
        return np.hstack([_times_drawn(rng, len(t), size).repeat(t.shape[1], 1) for t in tables])

    values = np.concatenate([table.ravel() for table in tables])
    return _estimate([values], statistic, counts if min(map(len, tables)) > 1 else None)


def _estimate(
    terms: Sequence[np.ndarray],
    statistic: Statistic,
    counts: Callable[[np.random.Generator, int], np.ndarray] | None,
) -> Estimate:
    """The first term's statistic less the others'. `counts` says how often each value is drawn."""

    def of(drawn: np.ndarray) -> Any:
        first, *others = (statistic(term[drawn], axis=-1) for term in terms)
        with np.errstate(invalid="ignore"):  # A ratio is infinite where the optimum costs nothing.
            return first - sum(others)

    places = np.arange(len(terms[0]))
    value = float(of(places))
    if counts is None:
        return Estimate(value, None)
    rng, batch = np.random.default_rng(0), max(1, _BATCH_NUMBERS // len(places))
    resampled = []
    for done in range(0, RESAMPLES, batch):
        times = counts(rng, min(batch, RESAMPLES - done))
        # Clusters of unequal sizes give resamples of unequal sizes.
        sizes = times.sum(axis=1)
        for size in np.unique(sizes):
            alike = times[sizes == size]
            resampled.append(
                of(np.tile(places, len(alike)).repeat(alike.ravel()).reshape(-1, size))
            )
    low, high = np.quantile(np.concatenate(resampled), [0.025, 0.975], method="inverted_cdf")
    return Estimate(value, None if np.isnan(low) else (float(low), float(high)))


def _times_drawn(rng: np.random.Generator, count: int, resamples: int) -> np.ndarray:
    return rng.multinomial(count, np.full(count, 1 / count), resamples)
