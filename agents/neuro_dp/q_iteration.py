"""Fitted Q-iteration: equations 5 to 7, with the same weights at every stage."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from agents.neuro_dp.direct import _cholesky_inverse, _pseudo_inverse
from agents.neuro_dp.linear import upper_gram
from agents.neuro_dp.q_samples import Batch

_TOLERANCE = 3e-3


class Moments:
    """The weighted mean and covariance of the samples' features, added up batch by batch."""

    def __init__(self, size: int) -> None:
        self.total = 0.0
        self.mean = np.zeros(size)
        self.gram = np.zeros((size, size), order="F")

    def add(self, batch: Batch) -> None:
        """Count a batch's samples in. Each batch is centered on its own mean, for accuracy."""
        weight = float(batch.importance.sum())
        mean = batch.importance @ batch.samples / weight
        between = np.sqrt(self.total * weight / (self.total + weight)) * (mean - self.mean)
        within = (batch.samples - mean.astype(np.float32)) * np.sqrt(batch.importance)[:, None]
        self.gram += upper_gram(np.vstack([within, between], dtype=np.float32).T, np.float32)
        self.total += weight
        self.mean += (mean - self.mean) * weight / self.total

    def solver(self, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        """Applies the inverse of the Gram matrix, with `ridge` times its mean diagonal added."""

        def penalized() -> np.ndarray:
            gram = self.gram.copy(order="F")
            gram[np.diag_indices(len(gram))] += ridge * gram.diagonal().mean() or 1.0
            return gram

        return _cholesky_inverse(penalized()) or _pseudo_inverse(penalized())


def iterate(
    batches: Callable[[], Iterable[Batch]],
    moments: Moments,
    ridges: Sequence[float],
    *,
    actions: int,
    discount: float,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit one linear function of each action's cost to come for each ridge, in the same passes.

    Each pass computes the Bellman backup of the present fit at every sample (equation 5), and then
    the least-squares weights for those targets (equation 6).

    Returns:
        The weights `(features, ridges, actions)`, the offsets `(ridges, actions)`, and how far each
        pass moved each ridge's targets `(passes, ridges)`, relative to the stage costs.
    """
    solvers = [moments.solver(ridge) for ridge in ridges]
    shape = (len(ridges), actions)
    weights, offsets = np.zeros((len(moments.mean), *shape), np.float32), np.zeros(shape)
    earlier = weights, offsets
    changes: list[Any] = []
    for _ in range(iterations):
        products, sums = np.zeros(weights.shape), np.zeros(shape)
        moved, scale = np.zeros(len(ridges)), 0.0
        for batch in batches():
            targets, before = _backups(batch, discount, (weights, offsets), earlier)
            moved += batch.importance @ ((targets - before) ** 2).mean(axis=2)
            scale += batch.importance @ (batch.costs[batch.successors] ** 2).mean(axis=(1, 2))
            targets *= batch.importance[:, None, None]
            centered = batch.samples - moments.mean.astype(np.float32)
            products += np.tensordot(centered, targets.astype(np.float32), (0, 0))
            sums += targets.sum(axis=0)
        earlier, weights = (weights, offsets), np.empty_like(weights)
        for ridge, action in np.ndindex(shape):
            weights[:, ridge, action] = solvers[ridge](products[:, ridge, action])
        offsets = sums / moments.total - np.tensordot(moments.mean, weights, 1)
        changes.append(np.sqrt(moved / (scale or 1)))
        if len(changes) > 1 and (changes[-1] < _TOLERANCE).all():
            break
    return weights, offsets, np.array(changes[1:])


def _backups(batch: Batch, discount: float, *fits: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Equation 5's targets under each fit: `(fits, samples, ridges, actions)`."""
    weights, offsets = (np.stack(parts, axis=-3) for parts in zip(*fits, strict=True))
    action_costs = np.tensordot(batch.features, weights, 1) + offsets
    # No cost is negative, so neither is a cost to come.
    to_come = action_costs.min(axis=-1).clip(0) * batch.goes_on[:, None, None]
    values = batch.costs[:, None, None] + discount * to_come
    return np.einsum("sao,saofr->fsra", batch.chances, values[batch.successors])
