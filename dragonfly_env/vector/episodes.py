"""The episodes of a vector env, held as rows of lookup tables."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from dragonfly_env.envs import ModelEnv, TrackEnv
from dragonfly_env.envs.track_scenario import TrackScenario
from dragonfly_env.features import Observer, StateSource
from dragonfly_env.models.model import charged_costs, game_rewards

_BLOCK = 64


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
            self._generators[env], _ = seeding.np_random(seed)
            self._used[env] = _BLOCK

    def uniform(self, envs: np.ndarray) -> np.ndarray:
        """The next `random()` of each of `envs`."""
        for env in envs[self._used[envs] == _BLOCK].tolist():
            self._blocks[:, env], self._used[env] = self._generators[env].random(_BLOCK), 0
        used = self._used[envs]
        self._used[envs] = used + 1
        return self._blocks[used, envs]


class _Table:
    """Named columns that grow together, by doubling."""

    def __init__(self) -> None:
        self.columns: dict[str, np.ndarray] = {}
        self.size = 0
        self.nbytes = 0

    def extend(self, **new_rows: np.ndarray) -> None:
        """Add as many rows to each column."""
        end = self.size + len(next(iter(new_rows.values())))
        for name, rows in new_rows.items():
            column = self.columns.get(name, rows[:0])
            if end > len(column):
                larger = np.zeros((max(end, 2 * len(column)), *rows.shape[1:]), rows.dtype)
                larger[: self.size] = column[: self.size]
                column = larger
            column[self.size : end] = rows
            self.columns[name] = column
            self.nbytes += rows.nbytes
        self.size = end


class _StackedTables:
    """The scenarios' tables laid end to end, so that one lookup serves envs on different tasks.

    There is a row for each task that has been used, and one for each of its states and stages.

    Args:
        with_terms: also hold the terms of the state observation.

    Attributes:
        task_rows: by task index, its row in `tasks`.
    """

    def __init__(self, with_terms: bool = True) -> None:
        self.tasks = _Table()
        self.states = _Table()
        self.stages = _Table()
        self.task_rows: dict[int, int] = {}
        self._with_terms = with_terms

    @property
    def nbytes(self) -> int:
        """The memory that the rows take."""
        return self.tasks.nbytes + self.states.nbytes + self.stages.nbytes

    def rows(self, scenario: TrackScenario, stage: int, state: int) -> tuple[int, int]:
        """The rows of a stage and of a state. A task's tables are added at its first use."""
        if scenario.index not in self.task_rows:
            self._add(scenario)
        tasks, row = self.tasks.columns, self.task_rows[scenario.index]
        return tasks["first_stage"].item(row) + stage, tasks["first_state"].item(row) + state

    def _add(self, scenario: TrackScenario) -> None:
        model = scenario.model
        task = {
            "index": scenario.index,
            "key": scenario.key,
            "first_stage": self.stages.size,
            "last_stage": self.stages.size + len(model.target_outcomes) - 1,
            "first_state": self.states.size,
            "cost_unit": model.cost_unit,
            "cost_limit": model.cost_limit or np.inf,
            "start": self.states.size + model.start,
            # The tables can't describe a task with chance in it, or with costs of its own.
            "is_tabular": model.is_deterministic and model.is_standard(),
        }
        states = {
            "successor": self.states.size + model.successors[:, :, 0],
            "position": model.positions,
            "action_mask": model.action_masks,
        }
        stages = {"target": model.target_outcomes[:, 0]}
        if self._with_terms:
            states["terms"], stages["terms"] = scenario.state_terms, scenario.stage_terms
        self.states.extend(**states)
        self.stages.extend(**stages)
        self.tasks.extend(**{name: np.array([value]) for name, value in task.items()})
        self.task_rows[scenario.index] = self.tasks.size - 1


# Enough for about 15,000 built-in tasks. Past it, the tables of tasks not in play are dropped.
_MAX_TABLE_BYTES = 2**27


class Episodes:
    """Each env's task, stage and state. An env draws from its generator as a single env does."""

    def __init__(self, core: TrackEnv, observer: Observer, count: int) -> None:
        self.generators = _Generators(count)
        self._core, self._observer = core, observer
        self._shows_state = type(observer.source) is StateSource
        self._starts_plainly = type(core).choose_start is ModelEnv.choose_start
        self._tables = _StackedTables(self._shows_state)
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
        self._rules_keys = np.full(count, first.rules_key)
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
        terms = offsets * offsets if self._first.model.power == 2 else np.abs(offsets)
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
            "rules_key": self._rules_keys.copy(),
            "action_mask": states["action_mask"].take(self._state_rows, 0),
        }
        if self._can_lose:
            limits = tasks["cost_limit"][self._task_rows]
            stages_left = tasks["last_stage"][self._task_rows] + 1 - self._stage_rows
            values["lost"] = costs > limits
            values["cost"] = charged_costs(costs, limits, stages_left, costs)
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
        return game_rewards(values["cost"], tasks["cost_limit"][rows]), are_last | values["lost"]

    def observe(self, envs: np.ndarray | None = None) -> Any:
        """The observations of `envs` (by default, of all), stacked."""
        stages, states = self._tables.stages.columns, self._tables.states.columns
        if self._shows_state:
            terms = stages["terms"].take(self._stage_rows, 0)
            terms -= self._first.widen(states["terms"].take(self._state_rows, 0))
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
        self._tables = _StackedTables(self._shows_state)
        for env, index in enumerate(now["task_index"].tolist()):
            self._set_rows(env, self._core.scenarios[index], now["stage"][env], now["state"][env])
        self._table_limit = max(_MAX_TABLE_BYTES, 2 * self._tables.nbytes)
