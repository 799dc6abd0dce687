"""Fitted value iteration, equations 5 to 7, for the tasks that share one set of weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from agents.neuro_dp.solvers import DirectSolver, IncrementalSolver, squared_norms, times
from dragonfly_env import InputError, Scenario
from dragonfly_env.features.source import FeatureSource, to_unit_range

_MAX_ROUNDS = 100_000
_PATIENCE = 20
_BATCH_ENTRIES = 2**25
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class StageFit:
    """How one stage's fit went. Residuals are norms of errors, relative to that of the targets.

    Attributes:
        samples: the number of states fitted.
        sweeps: the incremental solver's passes over them.
        residual: the final residual, over all the samples.
        lookalikes: the number of samples whose features are all zero, or the same as another's.
        unavoidable_residual: the residual that those samples would leave under any function of the
            features.
        has_settled: False if more sweeps could have done better.
        history: the residual over the distinct samples, after each sweep.
    """

    stage: int
    samples: int
    sweeps: int
    residual: float
    lookalikes: int
    unavoidable_residual: float
    has_settled: bool
    history: np.ndarray = field(repr=False, compare=False, default_factory=lambda: np.empty(0))


class Regression:
    """Fits `offset + features @ weights` to targets, as often as needed for the same features.

    States with the same features become one sample with their mean target. A flat region has the
    zero code, whose value would be 0 for any weights, and a minimizer would head straight for it.
    So the offset is the mean target of those states, or of all states if none is flat.
    """

    def __init__(self, features: np.ndarray, settings: Any, rng: np.random.Generator) -> None:
        self._settings = settings
        self._groups, firsts = _group_identical(features)
        self._counts = np.bincount(self._groups)
        self._is_flat = ~np.asarray(features.any(axis=1))[firsts]
        kept = firsts[~self._is_flat]
        self._rows = features if len(kept) == len(features) else features[kept]
        self._solver: DirectSolver | IncrementalSolver | None = None
        if len(kept):
            # Relative to the features' size, so that one value suits any representation.
            ridge = settings.ridge and settings.ridge * squared_norms(self._rows).mean()
            if settings.solver == "direct":
                self._solver = DirectSolver(self._rows, ridge=ridge)
            else:
                sweeping = {"step_size": settings.step_size, "max_sweeps": settings.max_sweeps}
                shuffler = rng if settings.shuffle else None
                self._solver = IncrementalSolver(self._rows, rng=shuffler, ridge=ridge, **sweeping)

    def fit(
        self, stage: int, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray, StageFit]:
        """Fit from `weights` on. Return the new weights, offset, fitted values and `StageFit`."""
        means = np.bincount(self._groups, targets) / self._counts
        offset = 0.0
        if self._settings.baseline:
            offset = float(means[self._is_flat].mean() if self._is_flat.any() else targets.mean())
        scale = max(float(np.linalg.norm(targets)), _TINY)

        fitted, norms, has_settled = np.full(len(means), offset), np.empty(0), True
        if self._solver is not None:
            is_used = ~self._is_flat
            if weights.any():
                fitted[is_used] += times(self._rows, weights)
            remainder = (means - fitted)[is_used]
            scale = max(scale, _TINY if targets.any() else float(np.linalg.norm(remainder)))
            solution = self._solver.solve(remainder, self._settings.tolerance * scale)
            weights = weights + solution.change
            fitted[is_used] += solution.fitted
            norms, has_settled = solution.residual_norms, solution.has_settled

        unavoidable = np.where(self._is_flat, offset, means)[self._groups] - targets
        record = StageFit(
            stage=stage,
            samples=len(targets),
            sweeps=len(norms),
            residual=float(np.linalg.norm(fitted[self._groups] - targets)) / scale,
            lookalikes=int(self._counts[(self._counts > 1) | self._is_flat].sum()),
            unavoidable_residual=float(np.linalg.norm(unavoidable)) / scale,
            has_settled=has_settled,
            history=(norms / scale).astype(np.float32),
        )
        return weights, offset, fitted[self._groups], record


def _group_identical(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of equal rows, numbered in order of appearance, and each group's first."""
    checksums = features.view(np.uint32).sum(axis=1, dtype=np.uint32)
    _, places, counts = np.unique(checksums, return_inverse=True, return_counts=True)
    leaders, seen = np.arange(len(features)), dict[bytes, int]()
    for row in np.flatnonzero(counts[places] > 1).tolist():
        leaders[row] = seen.setdefault(features[row].tobytes(), row)
    firsts, groups = np.unique(leaders, return_inverse=True)
    return groups, firsts


