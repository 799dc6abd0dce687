"""Wrappers that put each step's exact regret, and the optimal action, into `info`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode

from dragonfly_env.answer_key import group_rows
from dragonfly_env.envs import core_of
from dragonfly_env.envs.base import check_values
from dragonfly_env.utils.errors import InputError, flag
from dragonfly_env.vector import VectorTrackEnv, put_info


class RegretInfo(gym.Wrapper, RecordConstructorArgs):
    """Adds the exact regret and the optimal action to every `info`, from `reset` and from `step`.

    - `regret`: what the action just taken added to the optimal cost-to-go, in px².
    - `episode_regret`: the sum of those so far, each discounted to the episode's start. It ends as
      the episode's cost minus the optimal cost. In a stochastic env, that holds in expectation.
    - `optimal_action`: the best action to take next.
    - `q_values`, with `q_values=True`: the true Q-value of each action that can be taken next, in
      the env's reward units.

    It works in each env of a `SyncVectorEnv`, an `AsyncVectorEnv` or SB3's vector envs. The native
    vector env takes `VectorRegretInfo`.
    """

    def __init__(self, env: gym.Env, *, discount: float = 1.0, q_values: bool = False) -> None:
        RecordConstructorArgs.__init__(self, discount=discount, q_values=q_values)
        if isinstance(env, gym.vector.VectorEnv):
            raise InputError("RegretInfo takes a single env. Give this one to VectorRegretInfo.")
        gym.Wrapper.__init__(self, env)
        self._core = core_of(env)
        self._discount = self._core.model.check_discount(discount)
        self._adds_q_values = flag("q_values", q_values)
        if q_values:
            check_values(env)
        self._regrets = np.zeros(self._core.model.n_actions)
        self._total, self._weight = 0.0, 1.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._total, self._weight = 0.0, 1.0
        return observation, self._annotate(info, 0.0)

    def step(self, action: Any) -> Any:
        stage = self._core.stage
        *outcome, info = self.env.step(action)
        if self._core.stage != stage + 1:
            raise InputError(
                "RegretInfo must see every step and reset. Put it beneath the wrapper that skips "
                "frames or resets by itself."
            )
        self._weight *= self._discount
        # A wrapper beneath this one may have changed the action.
        return *outcome, self._annotate(info, float(self._regrets[self._core.last_action]))

    def action_masks(self) -> np.ndarray:
        """Return the mask of the actions that aren't blocked."""
        return self._core.action_masks()

    def _annotate(self, info: dict[str, Any], regret: float) -> dict[str, Any]:
        core = self._core
        self._total += self._weight * regret
        costs = core.model.optimal_action_costs(core.stage, core.state, self._discount)
        self._regrets, best = costs - costs.min(), int(core.model.best_actions(costs))
        info.update(regret=regret, episode_regret=self._total, optimal_action=best)
        if self._adds_q_values:
            info["q_values"] = core.model.returns(core.stage, core.state, costs, self._discount)
        return info


class VectorRegretInfo(gym.vector.VectorWrapper):
    """`RegretInfo` for the native vector env, with the same values as it gives in each env."""

    def __init__(
        self, env: gym.vector.VectorEnv, *, discount: float = 1.0, q_values: bool = False
    ) -> None:
        if not isinstance(env.unwrapped, VectorTrackEnv):
            raise InputError(
                "VectorRegretInfo takes the native vector env. For any other, wrap each env: "
                "gym.make_vec(..., vectorization_mode='sync', wrappers=[RegretInfo])"
            )
        super().__init__(env)
        self._native = env.unwrapped
        self._adds_q_values = flag("q_values", q_values)
        if q_values:
            check_values(env)
        self._model = model = self._native.scenarios[0].model
        self._discount = model.check_discount(discount)
        self._regrets = np.zeros((self.num_envs, model.n_actions))
        self._totals, self._weights = np.zeros(self.num_envs), np.ones(self.num_envs)
        self._ended = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._totals[infos["_stage"]], self._weights[infos["_stage"]] = 0, 1
        self._ended[infos["_stage"]] = False
        self._annotate(infos, np.zeros(self.num_envs))
        return observations, infos

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        regrets = self._regrets[np.arange(self.num_envs), self._native.last_actions]
        self._weights *= self._discount
        self._totals += self._weights * regrets
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            restarted = terminated | truncated
            if restarted.any():
                self._annotate(infos["final_info"], regrets)
        else:
            restarted, self._ended = self._ended, terminated | truncated
        regrets[restarted] = self._totals[restarted] = 0
        self._weights[restarted] = 1
        self._annotate(infos, regrets)
        return observations, rewards, terminated, truncated, infos

    def action_masks(self) -> np.ndarray:
        """Return each env's mask of the actions that aren't blocked."""
        return self._native.action_masks()

    def _annotate(self, infos: dict[str, Any], regrets: np.ndarray) -> None:
        present = infos["_stage"]
        envs = np.flatnonzero(present)
        costs, q_values = np.zeros_like(self._regrets), np.zeros_like(self._regrets)
        for index, stage, rows in group_rows(infos["task_index"][envs], infos["stage"][envs]):
            model, group = self._native.scenarios[index].model, envs[rows]
            states = infos["state"][group]
            costs[group] = model.optimal_action_costs(stage, states, self._discount)
            if self._adds_q_values:
                q_values[group] = model.returns(stage, states, costs[group], self._discount)
        self._regrets[envs] = (costs - costs.min(axis=1, keepdims=True))[envs]
        added = {"regret": regrets.copy(), "episode_regret": self._totals.copy()}
        # All tasks have the same actions and order of ties.
        added["optimal_action"] = self._model.best_actions(costs)
        if self._adds_q_values:
            added["q_values"] = q_values
        put_info(infos, added, present)
