"""Fitted value iteration, equations 5 to 7, for the tasks that share one set of weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from agents.neuro_dp.linear import times
from agents.neuro_dp.regression import Regression, StageFit, check_memory
from agents.neuro_dp.settings import Settings
from dragonfly_env.features import FeatureSource
from dragonfly_env.features.source import to_unit_range
from dragonfly_env.scenario import Scenario

MAX_ROUNDS = 100_000
_PATIENCE = 20
_BATCH_ENTRIES = 2**25


@dataclass(frozen=True)
class Network:
    """The linear value function (equation 7) on one partition's features, without its weights."""

    source: FeatureSource
    columns: Any
    settings: Settings

    @property
    def size(self) -> int:
        """The number of features."""
        is_whole = isinstance(self.columns, slice)
        return math.prod(self.source.space.shape) if is_whole else len(self.columns)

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

    def values(
        self, scenario: Scenario, stage: int, states: np.ndarray, weights: np.ndarray, offset: float
    ) -> np.ndarray:
        """The approximate cost-to-go of `states`."""
        outputs = np.full(len(states), offset)
        if not self.is_exact(scenario, stage):
            for batch in self.batches(len(states)):
                outputs[batch] += times(self.features(scenario, stage, states[batch]), weights)
        return self.to_values(scenario, stage, states, outputs)


def sampled_states(scenario: Scenario, stage: int, settings: Settings) -> np.ndarray:
    """The states that a stage is fitted on, in ascending order."""
    states, samples = scenario.model.reachable(stage), settings.samples
    if isinstance(samples, str):
        return np.flatnonzero(~scenario.model.is_lost(stage, np.arange(scenario.model.n_states)))
    if samples is None:
        return states
    count = samples if isinstance(samples, Integral) else max(1, round(samples * len(states)))
    rng = np.random.default_rng([settings.seed, scenario.key, 0 if scenario.is_still else stage])
    return np.sort(rng.permutation(states)[: int(count)])


def _most_samples(scenario: Scenario, settings: Settings) -> int:
    """The reachable states grow from stage to stage, unless some can be lost."""
    stages = range(scenario.model.horizon or 1)
    stages = stages[-1:] if scenario.model.cost_limit is None else stages
    return max(len(sampled_states(scenario, stage, settings)) for stage in stages)


class FittedValueIteration:
    """Fits `weights[stage]` and `offsets[stage]` in place, starting from their current values.

    It holds the features of one stage at a time. Those that are the same at every stage are
    fetched and factorized once.

    Attributes:
        shortfall: with an infinite horizon, the warning to give if the iteration didn't converge.
    """

    def __init__(
        self,
        network: Network,
        scenarios: Sequence[Scenario],
        weights: np.ndarray,
        offsets: np.ndarray,
    ) -> None:
        self._network, self._scenarios = network, scenarios
        self._settings = network.settings
        self._weights, self._offsets = weights, offsets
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
        start, sweeps = self._weights[0].copy(), 0
        least_change, least_at = np.inf, 0
        for turn in range(MAX_ROUNDS):
            previous = values.copy()
            # Going on from the last round is quickest. A ridge, though, is measured from the start.
            if settings.ridge or settings.solver == "direct":
                self._weights[0] = start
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
            self._weights[stage], self._offsets[stage], fitted, record = self._prepare(
                stage, samples
            ).fit(stage, targets, self._weights[stage])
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
            next_values[rest] = self._network.values(
                scenario, stage, rest, self._weights[stage], self._offsets[stage]
            )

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
