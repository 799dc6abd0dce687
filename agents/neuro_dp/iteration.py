"""Fitted value iteration, equations 5 to 7, for the tasks that share one set of weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np

from agents.neuro_dp.solvers import DirectSolver, IncrementalSolver, squared_norms, times
from dragonfly_env import InputError
from dragonfly_env.features import FeatureSource
from dragonfly_env.features.source import to_unit_range
from dragonfly_env.scenario import Scenario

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
                self._solver = IncrementalSolver(
                    self._rows,
                    step_size=settings.step_size,
                    rng=rng if settings.shuffle else None,
                    ridge=ridge,
                    max_sweeps=settings.max_sweeps,
                )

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


@dataclass(frozen=True)
class Network:
    """The linear value function (equation 7) of one partition.

    It reads and writes its `columns` of the agent's `weights`, and has `offsets` of its own. Both
    have a row for each stage.
    """

    source: FeatureSource
    settings: SimpleNamespace
    columns: Any
    weights: np.ndarray
    offsets: np.ndarray

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.weights[0, self.columns])

    def features(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """The design matrix, float32 `(states, size)`."""
        features = self.source.batch(scenario, stage, states).reshape(len(states), -1)
        features = np.ascontiguousarray(features[:, self.columns])
        return to_unit_range(features) if features.dtype == np.uint8 else features

    def batches(self, count: int) -> Iterator[slice]:
        """Split `count` states into batches whose features fit in memory."""
        step = max(1, _BATCH_ENTRIES // math.prod(self.source.space.shape))
        return (slice(first, first + step) for first in range(0, count, step))

    def is_exact(self, scenario: Scenario, stage: int) -> bool:
        """Whether the stage's known cost is the whole value, so that there is nothing to fit."""
        return self.settings.baseline and scenario.model.is_last(stage)

    def to_values(
        self, scenario: Scenario, stage: int, states: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """Convert the network's outputs to costs-to-go. That of a lost state is known."""
        model, discount = scenario.model, self.settings.discount
        if not self.settings.baseline and model.cost_limit is None:
            return outputs
        known = model.accumulate(stage, model.cost(stage, states), discount=discount)
        if self.settings.baseline:
            # No cost is negative. Equation 5 would seek out an output that said so, and the error
            # would grow from stage to stage.
            outputs = known + (0.0 if self.is_exact(scenario, stage) else np.maximum(outputs, 0))
        return np.where(model.is_lost(stage, states), known, outputs)

    def values(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """The approximate cost-to-go of `states`."""
        row = 0 if scenario.model.horizon is None else stage
        weights, outputs = self.weights[row, self.columns], np.full(len(states), self.offsets[row])
        if not self.is_exact(scenario, stage):
            for batch in self.batches(len(states)):
                outputs[batch] += times(self.features(scenario, stage, states[batch]), weights)
        return self.to_values(scenario, stage, states, outputs)


def sampled_states(scenario: Scenario, stage: int, settings: SimpleNamespace) -> np.ndarray:
    """The states that a stage is fitted on, in ascending order."""
    states, samples = scenario.model.reachable(stage), settings.samples
    if isinstance(samples, str):
        return np.flatnonzero(~scenario.model.is_lost(stage, np.arange(scenario.model.n_states)))
    if samples is None:
        return states
    count = samples if isinstance(samples, Integral) else max(1, round(samples * len(states)))
    rng = np.random.default_rng([settings.seed, scenario.key, 0 if scenario.is_still else stage])
    return np.sort(rng.permutation(states)[: int(count)])


def _most_samples(scenario: Scenario, settings: SimpleNamespace) -> int:
    """The reachable states grow from stage to stage, unless some can be lost."""
    stages = range(scenario.model.horizon or 1)
    stages = stages[-1:] if scenario.model.cost_limit is None else stages
    return max(len(sampled_states(scenario, stage, settings)) for stage in stages)


class FittedValueIteration:
    """Fits a network's weights and offsets in place, starting from their current values.

    It holds the features of one stage at a time. Those that are the same at every stage are
    fetched and factorized once.

    Attributes:
        shortfall: with an infinite horizon, the warning to give if the iteration didn't converge.
    """

    def __init__(self, network: Network, scenarios: Sequence[Scenario]) -> None:
        self._network, self._scenarios, self._settings = network, scenarios, network.settings
        self._rng = np.random.default_rng(self._settings.seed)
        self._next_values = {s.key: np.zeros(s.model.n_states) for s in scenarios}
        self.shortfall = ""
        self._regression: Regression | None = None
        self._fitted_on: list[tuple[Scenario, np.ndarray]] = []

    def run(self) -> list[StageFit]:
        """Fit every stage, from the last to the first, and return their records in stage order."""
        horizons = [scenario.model.horizon for scenario in self._scenarios]
        stages = max(horizon or 1 for horizon in horizons)
        widest = sum(_most_samples(scenario, self._settings) for scenario in self._scenarios)
        check_memory(widest, self._network.size, self._settings.solver)
        if horizons[0] is None:
            return [self._iterate_to_fixed_point()]
        return [self._fit_stage(stage) for stage in reversed(range(stages))][::-1]

    def _iterate_to_fixed_point(self) -> StageFit:
        settings, (values,) = self._settings, self._next_values.values()
        start, sweeps = self._network.weights[0].copy(), 0
        least_change, least_at = np.inf, 0
        for turn in range(_MAX_ROUNDS):
            previous = values.copy()
            # Going on from the last round is quickest. A ridge, though, is measured from the start.
            if settings.ridge or settings.solver == "direct":
                self._network.weights[0] = start
            record = self._fit_stage(0)
            sweeps += record.sweeps
            change = np.abs(values - previous).max()
            if change <= settings.tolerance * np.abs(values).max():
                return replace(record, sweeps=sweeps)
            # With an exact fit the change shrinks by the discount at every round.
            if change < least_change:
                least_change, least_at = change, turn
            elif turn - least_at >= _PATIENCE:
                break
        self.shortfall = (
            f"neuro-DP's value iteration hasn't converged in {turn + 1:,} rounds: the last moved "
            f"values by {change:.3g}. Try a smaller discount, a ridge, or more features."
        )
        return replace(record, sweeps=sweeps)

    def _fit_stage(self, stage: int) -> StageFit:
        network = self._network
        present = [s for s in self._scenarios if stage < (s.model.horizon or 1)]
        samples = [
            (scenario, states)
            for scenario in present
            if not network.is_exact(scenario, stage)
            and len(states := sampled_states(scenario, stage, self._settings))
        ]
        fits: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        record = StageFit(stage, 0, 0, 0.0, 0, 0.0, True)
        if samples:
            targets = np.concatenate([self._targets(s, stage, states) for s, states in samples])
            regression, row = self._prepare(stage, samples), (stage, network.columns)
            outcome = regression.fit(stage, targets, network.weights[row])
            network.weights[row], network.offsets[stage], fitted, record = outcome
            parts = np.split(fitted, np.cumsum([len(states) for _, states in samples])[:-1])
            for (scenario, states), part in zip(samples, parts, strict=True):
                fits[scenario.key] = states, network.to_values(scenario, stage, states, part)
        for scenario in present:
            self._pass_back(scenario, stage, *fits.get(scenario.key, (np.empty(0, int), 0.0)))
        return record

    def _targets(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        """Equation 5, less the known cost."""
        model = scenario.model
        ahead = model.expect(states, self._next_values[scenario.key][model.successors[states]])
        beyond = self._settings.discount * ahead.min(axis=1)
        return beyond if self._settings.baseline else beyond + model.cost(stage, states)

    def _pass_back(self, scenario: Scenario, stage: int, states: np.ndarray, values: Any) -> None:
        """Evaluate this stage's fit wherever the samples of the stage before can lead."""
        model, next_values = scenario.model, self._next_values[scenario.key]
        next_values[states] = values
        if stage or model.horizon is None:
            earlier = sampled_states(scenario, max(stage - 1, 0), self._settings)
            is_needed = np.zeros(model.n_states, bool)
            is_needed[model.successors[earlier]] = True
            is_needed[states] = False
            rest = np.flatnonzero(is_needed)
            next_values[rest] = self._network.values(scenario, stage, rest)

    def _prepare(self, stage: int, samples: list[tuple[Scenario, np.ndarray]]) -> Regression:
        network = self._network
        is_unchanged = len(samples) == len(self._fitted_on) and all(
            network.source.is_stationary(scenario) and np.array_equal(states, before)
            for (scenario, states), (_, before) in zip(samples, self._fitted_on, strict=True)
        )
        if self._regression is None or not is_unchanged:
            self._regression = None
            features = np.empty((sum(len(s) for _, s in samples), network.size), np.float32)
            row = 0
            for scenario, states in samples:
                block = features[row : (row := row + len(states))]
                for batch in network.batches(len(states)):
                    block[batch] = network.features(scenario, stage, states[batch])
            self._regression = Regression(features, self._settings, self._rng)
            self._fitted_on = samples
        return self._regression
