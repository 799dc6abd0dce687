"""What a run leaves behind, as plain data."""

from dataclasses import dataclass
from typing import Any

Measures = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """A finished run.

    Attributes:
        scores: for each test task, the numbers of `evaluate`, the `steps`, `seconds` and
            `cpu_seconds` spent, and the `positions` played.
        curves: for each test task, the cost, the regret and what had been spent at each
            checkpoint. The last is the score's.
        notes: what the agent warned of.
        versions: of Python and the libraries, where the run took place.
    """

    scores: list[Measures]
    curves: list[list[Measures]]
    notes: list[str]
    versions: dict[str, str]


@dataclass(frozen=True)
class Failure:
    """A run that raised an error, or whose process died."""

    message: str
    traceback: str = ""


Outcome = Record | Failure
