"""The one bootstrap: a group-by over a table of episodes, with percentile intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

RESAMPLES = 2000
_BATCH_NUMBERS = 1_000_000

# Each episode's stratum, and its number within that. A stratum's numbers are drawn anew together.
_Units = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, which is None where there was nothing to resample.

    `float(estimate)` and `f"{estimate:.3f}"` give the value.
    """

    value: float
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, row: Any) -> "Estimate":
        """The estimate in a row of what `summarize` returns."""
        interval = None if math.isnan(row.low) else (float(row.low), float(row.high))
        return cls(float(row.value), interval)

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)


def summarize(
    episodes: pd.DataFrame,
    score: str,
    *,
    by: Sequence[str] = (),
    minus: str | None = None,
    statistic: Callable[..., Any] = np.mean,
    resample_tasks: bool = True,
) -> pd.DataFrame:
    """A row for each group of episodes: its statistic's `value`, `low` and `high`, and `seeds`.

    `low` and `high` are the ends of a 95% interval, or NaN if there is nothing to resample. Each
    resample draws whole seeds and, independently, whole clusters of tasks.

    Args:
        episodes: a row for each episode. Without a `seed` column there is one seed. `cluster` is
            a task's flight or clip. Without it, each `task`, or else each row, is a cluster.
        score: the column to summarize.
        by: the columns that tell the groups apart.
        minus: another column, for the paired difference between the two columns' statistics.
        statistic: is called as `statistic(values, axis=-1)`.
        resample_tasks: False holds the tasks fixed. Each `run` is then drawn from among the runs
            that played the same `task_key`s, and there is an interval if there are always several.
    """
    rows = []
    groups = episodes.groupby(list(by), sort=False, dropna=False) if by else [((), episodes)]
    for names, own in groups:
        terms = tuple(tuple(own[name].tolist()) for name in (score, minus) if name)
        seeds = pd.factorize(own.get("seed", np.zeros(len(own))), sort=True)[0]
        if resample_tasks:
            clusters = pd.factorize(own.get("cluster", own.get("task", np.arange(len(own)))))[0]
            can_vary = seeds.any() or clusters.any()
            draws = [((0,) * len(own), tuple(units.tolist())) for units in (seeds, clusters)]
        else:
            strata = pd.factorize(own.groupby("run", sort=False)["task_key"].agg(tuple))[0]
            places = pd.Series(strata).groupby(strata).cumcount().to_numpy()
            can_vary, runs = np.bincount(strata).min() > 1, pd.factorize(own["run"])[0]
            draws = [(tuple(strata[runs].tolist()), tuple(places[runs].tolist()))]
        found = _bootstrap(terms, statistic, tuple(draws) if can_vary else ())
        rows.append((*names, *found, seeds.max() + 1))
    return pd.DataFrame(rows, columns=[*by, "value", "low", "high", "seeds"])


@lru_cache(512)  # The console, the CSV files and the report all ask for the same intervals.
def _bootstrap(
    terms: tuple[tuple[float, ...], ...], statistic: Callable[..., Any], draws: tuple[_Units, ...]
) -> tuple[float, float, float]:
    """The first term's statistic less the other's, and the ends of its interval."""
    values = np.array(terms, float)

    def of(drawn: np.ndarray) -> Any:
        first, *others = (statistic(term[drawn], axis=-1) for term in values)
        with np.errstate(invalid="ignore"):  # A ratio is infinite where the optimum costs nothing.
            return first - sum(others)

    places = np.arange(values.shape[1])
    if not draws:
        return float(of(places)), math.nan, math.nan
    # Published intervals depend on this seed, and on the order of the draws.
    rng, batch = np.random.default_rng(0), max(1, _BATCH_NUMBERS // len(places))
    resampled = []
    for done in range(0, RESAMPLES, batch):
        count = min(batch, RESAMPLES - done)
        times: Any = math.prod(_times_drawn(rng, units, count) for units in draws)
        # Clusters of unequal sizes give resamples of unequal sizes.
        sizes = times.sum(axis=1)
        for size in np.unique(sizes[sizes > 0]):
            alike = times[sizes == size]
            drawn = np.tile(places, len(alike)).repeat(alike.ravel())
            resampled.append(of(drawn.reshape(-1, size)))
    low, high = np.quantile(np.concatenate(resampled), [0.025, 0.975], method="inverted_cdf")
    return float(of(places)), float(low), float(high)


def _times_drawn(rng: np.random.Generator, units: _Units, resamples: int) -> np.ndarray:
    """How often each resample draws each episode's unit, as `(resamples, episodes)`."""
    strata, numbers = map(np.array, units)
    sizes = np.zeros(strata.max() + 1, int)
    np.maximum.at(sizes, strata, numbers + 1)
    times = np.hstack([rng.multinomial(size, np.full(size, 1 / size), resamples) for size in sizes])
    return times[:, (sizes.cumsum() - sizes)[strata] + numbers]
