"""A suite's splits as data, from which their tasks are built when they are first asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dragonfly_env.suite.real import real_tasks
from dragonfly_env.task import Task


@dataclass(frozen=True)
class Split:
    """One list of tasks. Give its `flights` and `sceneries`, or its `clips`, or its `tasks`.

    Attributes:
        role: whether agents are trained, tuned or scored on it.
        look: its name in `Suite.looks`. A training split is chosen by this name.
        flights: the indices of its built-in tasks.
        sceneries: the backgrounds that those flights take in turn.
        clips: the name of one of the pinned lists of real tasks, `"real-train"` or `"real"`.
        tasks: tasks of any other kind.
        listed: False leaves it out when the suite is iterated.
    """

    role: Literal["train", "validation", "test"]
    look: str
    flights: Sequence[int] = ()
    sceneries: Sequence[int] = (0,)
    clips: str = ""
    tasks: Sequence[Task] = ()
    listed: bool = True

    def build(self, looks: Mapping[str, Mapping[str, Any]], data: Path | None) -> list[Task]:
        """Make its tasks. No frame is drawn or read until one is needed."""
        if self.clips and data:
            return real_tasks(data, self.clips)
        sceneries = self.sceneries
        return list(self.tasks) or [
            Task.builtin(flight, scenery=sceneries[place % len(sceneries)], **looks[self.look])
            for place, flight in enumerate(self.flights)
        ]


# The flights and sceneries that the built-in suites share.
TRAINING = range(1000), range(100)
VALIDATION = range(1000, 1050), range(100, 110)
TEST = range(2000, 2100), range(200, 220)
