"""How a suite turns the costs of episodes into a score."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


def ratio(cost: float, reference: float) -> float:
    """`cost / reference`, which is 1 where both are 0."""
    return cost / reference if reference else (math.inf if cost else 1.0)


def share_of_optimum(cost: float, optimal_cost: float) -> float:
    """`optimal_cost / cost`, which is 1 where both are 0."""
    return ratio(optimal_cost, cost)


def interquartile_mean(values: Any, axis: int = -1) -> Any:
    """The mean along an axis, without the lowest and the highest `n // 4` values."""
    ordered = np.sort(np.moveaxis(values, axis, -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


@dataclass(frozen=True)
class Score:
    """A suite's measure of an agent.

    Attributes:
        of_episode: a function from an episode's cost and the optimal cost to its score.
        statistic: combines the episodes' scores. It is called as `statistic(scores, axis=-1)`.
        meaning: what a split's score is, in words that follow "A score is".
        higher_is_better: whether an agent should raise it.
    """

    of_episode: Callable[[float, float], float]
    statistic: Callable[..., Any]
    meaning: str
    higher_is_better: bool


COST_RATIO = Score(
    ratio,
    interquartile_mean,
    "the interquartile mean of cost over the optimal cost, so 1 is optimal and lower is better",
    higher_is_better=False,
)
SHARE_OF_OPTIMUM = Score(
    share_of_optimum,
    np.mean,
    "the mean of the optimal cost over the agent's cost, from 0 to 1, and higher is better",
    higher_is_better=True,
)
