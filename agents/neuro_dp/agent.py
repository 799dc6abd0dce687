"""The neuro-DP agent: its weights, what it has learned, and its file."""

import copy
import json
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import gymnasium as gym
import numpy as np

from agents.neuro_dp.diagnosis import diagnose
from agents.neuro_dp.partitions import Partitions
from agents.neuro_dp.regression import StageFit
from agents.neuro_dp.settings import Settings
from agents.neuro_dp.value_iteration import FittedValueIteration, Network, sampled_states
from agents.planner import ValuePlanner
from dragonfly_env import ConvergenceWarning, InputError
from dragonfly_env.envs.stack import stack_of
from dragonfly_env.features import FeatureSource
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.archive import load_archive, save_archive

FORMAT = "neuro-DP agent"
FORMAT_VERSION = 1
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
        self.settings = Settings(
            solver=solver,
            discount=discount,
            samples=samples,
            ridge=ridge,
            baseline=baseline,
            step_size=step_size,
            shuffle=shuffle,
            tolerance=tolerance,
            max_sweeps=max_sweeps,
            tie_tolerance=tie_tolerance,
            partitions=partitions,
            partition_layout=partition_layout,
            partition_key=partition_key,
            seed=seed,
        )
        self.tie_tolerance = tie_tolerance
        self.source = _source_of(env)
        n_features = math.prod(self.source.space.shape)
        self.partitions = Partitions(self.settings, n_features)
        self.weights = np.zeros((0, n_features))
        self.offsets = np.zeros((0, self.partitions.count))
        self.fits: list[StageFit] = []
        self._lessons = 0

    @property
    def lessons(self) -> int:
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
        fits = []
        shortfalls: list[str | None] = []
        for share, tasks in lessons.values():
            network = self._network(share)
            own = weights[:, network.columns]
            iteration = FittedValueIteration(network, [*tasks.values()], own, offsets[:, share])
            fits += iteration.run()
            shortfalls.append(iteration.shortfall)
            weights[:, network.columns] = own

        self.weights, self.offsets, self.partitions, self.fits = weights, offsets, partitions, fits
        self._lessons += 1
        shortfalls.append(diagnose(fits, self.settings, network.size))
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
        share = self._share(scenario)
        network, row = self._network(share), 0 if scenario.model.horizon is None else stage
        weights = self.weights[row, network.columns]
        return network.values(scenario, stage, states, weights, self.offsets[row, share])

    def value_table(self, task_index: int = 0) -> np.ndarray:
        """Return the estimated cost-to-go of every state at every stage, as `Model.solve` would."""
        scenario = self._core.scenario_at(task_index)
        stages, states = scenario.model.horizon or 1, np.arange(scenario.model.n_states)
        if not self.source.is_stationary(scenario):
            return np.stack([self.values(scenario, stage, states) for stage in range(stages)])
        share = self._share(scenario)
        network = self._network(share)
        weights, table = self.weights[:stages, network.columns], np.empty((stages, len(states)))
        for batch in network.batches(len(states)):
            table[:, batch] = weights @ network.features(scenario, 0, states[batch]).T
        for stage, row in enumerate(table):
            row[:] = network.to_values(scenario, stage, states, row + self.offsets[stage, share])
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to a versioned `.npz` of plain arrays."""
        if not self.partitions.owners:
            raise InputError("the agent has learned nothing to save: call learn() first")
        fits = [{name: getattr(fit, name) for name in _SAVED_FIT_FIELDS} for fit in self.fits]
        save_archive(
            path,
            FORMAT,
            FORMAT_VERSION,
            features=self.source.fingerprint,
            rules=self._core.scenario.rules,
            settings=json.dumps(asdict(self.settings), default=np.generic.item),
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
        saved = load_archive(path, FORMAT, FORMAT_VERSION)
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
        features = agent.source.fingerprint, agent.source.legacy_fingerprint
        for name, known in {"features": features, "rules": (agent._core.scenario.rules,)}.items():
            if str(saved[name]) not in known:
                raise InputError(
                    f"{path} was trained with other {name} ({saved[name]}) than this env has "
                    f"({known[0]}). Make the env as it was for training."
                )
        stages = len(saved["weights"])
        if (saved["weights"].shape, saved["offsets"].shape) != (
            (stages, agent.weights.shape[1]),
            (stages, agent.partitions.count),
        ):
            raise InputError(f"{path} is damaged: its weights don't fit its features")
        agent.weights, agent.offsets = saved["weights"], saved["offsets"]
        agent.partitions.order = saved["feature_order"]
        return agent

    def _learn_without_forgetting(self, new: Sequence[int], every: Sequence[int]) -> None:
        self.learn(every, jointly=True)

    def _locate(self, info: Mapping[str, Any]) -> tuple[Scenario, int, np.ndarray]:
        scenario, stage, states = super()._locate(info)
        if self.settings.samples != "all" and states[0] not in scenario.model.reachable(stage):
            warnings.warn(
                "neuro-DP was fitted only on the states that are reachable from the task's start. "
                "This state is not, so its value is extrapolated. Make it with samples='all'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return scenario, stage, states

    def _share(self, scenario: Scenario) -> int:
        if not self.knows(scenario):
            raise InputError(
                f"NeuroDP hasn't learned the task with key {scenario.key}: call learn() first"
            )
        return self.partitions.owners[scenario.key]

    def _network(self, share: int) -> Network:
        return Network(self.source, self.partitions.columns(share), self.settings)


def _source_of(env: gym.Env) -> FeatureSource:
    """The env's feature source, with a warning if the env shows something else."""
    stack = stack_of(env)
    if stack.observation_changers:
        names = ", ".join(type(wrapper).__name__ for wrapper in stack.observation_changers)
        warnings.warn(
            f"NeuroDP ignores what {names} does to the observation. It fits states that it never "
            f"visits, so it reads the features beneath ({stack.observer.source.fingerprint}). "
            "For several frames use SceneObservation, and for other features an encoder.",
            stacklevel=3,
        )
    return stack.observer.source
