"""Fitted Q-iteration: equations 5 to 7, with the same weights for every stage and task."""

import json
import math
import os
import pickle
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from statistics import geometric_mean
from tempfile import SpooledTemporaryFile as Spool
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from agents.neuro_dp.agent import observer_to_fit, restoring
from agents.neuro_dp.solvers import Inverse, inverse_of, upper_gram
from agents.values import Evaluator
from dragonfly_env.envs import core_of
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import ConvergenceWarning, InputError, real_number, whole_number
from dragonfly_env.utils.files import load_archive, save_archive
from dragonfly_env.utils.progress import progress

_FORMAT, _VERSION = "fitted-Q agent", 1
_HELD_OUT_SHARE = 0.2
_STAGES_A_BATCH = 32
_STATES_A_STAGE = 10
# A state's cost is multiplied by a random factor of about this size before the cheapest are taken.
_SPREAD = 2.0
_BYTES_IN_MEMORY = 2**28
_TOLERANCE = 3e-3


class _Batch(NamedTuple):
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


class _Moments:
    """The weighted mean and covariance of the samples' features, added up batch by batch."""

    def __init__(self, size: int) -> None:
        self.total = 0.0
        self.mean = np.zeros(size)
        self.gram = np.zeros((size, size), order="F")

    def add(self, batch: _Batch) -> None:
        """Count a batch's samples in. Each batch is centered on its own mean, for accuracy."""
        samples, weight = batch.features[: len(batch.importance)], float(batch.importance.sum())
        mean = batch.importance @ samples / weight
        between = np.sqrt(self.total * weight / (self.total + weight)) * (mean - self.mean)
        within = (samples - mean.astype(np.float32)) * np.sqrt(batch.importance)[:, None]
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


