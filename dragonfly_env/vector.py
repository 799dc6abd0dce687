"""The native vector env, which `gym.make_vec` gives for the `DragonflyTrack` ids."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from dragonfly_env.envs import ModelEnv, TrackEnv
from dragonfly_env.envs.base import Stack
from dragonfly_env.envs.render import FrameCursor, draw_stage
from dragonfly_env.features.source import StateSource
from dragonfly_env.models.model import game_rewards
from dragonfly_env.utils.errors import InputError, one_of, whole_number

__all__ = ["VectorTrackEnv"]

_MODES = {name: mode for mode in AutoresetMode for name in (mode, mode.value)}
_BLOCK = 64
# Enough for about 20,000 built-in tasks. Past it, the rows of tasks not in play are dropped.
_MAX_TABLE_BYTES = 200 * 2**20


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

    # The tables of all tasks played so far lie end to end, so that one lookup serves envs on
    # different tasks. An env is a row of `_stages` and a row of `_states`. A task with chance in it
    # or costs of its own doesn't fit: its env steps through its scenario, and is in `_infos`.

    def __init__(
        self,
        env: gym.Env,
        *,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
    ) -> None:
        stack = Stack(env)
        if not isinstance(core := stack.core, TrackEnv):
            raise InputError(f"the native vector env supports only DragonflyTrack, not {core}")
        has_own_methods = (type(core).step, type(core).reset) != (ModelEnv.step, ModelEnv.reset)
        if stack.others or has_own_methods:
            raise InputError(
                f"the native vector env can't apply {type([*stack.others, core][0]).__name__}: it "
                "never calls that class's own observation(), step() or reset(). Use a vector "
                "wrapper on the result, or vectorization_mode='sync'."
            )
        self.num_envs = count = whole_number("num_envs", num_envs, 1)
        self.autoreset_mode = mode = _MODES[one_of("autoreset_mode", autoreset_mode, _MODES)]
        self.render_mode = one_of("render_mode", core.render_mode, [None, "rgb_array"])
        self.metadata = {**core.metadata, "render_modes": ["rgb_array"], "autoreset_mode": mode}
        self.scenarios, self.observer = core.scenarios, stack.observer
        self.single_observation_space = self.observer.space
        self.single_action_space = core.action_space
        self.observation_space = batch_space(self.observer.space, count)
        self.action_space = batch_space(core.action_space, count)
        self.max_episode_steps = stack.max_episode_steps
        if max_episode_steps is not None:
            limit = whole_number("max_episode_steps", max_episode_steps, 1)
            self.max_episode_steps = min(limit, stack.max_episode_steps or limit)

        self._core, self._first = core, core.scenarios[0]
        self._shows_state = type(self.observer.source) is StateSource
        self._starts_plainly = type(core).choose_start is ModelEnv.choose_start
        self._generators, self._cursor = _Generators(count), FrameCursor()
        self._never_reset = set(range(count))
        self._ended = np.zeros(count, bool)
        self._steps = np.zeros(count, np.int64)
        self.last_actions = np.zeros(count, np.int64)
        self._stage_rows, self._state_rows = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self._playing = [self._first] * count
        # A row for each env: NumPy is slow to broadcast over rows this short.
        self._scales = np.tile(self._first.scale, (count, 1))
        self._infos: dict[int, dict[str, Any]] = {}
        self._start_tables([(self._first, 0, self._first.model.start)] * count)
        self._mask_names = [f"_{name}" for name in self._describe()]
        self._full_masks = np.ones((len(self._mask_names), count), bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise InputError(f"reset_mask must be {self.num_envs} booleans, not {chosen!r}")
        if isinstance(seed, Integral):
            super().reset(seed=whole_number("seed", seed))
            seed = range(int(seed), int(seed) + self.num_envs)
        given = seed if isinstance(seed, Iterable) else [seed] * self.num_envs
        seeds = [None if each is None else whole_number("seed", each) for each in given]
        if len(seeds) != self.num_envs:
            raise InputError(f"seed must be one number or {self.num_envs}, not {len(seeds)}")
        envs = np.flatnonzero(chosen)
        for env in envs.tolist():
            self._generators.seed(env, seeds[env])
        self._begin(envs, options)
        self._never_reset.difference_update(envs.tolist())
        self._ended[chosen], self._steps[chosen] = False, 0
        return self._observe(), put_info({}, self._describe(), chosen)

    def step(self, actions: Any) -> Any:
        actions = self._check_actions(actions)
        self._check_started()
        restarting = self._ended.nonzero()[0]
        if len(restarting) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded(f"env {restarting[0]}'s episode has ended: call reset()")
        self.last_actions = actions
        following = self._states["successor"][self._state_rows, actions]
        for env, info in self._infos.items():
            if not self._ended[env]:
                stage, state, rng = info["stage"], info["state"], self._generators[env]
                self._infos[env] = self._playing[env].transition(stage, state, actions[env], rng)
                following[env] = self._state_rows[env] - state + self._infos[env]["state"]
        self._state_rows = following
        self._stage_rows += 1
        if len(restarting):
            self._begin(restarting, {})

        values, units = self._describe(), self._stages["unit"][self._stage_rows]
        terminated = self._stages["is_last"][self._stage_rows]
        if "lost" in values:
            rewards, terminated = game_rewards(values["cost"], units), terminated | values["lost"]
        else:
            rewards = -values["cost"] / units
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
        elif len(envs := ended.nonzero()[0]):
            batch, final = self._observe(envs), np.full(self.num_envs, None)
            is_dict = isinstance(batch, dict)
            for row, env in enumerate(envs.tolist()):
                final[env] = {key: batch[key][row] for key in batch} if is_dict else batch[row]
            infos.update(final_obs=final, final_info=put_info({}, values, ended))
            infos.update(_final_obs=ended.copy(), _final_info=ended.copy())
            self._begin(envs, {})
            self._steps[envs] = 0
            values = self._describe()
        infos.update(values)
        infos.update(zip(self._mask_names, self._full_masks.copy(), strict=False))
        return self._observe(), rewards, terminated, truncated, infos

    def action_masks(self) -> np.ndarray:
        """Return the masks of the actions that aren't blocked, `(num_envs, actions)`."""
        self._check_started()
        return self._states["action_mask"][self._state_rows].astype(bool)

    def render(self) -> Any:
        """Return each env's frame, with its tracker and target but no trails."""
        if self.render_mode is None:
            return None
        self._check_started()
        now, pictures = self._describe(), []
        for env, task in enumerate(map(self.scenarios.task_at, now["task_index"].tolist())):
            frame = self._cursor.read(task.footage, now["stage"][env])
            target, position = now["target"][[env]], now["position"][[env]]
            pictures.append(draw_stage(frame, task.lattice, target, [position]))
        return tuple(pictures)

    def close_extras(self, **kwargs: Any) -> None:
        self._cursor = FrameCursor()

    def _describe(self) -> dict[str, np.ndarray]:
        """The values of every env's `info`, as new arrays."""
        stages, states, rows = self._stages, self._states, self._stage_rows
        # Indexing is the faster for single numbers, and `take` for rows.
        positions = states["position"].take(self._state_rows, 0)
        targets = stages["target"].take(rows, 0)
        offsets = (positions - targets).astype(float)
        # The distance is a term in x plus a term in y, so one pass serves both.
        terms = offsets * offsets if self._first.model.power == 2 else np.abs(offsets)
        costs = terms[:, 0] + terms[:, 1]
        values = {
            "stage": stages["stage"][rows],
            "state": states["state"][self._state_rows],
            "position": positions,
            "target": targets,
            "cost": costs,
            "task_index": stages["task_index"][rows],
            "task_key": stages["task_key"][rows],
            "rules_key": stages["rules_key"][rows],
            "action_mask": states["action_mask"].take(self._state_rows, 0),
        }
        if self._first.model.cost_limit is not None:
            values["lost"] = costs > stages["unit"][rows]
            values["cost"] = np.where(values["lost"], stages["cost_if_lost"][rows], costs)
        for env, info in self._infos.items():
            for name in info.keys() & {"target", "cost", "lost"}:
                values[name][env] = info[name]
        return values

    def _observe(self, envs: np.ndarray | None = None) -> Any:
        """The observations of `envs` (by default, of all), stacked."""
        playing, stages, states = self._playing, self._stage_rows, self._state_rows
        if envs is not None:
            playing, stages, states = [playing[env] for env in envs], stages[envs], states[envs]
        if not self._shows_state:
            stages, states = self._stages["stage"][stages], self._states["state"][states]
            return self.observer.gather_columns(playing, stages, states)
        terms = self._stages["terms"].take(stages, 0)
        terms -= self._first.widen(self._states["terms"].take(states, 0))
        terms /= self._scales if envs is None else self._scales[envs]
        return terms

    def _begin(self, envs: np.ndarray, options: Mapping[str, Any]) -> None:
        """Start an episode in each of `envs`, as `reset` with these options would."""
        if options or self._core.random_start or not self._starts_plainly:
            for env in envs.tolist():
                self._enter(env, *self._core.choose_start(options, self._generators[env]))
        elif (count := len(self.scenarios)) > 1:
            self._enter_starts(envs, (self._generators.uniform(envs) * count).astype(int).tolist())
        else:
            self._enter_starts(envs, [0] * len(envs))
        if self._stages.nbytes + self._states.nbytes > self._table_limit:
            now = self._describe()
            playing = [self.scenarios[index] for index in now["task_index"].tolist()]
            self._start_tables(zip(playing, now["stage"], now["state"], strict=True))

    def _enter_starts(self, envs: np.ndarray, indices: list[int]) -> None:
        """Put each env at the start of its task: all at once, if the tables have the tasks."""
        rows = np.fromiter(map(self._first_rows.get, indices, repeat(-1)), np.int64)
        if self._infos or (rows < 0).any() or not self._stages["is_tabular"][rows].all():
            for env, index in zip(envs.tolist(), indices, strict=True):
                scenario = self.scenarios[index]
                self._enter(env, scenario, 0, scenario.model.start)
            return
        self._stage_rows[envs], self._state_rows[envs] = rows, self._stages["start"][rows]
        # With one scale, an env that shows the state can start anew without its scenario.
        if not self._shows_state or len(self.scenarios.region_sizes) > 1:
            for env, index in zip(envs.tolist(), indices, strict=True):
                self._assign(env, self.scenarios[index])

    def _assign(self, env: int, scenario: Any) -> None:
        if scenario.region_size != self._playing[env].region_size:
            self._scales[env] = scenario.scale
        self._playing[env] = scenario

    def _enter(self, env: int, scenario: Any, stage: int, state: int) -> None:
        self._set_rows(env, scenario, stage, state)
        if self._stages["is_tabular"][self._stage_rows[env]]:
            self._infos.pop(env, None)
        else:
            self._infos[env] = scenario.arrival(stage, state, self._generators[env])

    def _start_tables(self, places: Iterable[tuple[Any, int, int]]) -> None:
        """Make new tables, of only the tasks of each env's scenario, stage and state."""
        self._stages, self._states = Table(), Table()
        self._first_rows: dict[int, int] = {}
        for env, place in enumerate(places):
            self._set_rows(env, *place)
        self._table_limit = max(_MAX_TABLE_BYTES, 2 * (self._stages.nbytes + self._states.nbytes))

    def _set_rows(self, env: int, scenario: Any, stage: int, state: int) -> None:
        if (row := self._first_rows.get(scenario.index)) is None:
            row = self._first_rows[scenario.index] = self._stages.size
            self._add(scenario)
        self._assign(env, scenario)
        self._stage_rows[env] = row + stage
        self._state_rows[env] = self._stages["start"].item(row) - scenario.model.start + state

    def _add(self, scenario: Any) -> None:
        model, numbers = scenario.model, np.arange(scenario.model.horizon)
        unit = float(model.cost_limit or model.cost_unit)
        stages = {
            **scenario.identity,
            "stage": numbers,
            "target": model.target_outcomes[:, 0],
            "is_last": model.is_last(numbers),
            "unit": unit,
            "cost_if_lost": unit * (model.horizon - numbers),
            "start": self._states.size + model.start,
            "is_tabular": model.is_deterministic and model.is_standard(),
        }
        states = {
            "state": np.arange(model.n_states),
            "successor": self._states.size + model.successors[:, :, 0],
            "position": model.positions,
            "action_mask": model.action_masks,
        }
        if self._shows_state:
            states["terms"], stages["terms"] = scenario.state_terms, scenario.stage_terms
        self._stages.extend(model.horizon, **stages)
        self._states.extend(model.n_states, **states)

    def _check_started(self) -> None:
        if waiting := self._never_reset:
            raise gym.error.ResetNeeded(f"env {min(waiting)} has no episode: call reset()")

    def _check_actions(self, actions: Any) -> np.ndarray:
        array, count = np.asarray(actions), self._first.model.n_actions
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


