"""The neuro-DP agent: its weights, what it has learned, and its file."""

import copy
import json
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from agents.neuro_dp.iteration import FittedValueIteration, Network, StageFit, sampled_states
from agents.neuro_dp.partitions import Partitions
from agents.planner import ValuePlanner
from dragonfly_env import ConvergenceWarning, InputError
from dragonfly_env.envs.stack import names_of, stack_of
from dragonfly_env.features import Observer
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.archive import load_archive, save_archive
from dragonfly_env.utils.errors import flag, one_of, real_number, whole_number

_FORMAT, _VERSION = "neuro-DP agent", 1
# A residual below this is rounding, whatever the tolerance asked for.
_HARMLESS = 1e-6
_LAYOUTS = "scattered", "contiguous"
_SAVED_FIT_FIELDS = [field.name for field in fields(StageFit) if field.name != "history"]


class NeuroDP(ValuePlanner):
    """Neuro-dynamic programming: fitted value iteration with a linear function for each stage.

    Its features come from the env's observation wrapper. A state's cost-to-go is estimated as its
    stage cost plus `max(0, offsets[stage] + weights[stage] @ features)`. It memorizes the tasks
    that it is fitted on. For an agent that plays unseen tasks, see `FittedQ`.

    The paper's own settings are `baseline=False, step_size="fixed", shuffle=False`.

    Args:
        solver: `"incremental"` makes sweeps of gradient steps, one sample at a time (equation 8).
            `"direct"` solves the least-squares problem at once (equation 6).
        discount: the discount factor. It must be below 1 with an infinite horizon, where all stages
            share one set of weights.
        samples: fit each stage on this many reachable states (an int) or this fraction of them (a
            float), drawn at random. By default it fits all that are reachable from the start.
            `"all"` adds the others, for episodes that start at any position.
        ridge: a penalty on the weights' squared change, in units of the mean squared norm `‖v‖²` of
            the feature vectors.
        baseline: False leaves out the stage cost and the offset, so that the weights must fit the
            whole cost-to-go.
        step_size: the learning rate η. `"normalized"` is `1/‖v‖²` for each sample, `"fixed"` uses
            the smallest of those for all samples, and a number is used as it is.
        shuffle: visit the samples in a new order at each sweep.
        tolerance: a stage's fit stops when its residual is this fraction of its targets' norm.
        max_sweeps: the most sweeps over one stage's samples.
        tie_tolerance: actions whose values are this close, in reward units, are tied.
        partitions: split the features into this many disjoint sets, and give each task its own, so
            that learning one task doesn't overwrite another.
        partition_layout: whether a partition's features are `"scattered"` over the region, or
            `"contiguous"`.
        partition_key: what is hashed to choose a task's partition: the target's first `"position"`,
            or the first region's `"features"`.
        seed: seeds the samples, the shuffles and the scattering.

    Attributes:
        weights: `(stages, features)`.
        offsets: `(stages, partitions)`.
        fits: a `StageFit` for each stage of each fit in the last `learn`: its sweeps and residual.
        partitions: records each task's partition, and any hash collisions.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        solver: str = "incremental",
        discount: float = 1.0,
        samples: int | float | str | None = None,
        ridge: float = 0.0,
        baseline: bool = True,
        step_size: float | str = "normalized",
        shuffle: bool = True,
        tolerance: float = 1e-8,
        max_sweeps: int = 50_000,
        tie_tolerance: float = 1e-4,
        partitions: int | None = None,
        partition_layout: str = "scattered",
        partition_key: str = "position",
        seed: int = 0,
    ) -> None:
        super().__init__(env, discount=discount)
        if self._core.model.is_live:
            raise InputError(
                "NeuroDP fits each stage of a known flight, which would tell it a live task's "
                "future. Use FittedQ, whose weights serve any flight."
            )
        if isinstance(samples, Integral):
            whole_number("samples", samples, 1)
        elif samples not in (None, "all"):
            real_number("samples, as a share of the states,", samples, 0, 1, above_minimum=True)
        if isinstance(step_size, str):
            one_of("step_size, unless a number,", step_size, ["normalized", "fixed"])
        else:
            real_number("step_size", step_size, above_minimum=True)
        self.tie_tolerance = real_number("tie_tolerance", tie_tolerance)
        self.settings = SimpleNamespace(
            solver=one_of("solver", solver, ["incremental", "direct"]),
            discount=discount,
            samples=samples,
            ridge=real_number("ridge", ridge),
            baseline=flag("baseline", baseline),
            step_size=step_size,
            shuffle=flag("shuffle", shuffle),
            tolerance=real_number("tolerance", tolerance),
            max_sweeps=whole_number("max_sweeps", max_sweeps, 1),
            tie_tolerance=tie_tolerance,
            partitions=None if partitions is None else whole_number("partitions", partitions, 1),
            partition_layout=one_of("partition_layout", partition_layout, _LAYOUTS),
            partition_key=one_of("partition_key", partition_key, ["position", "features"]),
            seed=whole_number("seed", seed),
        )
        self.source = observer_to_fit(self, env).source
        n_features = math.prod(self.source.space.shape)
        self.partitions = Partitions(self.settings, n_features)
        self.weights = np.zeros((0, n_features))
        self.offsets = np.zeros((0, self.partitions.count))
        self.fits: list[StageFit] = []
        self._lessons = 0

    @property
    def policy_version(self) -> int:
        return self._lessons

    def learn(
        self,
        task_indices: Sequence[int] | None = None,
        *,
        jointly: bool = False,
        partition: int | None = None,
    ) -> "NeuroDP":
        """Fit tasks, starting from the current weights, and return the agent.

        If it fails, the agent is left unchanged.

        Args:
            task_indices: tasks to learn one after another, each with no access to any other.
                By default, all of the env's tasks are fitted jointly.
            jointly: fit the tasks of `task_indices` together, and not one after another.
            partition: put these tasks in this partition, even if another task uses it.
        """
        scenarios = self._scenarios(task_indices)
        partitions = copy.deepcopy(self.partitions)
        lessons: dict[object, tuple[int, dict[int, Scenario]]] = {}
        for turn, scenario in enumerate(scenarios):
            share = partitions.assign(scenario, self.source, partition)
            lesson = share if jointly or task_indices is None else (share, turn)
            lessons.setdefault(lesson, (share, {}))[1][scenario.key] = scenario

        stages = max(len(self.weights), *(s.model.horizon or 1 for s in scenarios))
        added = ((0, stages - len(self.weights)), (0, 0))
        weights, offsets = np.pad(self.weights, added), np.pad(self.offsets, added)
        fits, shortfalls = [], []
        for share, tasks in lessons.values():
            columns = partitions.columns(share)
            network = Network(self.source, self.settings, columns, weights, offsets[:, share])
            iteration = FittedValueIteration(network, [*tasks.values()])
            fits += iteration.run()
            shortfalls.append(iteration.shortfall)

        self.weights, self.offsets, self.partitions, self.fits = weights, offsets, partitions, fits
        self._lessons += 1
        shortfalls.append(_diagnose(fits, self.settings, network.size))
        if message := " ".join(filter(None, shortfalls)):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def knows(self, scenario: Scenario) -> bool:
        return scenario.key in self.partitions.owners

    def partition_of(self, task_index: int) -> int:
        """Return the number of a learned task's partition."""
        return self._share(self._core.scenario_at(task_index))

    def fitted_states(self, task_index: int, stage: int) -> np.ndarray:
        """The states that a stage is fitted on."""
        return sampled_states(self._core.scenario_at(task_index), stage, self.settings)

    def values(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        return self._network(scenario).values(scenario, stage, states)

    def value_table(self, task_index: int = 0) -> np.ndarray:
        """Return the estimated cost-to-go of every state at every stage, as `Model.solve` would."""
        scenario = self._core.scenario_at(task_index)
        stages, states = scenario.model.horizon or 1, np.arange(scenario.model.n_states)
        if not self.source.is_stationary(scenario):
            return np.stack([self.values(scenario, stage, states) for stage in range(stages)])
        network = self._network(scenario)
        weights, table = self.weights[:stages, network.columns], np.empty((stages, len(states)))
        for batch in network.batches(len(states)):
            table[:, batch] = weights @ network.features(scenario, 0, states[batch]).T
        for stage, row in enumerate(table):
            row[:] = network.to_values(scenario, stage, states, row + network.offsets[stage])
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to a versioned `.npz` of plain arrays."""
        if not self.partitions.owners:
            raise InputError("the agent has learned nothing to save: call learn() first")
        fits = [{name: getattr(fit, name) for name in _SAVED_FIT_FIELDS} for fit in self.fits]
        save_archive(
            path,
            _FORMAT,
            _VERSION,
            features=self.source.fingerprint,
            rules=self._core.scenario.rules,
            settings=json.dumps(vars(self.settings), default=np.generic.item),
            fits=json.dumps(fits),
            weights=self.weights,
            offsets=self.offsets,
            feature_order=self.partitions.order,
            owners=np.array(list(self.partitions.owners.items()), np.int64),
            collisions=np.array(list(self.partitions.collisions.items()), np.int64),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: gym.Env) -> "NeuroDP":
        """Load an agent for an env with the same features and rules. The env may have new tasks."""
        saved = load_archive(path, _FORMAT, _VERSION)
        try:
            agent = cls(env, **json.loads(str(saved["settings"])))
            agent.fits = [StageFit(**fit) for fit in json.loads(str(saved["fits"]))]
            agent.partitions.owners = dict(saved["owners"].tolist())
            agent.partitions.collisions = dict(saved["collisions"].tolist())
        except InputError as error:
            raise InputError(f"{path} doesn't suit this env: {error}") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        # The first release identified an encoder in another way, under the same format version.
        check_saved(path, saved, env, agent.source.fingerprint, agent.source.legacy_fingerprint)
        stages = len(saved["weights"])
        if (saved["weights"].shape, saved["offsets"].shape) != (
            (stages, agent.weights.shape[1]),
            (stages, agent.partitions.count),
        ):
            raise InputError(f"{path} is damaged: its weights don't fit its features")
        agent.weights, agent.offsets = saved["weights"], saved["offsets"]
        agent.partitions.order = saved["feature_order"]
        return agent

    def learn_without_forgetting(self, new: Sequence[int], every: Sequence[int]) -> None:
        self.learn(every, jointly=True)

    def _locate(self, info: Mapping[str, Any]) -> tuple[Scenario, int, np.ndarray]:
        scenario, stage, states = super()._locate(info)
        model, is_partial = scenario.model, self.settings.samples != "all"
        if is_partial and not (states[0] in model.reachable(stage) or model.is_lost(stage, states)):
            raise InputError(
                "neuro-DP was fitted only on the states that are reachable from the task's start, "
                "and this state is not. Make it with samples='all'."
            )
        return scenario, stage, states

    def _share(self, scenario: Scenario) -> int:
        if not self.knows(scenario):
            raise InputError(
                f"NeuroDP hasn't learned the task with key {scenario.key}: call learn() first"
            )
        return self.partitions.owners[scenario.key]

    def _network(self, scenario: Scenario) -> Network:
        share = self._share(scenario)
        columns, offsets = self.partitions.columns(share), self.offsets[:, share]
        return Network(self.source, self.settings, columns, self.weights, offsets)


def observer_to_fit(agent: object, env: gym.Env) -> Observer:
    """Return the env's observer, and refuse any wrapper that the model and it don't follow."""
    stack = stack_of(env)
    if changers := stack.observation_changers or stack.value_changers:
        raise InputError(
            f"{type(agent).__name__} learns from the model, in states that it never visits, so it "
            f"can't apply {names_of(changers)}. Give it the env without that. For earlier frames "
            "use SceneObservation(past=...), and for other features an encoder."
        )
    return stack.observer


def check_saved(path: object, saved: Mapping[str, Any], env: gym.Env, *features: str) -> None:
    """Refuse a saved agent unless it has the env's rules, and one of these fingerprints."""
    for name, known in {"features": features, "rules": [stack_of(env).core.scenario.rules]}.items():
        if str(saved[name]) not in known:
            raise InputError(
                f"{path} was trained with other {name} ({saved[name]}) than this env has "
                f"({known[0]}). Make the env as it was for training."
            )


def _diagnose(fits: Sequence[StageFit], settings: SimpleNamespace, n_features: int) -> str:
    """Return one warning for all stages, or nothing if the fit is accurate."""
    limit = max(2 * settings.tolerance, _HARMLESS)

    def is_unexplained(fit: StageFit) -> bool:
        if settings.ridge:  # It leaves a residual on purpose.
            return not fit.has_settled
        return fit.residual**2 > fit.unavoidable_residual**2 + limit**2

    confused = [fit for fit in fits if fit.unavoidable_residual > limit]
    unexplained = list(filter(is_unexplained, fits))
    short = [fit for fit in fits if fit.unavoidable_residual > limit or is_unexplained(fit)]
    if not short:
        return ""

    causes = []
    if confused:
        causes.append(
            f"Up to {max(fit.lookalikes for fit in confused)} states of a stage have the same "
            "features, so they share one value. Flat or repeated regions mislead the tracker where "
            "the flight crosses them: try view=3, or a larger region_size. Tasks that share their "
            "frames need partitions=."
        )
    is_crowded = any(fit.samples - fit.lookalikes > n_features for fit in unexplained)
    if (is_crowded and not settings.ridge) or any(fit.has_settled for fit in unexplained):
        causes.append(
            f"The {n_features:,} features can't hold the values of up to "
            f"{max(fit.samples for fit in unexplained):,} states: try an over-complete sparse "
            "code, fewer partitions, or fewer tasks at once."
        )
        if settings.solver == "incremental":
            causes.append("In that case only solver='direct' finds the best fit.")
    elif unexplained:
        causes.append(
            f"It hasn't converged in {max(fit.sweeps for fit in unexplained):,} sweeps: try "
            "solver='direct', a larger max_sweeps, or centered or sparse features."
        )
    worst = max(short, key=lambda fit: fit.residual)
    return (
        f"neuro-DP's fit falls short at {len(short)} of {len(fits)} stages, with a relative "
        f"residual of {worst.residual:.2g} at stage {worst.stage}. {' '.join(causes)}"
    )
