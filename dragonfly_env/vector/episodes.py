"""The episodes of a vector env, held as rows of lookup tables."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from dragonfly_env.envs import ModelEnv, TrackEnv
from dragonfly_env.features import Observer, StateSource
from dragonfly_env.models import losing
from dragonfly_env.vector.generators import Generators
from dragonfly_env.vector.tables import StackedTables

# Enough for about 15,000 built-in tasks. Past it, the tables of tasks not in play are dropped.
_MAX_TABLE_BYTES = 2**27


class Episodes:
    """Each env's task, stage and state. An env draws from its generator as a single env does."""

    def __init__(self, core: TrackEnv, observer: Observer, count: int) -> None:
        self.generators = Generators(count)
        self._core, self._observer = core, observer
        self._shows_state = type(observer.source) is StateSource
        self._starts_plainly = type(core).choose_start is ModelEnv.choose_start
        self._tables = StackedTables(self._shows_state)
        self._table_limit = _MAX_TABLE_BYTES
        self._first = first = core.scenarios[0]
        self._playing = [first] * count
        _, start_row = self._tables.rows(first, 0, first.model.start)
        self._task_rows, self._stage_rows = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self._state_rows = np.full(count, start_row)
        # The tables serve only deterministic tasks. Other envs step through their scenario.
        self._infos: dict[int, dict[str, Any]] = {}
        # A row for each env: NumPy is slow to broadcast over rows this short.
        self._scales = np.tile(first.scale, (count, 1))
        self._can_lose = first.model.cost_limit is not None
        # With one scale, an env that shows the state can start anew without its scenario.
        self._needs_scenarios = not self._shows_state or len(core.scenarios.region_sizes) > 1

    def begin(self, envs: np.ndarray, options: Mapping[str, Any]) -> None:
        """Start an episode in each of `envs`, as `reset` with these options would."""
        core = self._core
        if options or core.random_start or not self._starts_plainly:
            for env in envs.tolist():
                self._enter(env, *core.choose_start(options, self.generators[env]))
        elif (count := len(core.scenarios)) > 1:
            draws = self.generators.uniform(envs)
            self._enter_starts(envs, (draws * count).astype(np.int64).tolist())
        else:
            self._enter_starts(envs, [0] * len(envs))
        if self._tables.nbytes > self._table_limit:
            self._drop_idle_tables()

    def advance(self, actions: np.ndarray, ended: np.ndarray) -> None:
        """Take a step in each env. Those that have `ended` must then begin again."""
        following = self._tables.states.columns["successor"][self._state_rows, actions]
        for env, info in self._infos.items():
            if not ended[env]:
                stage, state, rng = info["stage"], info["state"], self.generators[env]
                entered = self._playing[env].transition(stage, state, actions[env], rng)
                following[env] = self._state_rows[env] - state + entered["state"]
                self._infos[env] = entered
        self._state_rows = following
        self._stage_rows += 1

    def describe(self) -> dict[str, np.ndarray]:
        """The values of every env's `info`, as new arrays."""
        stages, states = self._tables.stages.columns, self._tables.states.columns
        tasks = self._tables.tasks.columns
        # Indexing is the faster for single numbers, and `take` for rows.
        positions = states["position"].take(self._state_rows, 0)
        targets = stages["target"].take(self._stage_rows, 0)
        offsets = (positions - targets).astype(float)
        # The distance is a term in x plus a term in y, so one pass serves both.
        terms = self._first.model._axis_cost(offsets)
        costs = terms[:, 0] + terms[:, 1]
        stage, state = self._stages_and_states()
        values = {
            "stage": stage,
            "state": state,
            "position": positions,
            "target": targets,
            "cost": costs,
            "task_index": tasks["index"][self._task_rows],
            "task_key": tasks["key"][self._task_rows],
            "action_mask": states["action_mask"].take(self._state_rows, 0),
        }
        if self._can_lose:
            limits = tasks["cost_limit"][self._task_rows]
            stages_left = tasks["last_stage"][self._task_rows] + 1 - self._stage_rows
            values["lost"] = costs > limits
            values["cost"] = losing.charged(costs, limits, stages_left, costs)
        for env, info in self._infos.items():
            for name in info.keys() & {"target", "cost", "lost"}:
                values[name][env] = info[name]
        return values

    def outcomes(self, values: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each env's reward, and whether it has terminated, given what `describe` says."""
        tasks, rows = self._tables.tasks.columns, self._task_rows
        are_last = self._stage_rows == tasks["last_stage"][rows]
        if not self._can_lose:
            return -values["cost"] / tasks["cost_unit"][rows], are_last
        return losing.rewards(values["cost"], tasks["cost_limit"][rows]), are_last | values["lost"]

    def observe(self, envs: np.ndarray | None = None) -> Any:
        """The observations of `envs` (by default, of all), stacked."""
        stages, states = self._tables.stages.columns, self._tables.states.columns
        if self._shows_state:
            terms = stages["terms"].take(self._stage_rows, 0)
            terms -= self._first._widen(states["terms"].take(self._state_rows, 0))
            terms /= self._scales
            return terms if envs is None else terms[envs]
        playing, (stage, state) = self._playing, self._stages_and_states()
        if envs is not None:
            playing, stage, state = [playing[env] for env in envs], stage[envs], state[envs]
        return self._observer.gather_columns(playing, stage, state)

    def _stages_and_states(self) -> tuple[np.ndarray, np.ndarray]:
        tasks = self._tables.tasks.columns
        return (
            self._stage_rows - tasks["first_stage"][self._task_rows],
            self._state_rows - tasks["first_state"][self._task_rows],
        )

    def _enter_starts(self, envs: np.ndarray, indices: list[int]) -> None:
        """Put each env at the start of its task: all at once, if the tables have the tasks."""
        scenarios, tasks = self._core.scenarios, self._tables.tasks.columns
        rows = np.fromiter(map(self._tables.task_rows.get, indices, repeat(-1)), np.int64)
        if self._infos or (rows < 0).any() or not tasks["is_tabular"][rows].all():
            for env, index in zip(envs.tolist(), indices, strict=True):
                scenario = scenarios[index]
                self._enter(env, scenario, 0, scenario.model.start)
            return
        self._task_rows[envs] = rows
        self._stage_rows[envs] = tasks["first_stage"][rows]
        self._state_rows[envs] = tasks["start"][rows]
        if self._needs_scenarios:
            for env, index in zip(envs.tolist(), indices, strict=True):
                self._assign(env, scenarios[index])

    def _enter(self, env: int, scenario: Any, stage: int, state: int) -> None:
        self._assign(env, scenario)
        self._set_rows(env, scenario, stage, state)
        if self._tables.tasks.columns["is_tabular"][self._task_rows[env]]:
            self._infos.pop(env, None)
        else:
            self._infos[env] = scenario.arrival(stage, state, self.generators[env])

    def _set_rows(self, env: int, scenario: Any, stage: int, state: int) -> None:
        self._stage_rows[env], self._state_rows[env] = self._tables.rows(scenario, stage, state)
        self._task_rows[env] = self._tables.task_rows[scenario.index]

    def _assign(self, env: int, scenario: Any) -> None:
        if scenario.region_size != self._playing[env].region_size:
            self._scales[env] = scenario.scale
        self._playing[env] = scenario

    def _drop_idle_tables(self) -> None:
        now = self.describe()
        self._tables = StackedTables(self._shows_state)
        for env, index in enumerate(now["task_index"].tolist()):
            self._set_rows(env, self._core.scenarios[index], now["stage"][env], now["state"][env])
        self._table_limit = max(_MAX_TABLE_BYTES, 2 * self._tables.nbytes)
