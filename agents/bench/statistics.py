"""The interquartile mean and its bootstrap interval, as Agarwal et al. (2021) recommend."""

from collections.abc import Sequence
from typing import Any

from agents.bootstrap import RESAMPLES, Estimate, stratified_bootstrap
from dragonfly_env.suite import interquartile_mean

__all__ = ["RESAMPLES", "Estimate", "estimate", "interquartile_mean"]


def estimate(strata: Sequence[Any]) -> Estimate:
    """The interquartile mean of `(seeds, scores)` strata, with an interval over their seeds."""
    return stratified_bootstrap(strata, interquartile_mean)
