"""The suite's statistic: an interquartile mean, with a bootstrap over both tasks and seeds."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from agents.bench.statistics import RESAMPLES, Estimate, interquartile_mean

_BATCH_NUMBERS = 1_000_000


def score_estimate(ratios: Any, sources: Sequence[Hashable]) -> Estimate:
    """The interquartile mean of `(seeds, tasks)` ratios, with a 95% percentile interval.

    Each resample draws seeds and sources with replacement, independently. `sources` names each
    task's flight or clip, and the tasks of one source are drawn together.
    """
    return _estimate([np.asarray(ratios, float)], [1], sources)


def difference_estimate(ratios: Any, baseline: Any, sources: Sequence[Hashable]) -> Estimate:
    """The score of `ratios` minus that of `baseline`. Each resample is the same for both."""
    return _estimate([np.asarray(each, float) for each in (ratios, baseline)], [1, -1], sources)


def _estimate(
    tables: Sequence[np.ndarray], signs: Sequence[int], sources: Sequence[Hashable]
) -> Estimate:
    terms = list(zip(signs, tables, strict=True))
    value = sum(sign * float(interquartile_mean(table.ravel())) for sign, table in terms)
    numbers = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    source_of_task = [numbers[source] for source in sources]
    seeds = len(tables[0])
    if seeds * len(numbers) < 2 or not np.isfinite(value):
        return Estimate(value, None)

    rng = np.random.default_rng(0)
    batch, resampled = max(1, _BATCH_NUMBERS // tables[0].size), []
    for done in range(0, RESAMPLES, batch):
        size = min(batch, RESAMPLES - done)
        of_seeds = _times_drawn(rng, seeds, size)
        of_tasks = _times_drawn(rng, len(numbers), size)[:, source_of_task]
        counts = (of_seeds[:, :, None] * of_tasks[:, None, :]).reshape(size, -1)
        resampled.append(sum(sign * _counted_mean(table.ravel(), counts) for sign, table in terms))
    low, high = np.quantile(np.concatenate(resampled), [0.025, 0.975], method="inverted_cdf")
    return Estimate(value, (float(low), float(high)))


def _times_drawn(rng: np.random.Generator, count: int, resamples: int) -> np.ndarray:
    return rng.multinomial(count, np.full(count, 1 / count), resamples)


def _counted_mean(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, the interquartile mean of the values, each repeated that often."""
    order = np.argsort(values)
    ends = counts[:, order].cumsum(axis=1)
    total = ends[:, -1:]
    cut = total // 4
    kept = np.diff(np.clip(ends, cut, total - cut), axis=1, prepend=cut)
    # A ratio is infinite where the optimum costs nothing, and must not count if it is trimmed.
    return (kept * np.where(kept > 0, values[order], 0)).sum(axis=1) / kept.sum(axis=1)