def check_memory(samples: int, features: int, solver: str) -> None:
    """Refuse a regression that this machine can't hold."""
    import psutil

    side = min(samples, features)
    gram = 8 * side**2 if solver == "direct" else 24 * side**2 * (samples <= features)
    needed, available = 4 * samples * features + gram, psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"fitting {samples:,} states on {features:,} features needs about "
            f"{needed / 1e9:,.1f} GB, and {available / 1e9:.1f} GB are free. Fit fewer states "
            "(samples=), fewer tasks at once, or fewer features."
        )


@dataclass
class Network:
    """The linear value function (equation 7) of one partition, and its fitted value iteration.

    It reads and writes its `columns` of the agent's `weights`, and has `offsets` of its own. Both
    have a row for each stage. With no horizon, `shortfall` says so if `fit` didn't converge.
    """

    source: FeatureSource
    settings: Any
    columns: Any
    weights: np.ndarray
    offsets: np.ndarray
    shortfall: str = ""

    def values(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """The approximate cost-to-go of `states`."""
        row = 0 if scenario.model.horizon is None else stage
        weights, outputs = self.weights[row, self.columns], np.full(len(states), self.offsets[row])
        if len(states) and not self._is_exact(scenario, stage):
            batches = self._features(scenario, stage, states)
            outputs += np.concatenate([times(features, weights) for features in batches])
        return self._to_values(scenario, stage, states, outputs)

    def fit(self, scenarios: Sequence[Scenario]) -> list[StageFit]:
        """Fit every stage in place, from the last to the first. The records are in stage order.

        It holds the features of one stage at a time. Those that are the same at every stage are
        fetched and factorized once.
        """
        self._rng = np.random.default_rng(self.settings.seed)
        self._fitted: dict[Scenario, tuple[np.ndarray, np.ndarray]] = {}
        if not (stages := max(scenario.model.horizon or 0 for scenario in scenarios)):
            return [self._iterate_to_fixed_point(*scenarios)]
        return [self._fit_stage(scenarios, t, self.weights) for t in reversed(range(stages))][::-1]

    def _iterate_to_fixed_point(self, scenario: Scenario) -> StageFit:
        settings, values, sweeps = self.settings, np.zeros(1), 0
        # Going on from the last round is quickest. A ridge, though, is measured from the start.
        restarts = settings.ridge or settings.solver == "direct"
        start = self.weights.copy() if restarts else self.weights
        least_change, least_at = np.inf, 0
        for turn in range(_MAX_ROUNDS):
            record = self._fit_stage([scenario], 0, start)
            sweeps += record.sweeps
            previous, (_, values) = values, self._fitted[scenario]
            change = np.abs(values - previous).max()
            if change <= settings.tolerance * np.abs(values).max():
                return replace(record, sweeps=sweeps)
            # With an exact fit the change shrinks by the discount at every round.
            if change < least_change:
                least_change, least_at = change, turn
            elif turn - least_at >= _PATIENCE:
                break
        self.shortfall = (
            f"It hasn't converged in {turn + 1:,} rounds: the last moved the values by "
            f"{change:.3g}. Try a smaller discount, a ridge, or more features."
        )
        return replace(record, sweeps=sweeps)

    def _fit_stage(self, scenarios: Sequence[Scenario], stage: int, start: np.ndarray) -> StageFit:
        """Fit one stage, from its row of the weights `start`."""
        samples = {
            scenario: states
            for scenario in scenarios
            if stage < (scenario.model.horizon or 1)
            and not self._is_exact(scenario, stage)
            and len(states := sampled_states(scenario, stage, self.settings))
        }
        if not samples:
            self._fitted = {}
            return StageFit(stage, 0, 0, 0.0, 0, 0.0, True)
        self._prepare(stage, samples)
        targets = np.concatenate([self._targets(s, stage, states) for s, states in samples.items()])
        outcome = self._regression.fit(stage, targets, start[stage, self.columns])
        self.weights[stage, self.columns], self.offsets[stage], outputs, record = outcome
        self._fitted = {}
        for scenario, states in samples.items():
            own, outputs = np.split(outputs, [len(states)])
            self._fitted[scenario] = states, self._to_values(scenario, stage, states, own)
        return record

    def _targets(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """Equation 5, less the known cost. The last fit gave the values of its own samples."""
        model, successors = scenario.model, scenario.model.successors[states]
        values = np.full(model.n_states, 0.0 if model.is_last(stage) else np.nan)
        np.put(values, *self._fitted.get(scenario, ([], [])))
        if len(others := np.unique(successors[np.isnan(values[successors])])):
            values[others] = self.values(scenario, stage + 1, others)
        beyond = self.settings.discount * model.expect(states, values[successors]).min(axis=1)
        return beyond if self.settings.baseline else beyond + model.cost(stage, states)

    def _prepare(self, stage: int, samples: dict[Scenario, np.ndarray]) -> None:
        """Set up the regression on the samples' features, unless they are those of the last fit."""
        if samples.keys() == self._fitted.keys() and all(
            self.source.is_stationary(scenario) and np.array_equal(samples[scenario], states)
            for scenario, (states, _) in self._fitted.items()
        ):
            return
        self._regression: Any = None  # This frees the last stage's features.
        count, size = sum(map(len, samples.values())), len(self.weights[0, self.columns])
        check_memory(count, size, self.settings.solver)
        batches = chain(*(self._features(s, stage, states) for s, states in samples.items()))
        features = np.fromiter(chain.from_iterable(batches), (np.float32, (size,)), count)
        self._regression = Regression(features, self.settings, self._rng)

    def _features(self, scenario: Scenario, stage: int, states: np.ndarray) -> Iterator[np.ndarray]:
        """The rows of the design matrix, as float32, in batches that fit in memory."""
        step = max(1, _BATCH_ENTRIES // math.prod(self.source.space.shape))
        for some in np.split(states, range(step, len(states), step)):
            features = self.source.batch(scenario, stage, some).reshape(len(some), -1)
            features = features[:, self.columns]
            yield to_unit_range(features) if features.dtype == np.uint8 else features

    def _is_exact(self, scenario: Scenario, stage: int) -> bool:
        """Whether the stage's known cost is the whole value, so that there is nothing to fit."""
        return self.settings.baseline and scenario.model.is_last(stage)

    def _to_values(self, scenario: Scenario, stage: int, states: Any, outputs: Any) -> np.ndarray:
        """Convert the network's outputs to costs-to-go. That of a lost state is known."""
        model, discount = scenario.model, self.settings.discount
        known = model.accumulate(stage, model.cost(stage, states), discount=discount)
        if self.settings.baseline:
            # No cost is negative. Equation 5 would seek out an output that said so, and the error
            # would grow from stage to stage.
            outputs = known + (0.0 if model.is_last(stage) else np.maximum(outputs, 0))
        return np.where(model.is_lost(stage, states), known, outputs)


def sampled_states(scenario: Scenario, stage: int, settings: Any) -> np.ndarray:
    """The states that a stage is fitted on, in ascending order."""
    states, samples = scenario.model.reachable(stage), settings.samples
    if isinstance(samples, str):
        return np.flatnonzero(~scenario.model.is_lost(stage, np.arange(scenario.model.n_states)))
    if samples is None:
        return states
    count = samples if isinstance(samples, Integral) else max(1, round(samples * len(states)))
    rng = np.random.default_rng([settings.seed, scenario.key, 0 if scenario.is_still else stage])
    return np.sort(rng.permutation(states)[: int(count)])
