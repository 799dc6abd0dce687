"""Many episodes of `DragonflyTrack-v0`, stepped as arrays."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from dragonfly_env.envs import TrackEnv
from dragonfly_env.envs._stack import stack_of
from dragonfly_env.errors import InputError, one_of, whole_number
from dragonfly_env.features import StateSource, observer_of
from dragonfly_env.vector.tables import StackedTables
from dragonfly_env.viewer import FrameCursor, draw_stage

_MODES = {name: mode for mode in AutoresetMode for name in (mode, mode.value)}


class VectorTrackEnv(gym.vector.VectorEnv):
    """Gives exactly what a `SyncVectorEnv` of `num_envs` copies of `env` would, much sooner.

    Args:
        env: a `DragonflyTrack-v0`, bare or in one of Dragonfly's observation wrappers. Its tasks,
            encoder and cache are shared, and a step's missing regions are encoded together.
        autoreset_mode: any of Gymnasium's three.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self._cursor = FrameCursor()  # First: Gymnasium 1.1 closes even an env that was refused.
        self._core = core = _check_template(env)
        self.num_envs = whole_number("num_envs", num_envs, 1)
        self.autoreset_mode = _MODES[one_of("autoreset_mode", autoreset_mode, _MODES)]
        self.render_mode = one_of("render_mode", core.render_mode, [None, "rgb_array"])
        self.metadata = {
            **core.metadata,
            "render_modes": ["rgb_array"],
            "autoreset_mode": self.autoreset_mode,
        }
        self.scenarios = core.scenarios
        self.observer = observer_of(env)
        self.single_observation_space = self.observer.space
        self.single_action_space = core.action_space
        self.observation_space = batch_space(self.observer.space, self.num_envs)
        self.action_space = batch_space(core.action_space, self.num_envs)

        self.last_actions = np.zeros(self.num_envs, np.int64)
        self._tables = StackedTables()
        self._rngs: list[Any] = [None] * self.num_envs
        self._playing = [core.scenario] * self.num_envs
        self._stage_rows = np.zeros(self.num_envs, np.int64)
        self._state_rows = np.zeros(self.num_envs, np.int64)
        self._ended = np.zeros(self.num_envs, bool)
        # The tables know no chance, so envs on a random model step through their scenario.
        self._drawn_targets: dict[int, np.ndarray] = {}
        self._has_one_start = (
            len(self.scenarios) == 1 and core.model.is_deterministic and not core.random_start
        )

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise InputError(f"reset_mask must be {self.num_envs} booleans, not {chosen!r}")
        if isinstance(seed, Integral):
            super().reset(seed=int(seed))
            seed = range(int(seed), int(seed) + self.num_envs)
        seeds = [None] * self.num_envs if seed is None else list(seed)
        if len(seeds) != self.num_envs:
            raise InputError(f"seed must be one number or {self.num_envs}, not {len(seeds)}")
        for env in np.flatnonzero(chosen).tolist():
            if seeds[env] is not None or self._rngs[env] is None:
                self._rngs[env], _ = seeding.np_random(seeds[env])
            self._begin(env, options)
        self._ended[chosen] = False
        return self._observe(), put_info({}, self._describe(), chosen)

    def step(self, actions: Any) -> Any:
        actions = self._check_actions(actions)
        restarting = self._ended
        if self._rngs[-1] is None or (
            self.autoreset_mode is AutoresetMode.DISABLED and restarting.any()
        ):
            raise gym.error.ResetNeeded("an env has no episode under way: call reset()")
        self.last_actions = actions
        self._advance(actions)
        restarted = self._restart(restarting)

        values = self._describe()
        rewards = values["cost"] / -self._tables.stages.columns["cost_unit"].take(self._stage_rows)
        if restarted:
            rewards[restarting] = 0.0
        terminated = self._tables.stages.columns["is_last"].take(self._stage_rows)
        infos: dict[str, Any] = {}
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._ended = terminated.copy()
        elif terminated.any():
            infos = self._final_infos(values, terminated)
            self._restart(terminated)
            values = self._describe()
        truncated = np.zeros(self.num_envs, bool)
        return self._observe(), rewards, terminated, truncated, put_info(infos, values, ~truncated)

    def action_masks(self) -> np.ndarray:
        """`(num_envs, actions)`: which actions are not blocked."""
        return self._describe()["action_mask"].astype(bool)

    def render(self) -> Any:
        """Each env's frame, with its tracker and target but no trails."""
        if self.render_mode is None:
            return None
        values = self._describe()
        return tuple(
            draw_stage(
                self._cursor.read(scenario.task.footage, values["stage"][env]),
                scenario.task.lattice,
                values["target"][[env]],
                [values["position"][[env]]],
            )
            for env, scenario in enumerate(self._playing)
        )

    def close_extras(self, **kwargs: Any) -> None:
        self._cursor.close()

    def _advance(self, actions: np.ndarray) -> None:
        stages, states = self._tables.stages.columns, self._tables.states.columns
        following = states["successor"][self._state_rows, actions]
        for env in self._drawn_targets:
            if not self._ended[env]:
                stage = stages["stage"].item(self._stage_rows[env])
                state = states["state"].item(self._state_rows[env])
                info = self._playing[env].transition(stage, state, actions[env], self._rngs[env])
                following[env] = self._state_rows[env] - state + info["state"]
                self._drawn_targets[env] = info["target"]
        self._state_rows = following
        self._stage_rows += 1

    def _restart(self, chosen: np.ndarray) -> bool:
        envs = chosen.nonzero()[0]
        if not len(envs):
            return False
        if self._has_one_start:
            scenario = self._playing[0]
            rows = self._tables.rows(scenario, 0, scenario.model.start)
            self._stage_rows[envs], self._state_rows[envs] = rows
        else:
            for env in envs.tolist():
                self._begin(env, {})
        return True

    def _begin(self, env: int, options: Mapping[str, Any]) -> None:
        scenario: Any
        scenario, stage, state = self._core.choose_start(options, self._rngs[env])
        self._playing[env] = scenario
        self._stage_rows[env], self._state_rows[env] = self._tables.rows(scenario, stage, state)
        if scenario.model.is_deterministic:
            self._drawn_targets.pop(env, None)
        else:
            self._drawn_targets[env] = scenario.arrival(stage, state, self._rngs[env])["target"]

    def _describe(self) -> dict[str, np.ndarray]:
        stages, states = self._tables.stages.columns, self._tables.states.columns
        stage_rows, state_rows = self._stage_rows, self._state_rows
        positions = states["position"].take(state_rows, axis=0)
        targets = stages["target"].take(stage_rows, axis=0)
        for env, target in self._drawn_targets.items():
            targets[env] = target
        offsets = (positions - targets).astype(float)
        return {
            "stage": stages["stage"].take(stage_rows),
            "state": states["state"].take(state_rows),
            "position": positions,
            "target": targets,
            "cost": self._core.scenario.model.distance(offsets[:, 0], offsets[:, 1]),
            "task_index": stages["task_index"].take(stage_rows),
            "task_key": stages["task_key"].take(stage_rows),
            "action_mask": states["action_mask"].take(state_rows, axis=0),
        }

    def _observe(self, envs: Any = slice(None)) -> Any:
        stages, states = self._tables.stages.columns, self._tables.states.columns
        stage_rows, state_rows = self._stage_rows[envs], self._state_rows[envs]
        if isinstance(self.observer.source, StateSource):
            terms = stages["terms"].take(stage_rows, axis=0)
            terms -= states["terms"].take(state_rows, axis=0)
            terms /= stages["scale"].take(stage_rows, axis=0)
            return terms
        places = zip(
            [self._playing[env] for env in np.arange(self.num_envs)[envs]],
            stages["stage"].take(stage_rows).tolist(),
            states["state"].take(state_rows).tolist(),
            strict=True,
        )
        return self.observer.gather(list(places))

    def _final_infos(self, values: dict[str, np.ndarray], ended: np.ndarray) -> dict[str, Any]:
        batch = self._observe(ended)
        observations = np.full(self.num_envs, None)
        for row, env in enumerate(np.flatnonzero(ended)):
            is_dict = isinstance(batch, dict)
            observations[env] = {key: batch[key][row] for key in batch} if is_dict else batch[row]
        return {
            "final_obs": observations,
            "_final_obs": ended.copy(),
            "final_info": put_info({}, values, ended),
            "_final_info": ended.copy(),
        }

    def _check_actions(self, actions: Any) -> np.ndarray:
        array, count = np.asarray(actions), self._core.model.n_actions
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


def _check_template(env: gym.Env) -> TrackEnv:
    stack = stack_of(env)
    core = stack.core
    if not isinstance(core, TrackEnv):
        raise InputError(f"the native vector env serves DragonflyTrack, not {core}")
    if stack.others or stack.max_episode_steps:
        name = type(stack.others[0]).__name__ if stack.others else "TimeLimit"
        raise InputError(
            f"the native vector env can't apply {name}: it never calls a wrapper's own "
            "observation(), step() or reset(). Use a vector wrapper on the result, or "
            "vectorization_mode='sync'."
        )
    return core
