"""The rules of the game: what it costs to lose the target, and the rewards that follow.

A state is lost if its cost is above a limit. The episode ends there, and is charged the limit for
that stage and for each one that remains. All arguments may be arrays, so that the native vector
env applies the same rules as a model does.
"""

from typing import Any

import numpy as np


def charged(costs: Any, limit: Any, stages: Any, otherwise: Any) -> Any:
    """`limit` for each of the `stages` that remain if a state is lost, and else `otherwise`."""
    return np.where(costs > limit, limit * stages, otherwise)


def rewards(costs: Any, limit: Any) -> Any:
    """1 for a cost of 0, falling to 0 at the limit and beyond."""
    # Without NumPy's functions, which are slow on one env's plain numbers.
    return abs(1 - costs / limit) * (costs < limit)


def discounted_count(steps: int, discount: float) -> float:
    """The sum of `discount**k` over `steps` steps from k = 0."""
    return steps if discount == 1 else (1 - discount**steps) / (1 - discount)
