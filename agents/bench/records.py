"""What a run leaves behind, as plain data."""

from dataclasses import dataclass, field

from agents.playing import Measures

MEASURES = (
    *("cost", "regret", "normalized_regret", "ratio_to_greedy", "ratio_to_optimum"),
    *("steps", "seconds", "cpu_seconds"),
)
"""The figures of a point on a learning curve."""


@dataclass(frozen=True)
class Record:
    """A finished run.

    Attributes:
        scores: for each test task, the figures of its episode, and the `steps`, `seconds` and
            `cpu_seconds` spent. Those of earlier releases lack `actions` and `lost`, and those
            of format version 1 also `regret_by_stage`, `regret_out_of_view` and `is_exact`.
        curves: for each test task, the cost, the regret and what had been spent at each
            checkpoint. The last is the score's. A task that `curve_tasks` left out has no other.
        notes: what the agent warned of.
        versions: of Python and the libraries, where the run took place.
        training_scores: as `scores`, for up to 50 of the training tasks where those aren't the test
            tasks. Each has its `task_index` in the run's `train`.
    """

    scores: list[Measures]
    curves: list[list[Measures]]
    notes: list[str]
    versions: dict[str, str]
    training_scores: list[Measures] = field(default_factory=list)


@dataclass(frozen=True)
class Failure:
    """A run that raised an error, or whose process died."""

    message: str
    traceback: str = ""


Outcome = Record | Failure