class _Generators:
    """Each env gets the numbers that a single env with its seed would, in the same order.

    Calling hundreds of generators costs more than several steps. So `uniform` draws a block of
    numbers ahead from each, and a generator takes back its unused ones when it is asked for.
    """

    def __init__(self, count: int) -> None:
        self._generators: list[Any] = [None] * count
        self._blocks = np.zeros((_BLOCK, count))
        self._used = np.full(count, _BLOCK)

    def __getitem__(self, env: int) -> np.random.Generator:
        generator = self._generators[env]
        if unused := _BLOCK - self._used.item(env):
            bits = generator.bit_generator
            before = bits.state
            # PCG64 takes one step for each float. Stepping also drops the half of a draw that
            # `integers` may have left over, so that part of the state is put back.
            bits.state = {**before, "state": bits.advance(-unused).state["state"]}
            self._used[env] = _BLOCK
        return generator

    def seed(self, env: int, seed: int | None) -> None:
        """Seed an env's generator as `reset(seed=seed)` would."""
        if seed is not None or self._generators[env] is None:
            self._generators[env], _ = gym.utils.seeding.np_random(seed)
            self._used[env] = _BLOCK

    def uniform(self, envs: np.ndarray) -> np.ndarray:
        """The next `random()` of each of `envs`."""
        for env in envs[self._used[envs] == _BLOCK].tolist():
            self._blocks[:, env], self._used[env] = self._generators[env].random(_BLOCK), 0
        used = self._used[envs]
        self._used[envs] = used + 1
        return self._blocks[used, envs]


class Table(dict[str, np.ndarray]):
    """Named columns that grow together, by doubling."""

    size = nbytes = 0

    def extend(self, count: int, **columns: Any) -> None:
        """Add `count` rows. A single number fills all of them."""
        start, self.size = self.size, self.size + count
        for name, given in columns.items():
            rows = np.asarray(given)
            if self.size > len(self.get(name, ())):
                larger = np.zeros((2 * self.size, *rows.shape[1:]), rows.dtype)
                larger[:start] = self[name][:start] if start else 0
                self[name] = larger
            self[name][start : self.size] = rows
            self.nbytes += count * self[name].strides[0]
