"""Many episodes of `DragonflyTrack-v0`, stepped as arrays."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from dragonfly_env.envs import ModelEnv, TrackEnv
from dragonfly_env.envs.render import FrameCursor, draw_stage
from dragonfly_env.envs.stack import Stack, stack_of
from dragonfly_env.utils.errors import InputError, one_of, whole_number
from dragonfly_env.vector.episodes import Episodes

_MODES = {name: mode for mode in AutoresetMode for name in (mode, mode.value)}


class VectorTrackEnv(gym.vector.VectorEnv):
    """Gives exactly what a `SyncVectorEnv` of `num_envs` copies of `env` would, but faster.

    Args:
        env: a `DragonflyTrack-v0`, unwrapped or in one of Dragonfly's observation wrappers, and
            with or without a `TimeLimit`. The copies share its tasks, encoder and cache. At each
            step, the features that aren't cached yet are computed in one batch.
        num_envs: the number of copies.
        autoreset_mode: `"NextStep"`, `"SameStep"` or `"Disabled"`, as in Gymnasium.
        max_episode_steps: truncate an episode after this many steps.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
    ) -> None:
        self._cursor = FrameCursor()  # First: Gymnasium 1.1 closes even an env that was refused.
        stack = stack_of(env)
        self._core = core = _check_template(stack)
        self.num_envs = whole_number("num_envs", num_envs, 1)
        self.autoreset_mode = _MODES[one_of("autoreset_mode", autoreset_mode, _MODES)]
        self.render_mode = one_of("render_mode", core.render_mode, [None, "rgb_array"])
        self.metadata = {
            **core.metadata,
            "render_modes": ["rgb_array"],
            "autoreset_mode": self.autoreset_mode,
        }
        self.scenarios = core.scenarios
        self.observer = stack.observer
        self.single_observation_space = self.observer.space
        self.single_action_space = core.action_space
        self.observation_space = batch_space(self.observer.space, self.num_envs)
        self.action_space = batch_space(core.action_space, self.num_envs)

        self.max_episode_steps = stack.max_episode_steps
        if max_episode_steps is not None:
            limit = whole_number("max_episode_steps", max_episode_steps, 1)
            self.max_episode_steps = min(limit, stack.max_episode_steps or limit)

        self.last_actions = np.zeros(self.num_envs, np.int64)
        self._episodes = Episodes(core, self.observer, self.num_envs)
        self._never_reset = set(range(self.num_envs))
        self._steps = np.zeros(self.num_envs, np.int64)
        self._ended = np.zeros(self.num_envs, bool)
        self._mask_names = [f"_{name}" for name in self._episodes.describe()]
        self._full_masks = np.ones((len(self._mask_names), self.num_envs), bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise InputError(f"reset_mask must be {self.num_envs} booleans, not {chosen!r}")
        seeds = self._check_seeds(seed)
        if isinstance(seed, Integral):
            super().reset(seed=int(seed))
        envs = np.flatnonzero(chosen)
        for env in envs.tolist():
            self._episodes.generators.seed(env, seeds[env])
        self._episodes.begin(envs, options)
        self._never_reset.difference_update(envs.tolist())
        self._ended[chosen], self._steps[chosen] = False, 0
        return self._episodes.observe(), put_info({}, self._episodes.describe(), chosen)

    def step(self, actions: Any) -> Any:
        actions = self._check_actions(actions)
        self._check_started()
        episodes, restarting = self._episodes, self._ended.nonzero()[0]
        if len(restarting) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded(f"env {restarting[0]}'s episode has ended: call reset()")
        self.last_actions = actions
        episodes.advance(actions, self._ended)
        if len(restarting):
            episodes.begin(restarting, {})

        values = episodes.describe()
        rewards, terminated = episodes.outcomes(values)
        if len(restarting):
            rewards[restarting] = 0.0
        if self.max_episode_steps is None:
            truncated, ended = np.zeros(self.num_envs, bool), terminated.copy()
        else:
            self._steps += 1
            self._steps[restarting] = 0
            truncated = self._steps >= self.max_episode_steps
            ended = terminated | truncated

        infos: dict[str, Any] = {}
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._ended = ended
        elif ended.any():
            infos = self._final_infos(values, ended)
            episodes.begin(np.flatnonzero(ended), {})
            self._steps[ended] = 0
            values = episodes.describe()
        infos.update(values)
        infos.update(zip(self._mask_names, self._full_masks.copy(), strict=False))
        return episodes.observe(), rewards, terminated, truncated, infos

    def action_masks(self) -> np.ndarray:
        """Return the masks of the actions that aren't blocked, `(num_envs, actions)`."""
        self._check_started()
        return self._episodes.describe()["action_mask"].astype(bool)

    def render(self) -> Any:
        """Return each env's frame, with its tracker and target but no trails."""
        if self.render_mode is None:
            return None
        self._check_started()
        values = self._episodes.describe()
        return tuple(
            draw_stage(
                self._cursor.read(task.footage, values["stage"][env]),
                task.lattice,
                values["target"][[env]],
                [values["position"][[env]]],
            )
            for env, task in enumerate(map(self.scenarios.task_at, values["task_index"].tolist()))
        )

    def close_extras(self, **kwargs: Any) -> None:
        self._cursor.close()

    def _final_infos(self, values: dict[str, np.ndarray], ended: np.ndarray) -> dict[str, Any]:
        envs = np.flatnonzero(ended)
        batch = self._episodes.observe(envs)
        observations = np.full(self.num_envs, None)
        is_dict = isinstance(batch, dict)
        for row, env in enumerate(envs.tolist()):
            observations[env] = {key: batch[key][row] for key in batch} if is_dict else batch[row]
        return {
            "final_obs": observations,
            "_final_obs": ended.copy(),
            "final_info": put_info({}, values, ended),
            "_final_info": ended.copy(),
        }

    def _check_started(self) -> None:
        if self._never_reset:
            raise gym.error.ResetNeeded(
                f"env {min(self._never_reset)} has no episode: call reset()"
            )

    def _check_seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not isinstance(seed, Iterable):
            first = whole_number("seed", seed)
            return list(range(first, first + self.num_envs))
        seeds = [None if each is None else whole_number("seed", each) for each in seed]
        if len(seeds) != self.num_envs:
            raise InputError(f"seed must be one number or {self.num_envs}, not {len(seeds)}")
        return seeds

    def _check_actions(self, actions: Any) -> np.ndarray:
        array, count = np.asarray(actions), self._core.scenario.model.n_actions
        if array.shape == (self.num_envs,) and array.dtype.kind in "iu":
            array = array.astype(np.int64, copy=False)
            # Seen as unsigned, a negative action is too large, so one pass checks both ends.
            unsigned = array.view(np.uint64)
            if unsigned.item(unsigned.argmax()) < count:
                return array
        raise InputError(
            f"actions must be {self.num_envs} whole numbers from 0 to {count - 1}, not {actions!r}"
        )


def put_info(
    infos: dict[str, Any], values: dict[str, np.ndarray], present: np.ndarray
) -> dict[str, Any]:
    """Add `values` in Gymnasium's vector form: `_name` marks the envs that `name` holds for."""
    is_whole = present[present.argmin()]
    for name, value in values.items():
        infos[name] = value if is_whole else (value.T * present).T
        infos["_" + name] = present.copy()
    return infos


def _check_template(stack: Stack) -> TrackEnv:
    core = stack.core
    if not isinstance(core, TrackEnv):
        raise InputError(f"the native vector env supports only DragonflyTrack, not {core}")
    skipped: list[Any] = list(stack.others)
    if (type(core).step, type(core).reset) != (ModelEnv.step, ModelEnv.reset):
        skipped.append(core)
    if skipped:
        raise InputError(
            f"the native vector env can't apply {type(skipped[0]).__name__}: it never calls that "
            "class's own observation(), step() or reset(). Use a vector wrapper on the result, "
            "or vectorization_mode='sync'."
        )
    return core
