"""The scenarios' own tables laid end to end, so that one lookup serves envs on different tasks."""

import numpy as np

from dragonfly_env.envs.track_scenario import TrackScenario


class Table:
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


class StackedTables:
    """A row for each task that has been used, and one for each of its states and stages.

    Args:
        with_terms: also hold the terms of the state observation.

    Attributes:
        task_rows: by task index, its row in `tasks`.
    """

    def __init__(self, with_terms: bool = True) -> None:
        self.tasks = Table()
        self.states = Table()
        self.stages = Table()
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
            states["terms"], stages["terms"] = scenario._state_terms, scenario.stage_terms
        self.states.extend(**states)
        self.stages.extend(**stages)
        self.tasks.extend(**{name: np.array([value]) for name, value in task.items()})
        self.task_rows[scenario.index] = self.tasks.size - 1
