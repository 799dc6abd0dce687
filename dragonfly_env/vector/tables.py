"""The scenarios' own tables laid end to end, so that one gather serves envs on different tasks."""

import numpy as np

from dragonfly_env.envs.track_scenario import TrackScenario


class Table:
    """Named columns that grow together, by doubling."""

    def __init__(self) -> None:
        self.columns: dict[str, np.ndarray] = {}
        self.size = 0

    def extend(self, **new_rows: np.ndarray) -> None:
        """Add as many rows to each column."""
        end = self.size + len(next(iter(new_rows.values())))
        for name, rows in new_rows.items():
            column = self.columns.get(name, rows[:0])
            if end > len(column):
                column = np.resize(column, (max(end, 2 * len(column)), *rows.shape[1:]))
            column[self.size : end] = rows
            self.columns[name] = column
        self.size = end


class StackedTables:
    """A row for each state, and one for each stage, of the tasks that have been used."""

    def __init__(self) -> None:
        self.states = Table()
        self.stages = Table()
        self._first_rows: dict[int, tuple[int, int]] = {}

    def rows(self, scenario: TrackScenario, stage: int, state: int) -> tuple[int, int]:
        """The rows of a stage and of a state. A task's tables are added at its first use."""
        if scenario.index not in self._first_rows:
            self._add(scenario)
        first_stage, first_state = self._first_rows[scenario.index]
        return first_stage + stage, first_state + state

    def _add(self, scenario: TrackScenario) -> None:
        model = scenario.model
        self._first_rows[scenario.index] = self.stages.size, self.states.size
        self.states.extend(
            state=np.arange(model.n_states),
            successor=self.states.size + model.successors[:, :, 0],
            position=model.positions,
            action_mask=model.action_masks,
            terms=scenario.state_terms,
        )
        stages = np.arange(len(scenario.stage_terms))
        self.stages.extend(
            stage=stages,
            is_last=stages == stages[-1],
            target=model.target_outcomes[:, 0],
            task_index=np.full_like(stages, scenario.index),
            task_key=np.full_like(stages, scenario.key),
            terms=scenario.stage_terms,
            scale=np.tile(scenario.scale, (len(stages), 1)),
            cost_unit=np.full(len(stages), model.cost_unit),
        )
