"""The states that `FittedQ` is fitted on, with their features and their transitions."""

import math
from collections.abc import Callable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np

from dragonfly_env.features import Place
from dragonfly_env.scenario import Scenario

_STAGES_A_BATCH = 32
_STATES_A_STAGE = 10
# A state's cost is multiplied by a random factor of about this size before the cheapest are taken.
_SPREAD = 2.0
_BYTES_IN_MEMORY = 2**28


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


class Spool:
    """Batches that can be read many times. Past a bound they go to a temporary file, so that
    memory doesn't grow with their number and no feature is computed twice."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._layouts: list[list[tuple[tuple[int, ...], np.dtype]]] = []

    def append(self, batch: Batch) -> None:
        """Add a batch. All must be added before any is read."""
        self._layouts.append([(array.shape, array.dtype) for array in batch])
        for array in batch:
            self._file.write(np.ascontiguousarray(array).data)

    def __iter__(self) -> Iterator[Batch]:
        self._file.seek(0)
        for layout in self._layouts:
            yield Batch(*(self._read(shape, dtype) for shape, dtype in layout))

    def close(self) -> None:
        """Delete the batches."""
        self._file.close()

    def _read(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        content = self._file.read(math.prod(shape) * dtype.itemsize)
        return np.frombuffer(content, dtype).reshape(shape)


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