class FittedQ:
    """Fitted Q-iteration with one linear function of the observation, for all stages and tasks.

    `learn` uses the model and the costs of the env's tasks, and never their exact values: as in
    neuro-DP, each fit's targets are the Bellman backup of the fit before it. `act` uses the
    observation alone, so the agent plays tasks that it has never seen.

    Args:
        env: a Dragonfly env with the training tasks, in any Dragonfly observation wrapper.
        discount: the discount factor. A value well below 1 keeps the iteration stable, and loses
            little, since an observation shows only a few stages ahead.
        ridge: the penalty on the squared weights, as a multiple of the features' mean variance.
            From several, it takes the one that plays best on a fifth of the training tasks, held
            out. With one training task it takes the upper middle one.
        samples: the most states to fit. About ten are drawn from each stage, near the target.
        iterations: the most passes over the samples.
        max_features: past this many, features are summed with random signs into this many groups
            (feature hashing). The fit takes about 50 × max_features² bytes.
        seed: draws the samples and the held-out tasks.

    Attributes:
        weights: `(features, actions)`, in units of cost. None before `learn`.
        offsets: `(actions,)`.
        chosen_ridge: the ridge of the final fit.
        held_out_costs: each ridge's geometric mean cost on the held-out tasks.
    """

    depends_on_state_only = True

    def __init__(
        self,
        env: gym.Env,
        *,
        discount: float = 0.75,
        ridge: float | Sequence[float] = (0.002, 0.02, 0.2, 2.0),
        samples: int = 20_000,
        iterations: int = 12,
        max_features: int = 4096,
        seed: int = 0,
    ) -> None:
        self._core, self._observer = core_of(env), observer_to_fit(self, env)
        self.discount = self._core.model.check_discount(discount)
        ridges = np.atleast_1d(np.asarray(ridge, object)).tolist() or [ridge]
        self._ridges = sorted(real_number("ridge", each, above_minimum=True) for each in ridges)
        self._settings = {
            "samples": whole_number("samples", samples, 1),
            "iterations": whole_number("iterations", iterations, 1),
            "max_features": whole_number("max_features", max_features, 1, 16_384),
            "seed": whole_number("seed", seed),
        }
        self._size = gym.spaces.flatdim(self._observer.space)
        self._groups, self._seed = min(self._size, max_features), seed
        self.weights: np.ndarray | None = None
        self.offsets = np.zeros(self._core.model.n_actions)
        self.chosen_ridge = self._ridges[len(self._ridges) // 2]
        self.held_out_costs: dict[float, float] = {}

    def learn(self) -> "FittedQ":
        """Fit the weights on the env's tasks, from scratch, and warn if the iteration diverges."""
        rng, moments = np.random.default_rng(self._seed), _Moments(self._groups)
        runs = _choose_stages(self._core.scenarios, self._settings["samples"], rng)
        held_out = _hold_out([scenario for scenario, _ in runs]) if len(self._ridges) > 1 else []
        # Past a bound the batches go to temporary files, so that memory doesn't grow with them.
        with Spool(_BYTES_IN_MEMORY) as fitted, Spool(_BYTES_IN_MEMORY) as spared:
            for scenario, stages in progress(runs, "Encoding samples"):
                batch = self._sample(scenario, stages, rng)
                pickle.dump(batch, spared if scenario in held_out else fitted, protocol=5)
                if scenario not in held_out:
                    moments.add(batch)
            if held_out:
                candidates, _ = self._iterate([fitted], moments, self._ridges)
                for ridge, fit in zip(self._ridges, candidates, strict=True):
                    costs = (self._cost_of(scenario, *fit) for scenario in held_out)
                    self.held_out_costs[ridge] = geometric_mean(1 + cost for cost in costs)
                self.chosen_ridge = min(self._ridges, key=self.held_out_costs.__getitem__)
            for batch in _read([spared]):
                moments.add(batch)
            [fit], changes = self._iterate([fitted, spared], moments, [self.chosen_ridge])
        self.weights, self.offsets = fit
        if len(changes) > 2 and not changes[-1] <= max(changes[-2], 0.01):
            warnings.warn(
                "FittedQ has diverged: the changes in its values were still growing at the last "
                "iteration. Lower the discount, or raise the ridge.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def q_values(self, observation: Any) -> np.ndarray:
        """The estimated discounted return after each action, for one observation or a batch.

        With `lose_at`, rewards grow with the steps left, which the features needn't show. The
        estimate then assumes that a whole episode is left.
        """
        model = self._core.model
        costs = self._action_costs(observation) * model.cost_unit
        return model.returns(0, model.start, costs, self.discount)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> int:
        """The action with the highest Q-value. `info` is not used."""
        return int(self.predict(observation)[0])

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        """The actions for one observation or a batch, as Stable-Baselines3's models give them."""
        return np.asarray(self._core.model.best_actions(self._action_costs(observation))), None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to a versioned `.npz` of plain arrays."""
        if self.weights is None:
            raise InputError("the agent has learned nothing to save: call learn() first")
        settings = {"discount": self.discount, "ridge": self.chosen_ridge, **self._settings}
        save_archive(
            path,
            _FORMAT,
            _VERSION,
            settings=json.dumps(settings),
            weights=self.weights,
            offsets=self.offsets,
            features=self._fingerprint(),
            rules=self._core.scenario.rules,
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: gym.Env) -> "FittedQ":
        """Read an agent for an env with the same observation and rules, and any tasks."""
        saved = load_archive(path, _FORMAT, _VERSION)
        with restoring(saved, env, cls(env)._fingerprint()) as settings:
            agent = cls(env, **settings)
            actions = len(agent.offsets)
            agent.weights = saved["weights"].astype(np.float32).reshape(agent._size, actions)
            agent.offsets = saved["offsets"].astype(float).reshape(actions)
        return agent

    def _action_costs(self, observation: Any) -> np.ndarray:
        if self.weights is None:
            raise InputError("FittedQ has no weights yet: call learn() first")
        return _flatten(observation, self._observer.space) @ self.weights + self.offsets

    def _fingerprint(self) -> str:
        return f"{self._observer.source.fingerprint}, {self._size} in all"

    @cached_property
    def _hashing(self) -> Any:
        """The sparse matrix that sums the features into groups, or the identity."""
        from scipy import sparse

        if self._size == self._groups:
            return sparse.eye_array(self._size, dtype=np.float32, format="csr")
        rng = np.random.default_rng(self._seed)
        signs = rng.choice(np.array([-1, 1], np.float32), self._size)
        groups = rng.permutation(self._size) % self._groups
        return sparse.csr_array((signs, (np.arange(self._size), groups)))

    def _sample(self, scenario: Scenario, stages: range, rng: np.random.Generator) -> _Batch:
        """The states that matter are those that good play visits, so it takes the cheapest."""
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
        states = [state for _, state in rows]
        successors = [
            rows.setdefault((stage + 1, following), len(rows))
            for stage, state in list(rows)
            for following in model.successors[state].ravel().tolist()
        ]
        charges = [model.accumulate(t, model.cost(t, at), 0, self.discount) for t, at in rows]
        costs, observer = np.array(charges) / model.cost_unit, self._observer
        features = _flatten(observer.gather([(scenario, *place) for place in rows]), observer.space)
        return _Batch(
            features=features if self._size == self._groups else features @ self._hashing,
            # Errors grow with the cost, and would otherwise let the farthest states rule the fit.
            importance=1 / np.sqrt(1 + costs[: len(states)]),
            successors=np.reshape(successors, model.successors[states].shape),
            chances=model.probabilities[states],
            costs=costs,
            goes_on=np.array([not (model.is_last(at[0]) or model.is_lost(*at)) for at in rows]),
        )

    def _iterate(self, spools: list[Any], moments: _Moments, ridges: list[float]) -> Any:
        """Fit a linear function of each action's cost to come for each ridge, in the same passes.

        Each pass computes the Bellman backup of the present fit at every sample (equation 5), and
        then the least-squares weights for those targets (equation 6). It returns each ridge's
        weights and offsets, and how far each pass moved the targets, relative to the stage costs.
        """
        solvers = [moments.solver(ridge) for ridge in ridges]
        shape = (len(ridges), len(self.offsets))
        weights, offsets = np.zeros((self._groups, *shape), np.float32), np.zeros(shape)
        earlier, changes = (weights, offsets), list[float]()
        for _ in range(self._settings["iterations"]):
            products, sums = np.zeros(weights.shape), np.zeros(shape)
            moved, scale = np.zeros(len(ridges)), 0.0
            for batch in _read(spools):
                targets, before = _backups(batch, self.discount, (weights, offsets), earlier)
                moved += batch.importance @ ((targets - before) ** 2).mean(axis=2)
                scale += batch.importance @ (batch.costs[batch.successors] ** 2).mean(axis=(1, 2))
                targets *= batch.importance[:, None, None]
                centered = batch.features[: len(targets)] - moments.mean.astype(np.float32)
                products += np.tensordot(centered, targets.astype(np.float32), (0, 0))
                sums += targets.sum(axis=0)
            earlier, weights = (weights, offsets), np.empty_like(weights)
            for ridge, action in np.ndindex(shape):
                weights[:, ridge, action] = solvers[ridge](products[:, ridge, action])
            offsets = sums / moments.total - np.tensordot(moments.mean, weights, 1)
            changes.append(math.sqrt(moved.max() / (scale or 1)))
            if len(changes) > 1 and changes[-1] < _TOLERANCE:
                break
        return [(self._hashing @ weights[:, r], offsets[r]) for r in range(len(ridges))], changes

    def _cost_of(self, scenario: Scenario, weights: np.ndarray, offsets: np.ndarray) -> float:
        """The expected cost of playing a task by this fit, in units of `cost_unit`."""
        model, observer = scenario.model, self._observer

        def rule(stage: int, states: np.ndarray) -> np.ndarray:
            features = _flatten(observer.batch(scenario, stage, states), observer.space)
            return model.best_actions(features @ weights + offsets)

        return float(Evaluator(model, rule).cost_to_go(0, model.start)) / model.cost_unit


def _backups(batch: _Batch, discount: float, *fits: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Equation 5's targets under each fit: `(fits, samples, ridges, actions)`."""
    weights, offsets = (np.stack(parts, axis=-3) for parts in zip(*fits, strict=True))
    action_costs = np.tensordot(batch.features, weights, 1) + offsets
    # No cost is negative, so neither is a cost to come.
    to_come = action_costs.min(axis=-1).clip(0) * batch.goes_on[:, None, None]
    values = batch.costs[:, None, None] + discount * to_come
    return np.einsum("sao,saofr->fsra", batch.chances, values[batch.successors])


def _read(spools: list[Any]) -> Iterator[_Batch]:
    for spool in spools:
        size = spool.seek(0, os.SEEK_END)
        spool.seek(0)
        while spool.tell() < size:
            yield pickle.load(spool)


def _choose_stages(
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


def _hold_out(scenarios: list[Scenario]) -> list[Scenario]:
    """A fifth of the tasks, which come in random order. Those of one clip stay together."""
    groups: dict[Any, dict[int, Scenario]] = {}
    for scenario in scenarios:
        clip = getattr(getattr(scenario, "task", None), "clip", None)
        groups.setdefault(clip or scenario.index, {})[scenario.index] = scenario
    count = max(1, round(_HELD_OUT_SHARE * len(groups))) if len(groups) > 1 else 0
    return [scenario for group in list(groups.values())[:count] for scenario in group.values()]


def _flatten(observation: Any, space: Any) -> np.ndarray:
    """One observation or a batch as float32 rows. Pictures are scaled to [0, 1]."""
    if isinstance(space, gym.spaces.Dict):
        return np.concatenate([_flatten(observation[key], space[key]) for key in space], axis=-1)
    array = np.asarray(observation, np.float32)
    batch_shape = array.shape[: array.ndim - len(space.shape)]
    if array.shape != batch_shape + space.shape:
        raise InputError(
            f"this agent takes observations of shape {space.shape}, not {array.shape}. Wrap the "
            "env as it was for training."
        )
    return (array / 255 if space.dtype == np.uint8 else array).reshape(*batch_shape, -1)
