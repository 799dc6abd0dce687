"""The fitted Q-iteration agent, and its saved file."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

from agents.neuro_dp.agent import check_saved, observer_to_fit
from agents.neuro_dp.q_iteration import Moments, Spool, choose_stages, iterate, sample_batch
from dragonfly_env import ConvergenceWarning, InputError
from dragonfly_env.envs import core_of
from dragonfly_env.features import Place
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.archive import load_archive, save_archive
from dragonfly_env.utils.errors import real_number, whole_number
from dragonfly_env.utils.progress import progress

_FORMAT, _VERSION = "fitted-Q agent", 1
_RIDGES = (0.002, 0.02, 0.2, 2.0)
_HELD_OUT_SHARE = 0.2
_STEPS_WITHOUT_HORIZON = 30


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
        ridge: float | Sequence[float] = _RIDGES,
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
        """Fit the weights on the env's tasks, from scratch.

        Warns:
            ConvergenceWarning: if the iteration diverges.
        """
        rng = np.random.default_rng(self._seed)
        runs = choose_stages(self._core.scenarios, self._settings["samples"], rng)
        held_out = _hold_out([scenario for scenario, _ in runs]) if len(self._ridges) > 1 else []
        moments, passes = Moments(self._groups), self._settings["iterations"]
        fit = partial(iterate, actions=len(self.offsets), discount=self.discount, iterations=passes)
        with Spool() as fitted, Spool() as spared:
            for scenario, stages in progress(runs, "Encoding samples"):
                batch = sample_batch(scenario, stages, self._hashed_features, self.discount, rng)
                if scenario in held_out:
                    spared.append(batch)
                else:
                    fitted.append(batch)
                    moments.add(batch)
            if held_out:
                weights, offsets, _ = fit([fitted], moments, self._ridges)
                costs = self._play(held_out, weights, offsets)
                self.held_out_costs = dict(zip(self._ridges, costs.tolist(), strict=True))
                self.chosen_ridge = self._ridges[costs.argmin()]
            for batch in spared:
                moments.add(batch)
            weights, offsets, changes = fit([fitted, spared], moments, [self.chosen_ridge])
        self.weights = np.ascontiguousarray(self._hashing @ weights[:, 0], np.float32)
        self.offsets = offsets[0]
        if len(changes) > 1 and not changes[-1, 0] <= max(changes[-2, 0], 0.01):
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

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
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
        check_saved(path, saved, env, cls(env)._fingerprint())
        try:
            agent = cls(env, **json.loads(str(saved["settings"])))
            actions = len(agent.offsets)
            agent.weights = saved["weights"].astype(np.float32).reshape(agent._size, actions)
            agent.offsets = saved["offsets"].astype(float).reshape(actions)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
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

    def _hashed_features(self, places: Sequence[Place]) -> np.ndarray:
        features = _flatten(self._observer.gather(places), self._observer.space)
        return features if self._size == self._groups else features @ self._hashing

    def _play(self, tasks: list[Scenario], weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Each ridge's geometric mean cost on `tasks`. All ridges meet the same draws."""
        rng, totals = np.random.default_rng(self._seed), []
        for scenario in tasks:
            model = scenario.model
            states, total = np.full(len(offsets), model.start), np.ones(len(offsets))
            goes_on = np.ones(len(offsets), bool)
            for stage in range((model.horizon or _STEPS_WITHOUT_HORIZON) - 1):
                features = self._hashed_features([(scenario, stage, s) for s in states.tolist()])
                actions = model.best_actions(np.einsum("rp,pra->ra", features, weights) + offsets)
                states = model.sample_successors(states, actions, rng.random())
                costs = model.accumulate(stage + 1, model.cost(stage + 1, states))
                total += goes_on * costs / model.cost_unit
                goes_on &= ~model.is_lost(stage + 1, states)
            totals.append(total)
        return np.exp(np.log(totals).mean(axis=0))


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
