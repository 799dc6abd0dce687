"""The interquartile mean and its bootstrap interval, as Agarwal et al. (2021) recommend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, which is None where some task has only one seed."""

    value: float
    interval: tuple[float, float] | None


def interquartile_mean(values: Any) -> Any:
    """The mean along the last axis, without the lowest and the highest `n // 4` values."""
    ordered = np.sort(values)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def estimate(strata: Sequence[Any]) -> Estimate:
    """The interquartile mean of all scores, with a percentile interval from a stratified bootstrap.

    Each stratum is `(seeds, scores)`, and its seeds are drawn anew within it. The scores of a row
    come from one training, so they are drawn together.
    """
    arrays = [np.asarray(stratum, float) for stratum in strata]
    value = float(interquartile_mean(np.concatenate([array.ravel() for array in arrays])))
    if min(map(len, arrays)) < 2:
        return Estimate(value, None)
    rng = np.random.default_rng(0)
    # In batches, so that memory doesn't grow with resamples × runs.
    batch = max(1, 1_000_000 // sum(array.size for array in arrays))
    means = []
    for done in range(0, RESAMPLES, batch):
        size = min(batch, RESAMPLES - done)
        drawn = [a[rng.integers(len(a), size=(size, len(a)))].reshape(size, -1) for a in arrays]
        means.append(interquartile_mean(np.hstack(drawn)))
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975], method="inverted_cdf")
    return Estimate(value, (float(low), float(high)))
