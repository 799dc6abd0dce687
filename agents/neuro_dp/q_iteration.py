"""Fitted Q-iteration: equations 5 to 7, with the same weights at every stage."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np

from agents.neuro_dp.solvers import Inverse, inverse_of, upper_gram
from dragonfly_env.features import Place
from dragonfly_env.scenario import Scenario

_STAGES_A_BATCH = 32
_STATES_A_STAGE = 10
# A state's cost is multiplied by a random factor of about this size before the cheapest are taken.
_SPREAD = 2.0
_BYTES_IN_MEMORY = 2**28
_TOLERANCE = 3e-3


class Batch(NamedTuple):
    """Samples from consecutive stages of one task.

    Attributes:
        features: a row for each sample, and then for each other state that one leads to.
        importance: `(samples,)`, each sample's weight in the regression.
        successors: `(samples, actions, outcomes)`, as rows of `features`.
        chances: of the same shape, each successor's probability.
        costs: each row's cost, in units of `cost_unit`. A lost row's covers the stages left.
        goes_on: whether the episode goes on from each row.
    """

    features: np.ndarray
    importance: np.ndarray
    successors: np.ndarray
    chances: np.ndarray
    costs: np.ndarray
    goes_on: np.ndarray

    @property
    def samples(self) -> np.ndarray:
        """The samples' features."""
        return self.features[: len(self.successors)]


class Spool(SpooledTemporaryFile[bytes]):
    """Batches that can be read many times. Past a bound they go to a temporary file, so that
    memory doesn't grow with their number and no feature is computed twice."""

    def __init__(self) -> None:
        super().__init__(_BYTES_IN_MEMORY)
        self._count = 0

    def append(self, batch: Batch) -> None:
        """Add a batch. All must be added before any is read."""
        pickle.dump(batch, self, protocol=5)
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self.seek(0)
        return (pickle.load(self) for _ in range(self._count))


def choose_stages(
    scenarios: Sequence[Scenario], samples: int, rng: np.random.Generator
) -> list[tuple[Scenario, range]]:
    """Runs of stages that hold about `samples` states, from as many tasks as that allows."""
    wanted = math.ceil(samples / _STATES_A_STAGE)
    runs: list[tuple[int, Scenario, range]] = []
    stages = 0
    for index in rng.choice(len(scenarios), min(len(scenarios), wanted), replace=False).tolist():
        scenario = scenarios[index]
        steps = range((scenario.model.horizon or _STAGES_A_BATCH) - 1)
        firsts = rng.permutation(steps[::_STAGES_A_BATCH]).tolist()
        runs += [(turn, scenario, steps[f : f + _STAGES_A_BATCH]) for turn, f in enumerate(firsts)]
        stages += len(steps[firsts[0] :][:_STAGES_A_BATCH])
        if stages >= wanted:
            break
    # Each task gives one run before any gives a second.
    chosen = []
    for _, scenario, run in sorted(runs, key=lambda run: run[0]):
        if wanted > 0:
            chosen.append((scenario, run[:wanted]))
            wanted -= len(run)
    return chosen


def sample_batch(
    scenario: Scenario,
    stages: range,
    features_of: Callable[[Sequence[Place]], np.ndarray],
    discount: float,
    rng: np.random.Generator,
) -> Batch:
    """The states that matter are those that good play visits, so the cheapest ones are sampled."""
    model, rows = scenario.model, dict[tuple[int, int], int]()
    for stage in stages:
        costs = model.cost(stage, np.arange(model.n_states)) / model.cost_unit
        ranks = (costs + 0.5) * rng.lognormal(0, math.log(_SPREAD), len(costs))
        count = min(_STATES_A_STAGE, len(ranks))
        cheapest = np.argpartition(ranks, count - 1)[:count]
        # A stage at which every state is lost still gives samples, so that no batch is empty.
        kept = cheapest[~model.is_lost(stage, cheapest)]
        for state in (kept if len(kept) else cheapest).tolist():
            rows[stage, state] = len(rows)
    samples = list(rows)
    states = [state for _, state in samples]
    successors = [
        rows.setdefault((stage + 1, following), len(rows))
        for stage, state in samples
        for following in model.successors[state].ravel().tolist()
    ]
    charges = [model.accumulate(stage, model.cost(stage, at), 0, discount) for stage, at in rows]
    costs = np.array(charges) / model.cost_unit
    return Batch(
        features=features_of([(scenario, *place) for place in rows]),
        # Errors grow with the cost, and would otherwise let the farthest states rule the fit.
        importance=1 / np.sqrt(1 + costs[: len(samples)]),
        successors=np.reshape(successors, model.successors[states].shape),
        chances=model.probabilities[states],
        costs=costs,
        goes_on=np.array([not (model.is_last(at[0]) or model.is_lost(*at)) for at in rows]),
    )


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

    def solver(self, ridge: float) -> Inverse:
        """Applies the inverse of the Gram matrix, with `ridge` times its mean diagonal added."""

        def penalized() -> np.ndarray:
            gram = self.gram.copy(order="F")
            gram[np.diag_indices(len(gram))] += ridge * gram.diagonal().mean() or 1.0
            return gram

        return inverse_of(penalized)


def iterate(
    spools: Sequence[Iterable[Batch]],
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
        for batch in chain(*spools):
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
