"""The neuro-DP agent: its weights, their partitions, and its file."""

import copy
import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from agents.neuro_dp.iteration import Network, StageFit
from agents.planner import ValuePlanner, scenarios_at
from dragonfly_env import ConvergenceWarning, InputError, Scenario
from dragonfly_env.envs.base import Stack, names_of
from dragonfly_env.features import FeatureSource, Observer
from dragonfly_env.utils.cache import integer_key
from dragonfly_env.utils.errors import flag, one_of, real_number, whole_number
from dragonfly_env.utils.files import load_archive, save_archive

_FORMAT, _VERSION = "neuro-DP agent", 1
# A residual below this is rounding, whatever the tolerance asked for.
_HARMLESS = 1e-6
_LAYOUTS = "scattered", "contiguous"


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
        scenarios = scenarios_at(self._core, task_indices)
        partitions = copy.deepcopy(self.partitions)
        lessons: dict[tuple[int, int], dict[int, Scenario]] = {}
        for turn, scenario in enumerate(scenarios):
            share = partitions.assign(scenario, self.source, partition)
            lesson = share, 0 if jointly or task_indices is None else turn
            lessons.setdefault(lesson, {})[scenario.key] = scenario

        stages = max(len(self.weights), *(s.model.horizon or 1 for s in scenarios))
        added = ((0, stages - len(self.weights)), (0, 0))
        weights, offsets, fits = np.pad(self.weights, added), np.pad(self.offsets, added), []
        for (share, _), tasks in lessons.items():
            columns = partitions.columns(share)
            network = Network(self.source, self.settings, columns, weights, offsets[:, share])
            fits += network.fit([*tasks.values()])

        self.weights, self.offsets, self.partitions, self.fits = weights, offsets, partitions, fits
        self.policy_version += 1
        if causes := " ".join([network.shortfall, *self._shortfalls()]).strip():
            residual = max(fit.residual for fit in fits)
            message = f"neuro-DP's fit falls short, with a relative residual of {residual:.2g}."
            warnings.warn(f"{message} {causes}", ConvergenceWarning, stacklevel=2)
        return self

    def knows(self, scenario: Scenario) -> bool:
        return scenario.key in self.partitions.owners

    def partition_of(self, task_index: int) -> int:
        """Return the number of a learned task's partition."""
        return self.partitions.owners[self.check_known(self._core.scenario_at(task_index)).key]

    def values(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        share = self.partitions.owners[self.check_known(scenario).key]
        columns, offsets = self.partitions.columns(share), self.offsets[:, share]
        network = Network(self.source, self.settings, columns, self.weights, offsets)
        return network.values(scenario, stage, states)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to a versioned `.npz` of plain arrays."""
        if not self.partitions.owners:
            raise InputError("the agent has learned nothing to save: call learn() first")
        fits = [{k: v for k, v in vars(fit).items() if k != "history"} for fit in self.fits]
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
        saved, source = load_archive(path, _FORMAT, _VERSION), Stack(env).observer.source
        # The first release identified an encoder in another way, under the same format version.
        with restoring(saved, env, source.fingerprint, source.legacy_fingerprint) as settings:
            agent, stages = cls(env, **settings), len(saved["weights"])
            agent.weights = saved["weights"].reshape(stages, agent.weights.shape[1])
            agent.offsets = saved["offsets"].reshape(stages, agent.partitions.count)
            agent.fits = [StageFit(**fit) for fit in json.loads(str(saved["fits"]))]
            agent.partitions.order = saved["feature_order"]
            agent.partitions.owners = dict(saved["owners"].tolist())
            agent.partitions.collisions = dict(saved["collisions"].tolist())
        return agent

    def _locate(self, info: Mapping[str, Any]) -> tuple[Scenario, int, np.ndarray]:
        scenario, stage, states = super()._locate(info)
        model, is_partial = scenario.model, self.settings.samples != "all"
        if is_partial and not (states[0] in model.reachable(stage) or model.is_lost(stage, states)):
            raise InputError(
                "neuro-DP was fitted only on the states that are reachable from the task's start, "
                "and this state is not. Make it with samples='all'."
            )
        return scenario, stage, states

    def _shortfalls(self) -> Iterator[str]:
        """Why the last fits missed their tolerance, if they did, and what to try."""
        limit, ridge = max(2 * self.settings.tolerance, _HARMLESS), self.settings.ridge
        if confused := [fit.lookalikes for fit in self.fits if fit.unavoidable_residual > limit]:
            yield (
                f"Up to {max(confused)} states of a stage have the same features, so they share "
                "one value. If the flight crosses flat or repeated regions, try view=3 or a larger "
                "region_size. Tasks that share their frames need partitions=."
            )
        poor = [f for f in self.fits if f.residual > math.hypot(f.unavoidable_residual, limit)]
        # A ridge leaves a residual on purpose.
        poor = [fit for fit in poor if not (ridge and fit.has_settled)]
        size = self.weights.shape[1] // self.partitions.count
        if not ridge and any(f.has_settled or f.samples - f.lookalikes > size for f in poor):
            yield (
                f"The {size:,} features can't hold the values of up to "
                f"{max(fit.samples for fit in poor):,} states, and only solver='direct' finds "
                "their best fit. Try an over-complete code, fewer partitions, or fewer tasks."
            )
        elif poor:
            yield (
                f"It hasn't converged in {max(fit.sweeps for fit in poor):,} sweeps: try "
                "solver='direct', a larger max_sweeps, or centered or sparse features."
            )


class Partitions:
    """A hash table of tasks, whose slots are disjoint sets of features, called *shares*.

    They prevent catastrophic forgetting (the paper's section 3.3). Without partitions there is one
    share, which holds all the features and serves all tasks.

    Attributes:
        owners: the share of each task that has been learned, by its key.
        collisions: for each task that found its slot taken, the share that it hashed to. It was
            given the next free one.
    """

    def __init__(self, settings: Any, n_features: int) -> None:
        self._settings = settings
        self.count = settings.partitions or 1
        self.owners: dict[int, int] = {}
        self.collisions: dict[int, int] = {}
        if self.count > n_features:
            raise InputError(f"partitions={self.count} is more than the {n_features} features")
        self.order = np.arange(n_features)
        if settings.partition_layout == "scattered" and self.count > 1:
            self.order = np.random.default_rng(settings.seed).permutation(n_features)

    def columns(self, share: int) -> np.ndarray | slice:
        """Return a share's features. Shares are equal in size, so a few features may go unused."""
        if self.count == 1:
            return slice(None)
        size = len(self.order) // self.count
        return np.sort(self.order[share * size : (share + 1) * size])

    def assign(self, scenario: Scenario, source: FeatureSource, share: int | None) -> int:
        """Assign a task to `share`. By default it keeps its own, or gets a free one by its key."""
        if share is not None:
            share = whole_number("partition", share, 0, self.count - 1)
        elif self._settings.partitions is None:
            share = 0
        elif (share := self.owners.get(scenario.key)) is None:
            share = self._free_share(scenario, source)
        self.owners[scenario.key] = share
        return share

    def _free_share(self, scenario: Scenario, source: FeatureSource) -> int:
        start = scenario.model.start
        if self._settings.partition_key == "position":
            home = integer_key(scenario.describe(0, start)["target"].tolist()) % self.count
        else:
            home = integer_key(np.round(source.one(scenario, 0, start), 3) + 0) % self.count
        taken = set(self.owners.values())
        free = [slot for slot in [*range(home, self.count), *range(home)] if slot not in taken]
        if not free:
            raise InputError(
                f"all {self.count} partitions are taken, and none is left for task "
                f"{scenario.index}. Make the agent with more, or share one on purpose: "
                f"learn([{scenario.index}], partition=...)"
            )
        if free[0] != home:
            self.collisions[scenario.key] = home
        return free[0]


def observer_to_fit(agent: object, env: gym.Env) -> Observer:
    """Return the env's observer, and refuse any wrapper that the model and it don't follow."""
    stack = Stack(env)
    if changers := stack.observation_changers or stack.value_changers:
        raise InputError(
            f"{type(agent).__name__} learns from the model, in states that it never visits, so it "
            f"can't apply {names_of(changers)}. Give it the env without that. For earlier frames "
            "use SceneObservation(past=...), and for other features an encoder."
        )
    return stack.observer


@contextmanager
def restoring(saved: Any, env: gym.Env, *features: str) -> Iterator[dict[str, Any]]:
    """Give a saved agent's settings, if it has the env's rules and one of these fingerprints."""
    for name, known in {"features": features, "rules": [Stack(env).core.scenario.rules]}.items():
        if str(saved[name]) not in known:
            raise InputError(
                f"{saved.path} was trained with other {name} ({saved[name]}) than this env has "
                f"({known[0]}). Make the env as it was for training."
            )
    try:
        yield json.loads(str(saved["settings"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"{saved.path} is damaged, or doesn't suit this env: {error}") from error
