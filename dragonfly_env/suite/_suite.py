"""The definition of `visual-v1`. Published scores depend on it, so a change takes a new name."""

import os
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from dragonfly_env.errors import one_of
from dragonfly_env.suite._real import REAL_SPLITS, checked_folder, real_tasks
from dragonfly_env.task import Task

_LOOKS: dict[str, dict[str, Any]] = {
    "plain": {},
    "distractors": {"distractors": 3},
    "shake": {"shake": 0.25},
}
# Each split's flights, the sceneries that they take in turn, and its look.
_BUILTIN_SPLITS = {
    "train": (range(1000), range(100), "plain"),
    "validation": (range(1000, 1050), range(100, 110), "plain"),
    "flights": (range(2000, 2100), range(100), "plain"),
    "scenery": (range(2000, 2100), range(200, 220), "plain"),
    "distractors": (range(2000, 2100), range(200, 220), "distractors"),
    "shake": (range(2000, 2100), range(200, 220), "shake"),
}


class Suite(Mapping[str, list[Task]]):
    """A read-only mapping from a split's name to its tasks. Make one with `load_suite`.

    A split is built when it is first asked for, and no frame is drawn or read until one is needed.

    Attributes:
        name: the suite's name, which ends in its version.
        data: the folder of the real clips, or None if the suite has only built-in splits.
        env_id, observation: the env that agents play and its options, as in
            `gym.make(suite.env_id, task=suite["train"], **suite.observation)`.
        budgets: the most training that an agent may have: `env_steps` for agents that learn from
            rewards, and `labeled_states` for agents that learn from the ground-truth Q-values.
        paired_splits: the test splits that hold the same flights in the same order, so that their
            scores can be compared task by task.
        looks: the options of `Task.builtin` for each look that `with_look` takes.
    """

    name = "visual-v1"
    env_id = "DragonflyTrackScene-v0"
    observation = MappingProxyType({"size": 64, "span": 8, "preview": 5, "color": False})
    budgets = MappingProxyType({"env_steps": 200_000, "labeled_states": 200_000})
    paired_splits = ("flights", "scenery", "distractors", "shake")
    looks = MappingProxyType({name: MappingProxyType(look) for name, look in _LOOKS.items()})

    def __init__(self, data: str | os.PathLike[str] | None = None) -> None:
        self.data = None if data is None else checked_folder(data)
        self._built: dict[tuple[str, str], list[Task]] = {}

    @property
    def test_splits(self) -> tuple[str, ...]:
        """The splits that are scored. Never train or tune on them."""
        return self.paired_splits + (("real",) if self.data else ())

    def with_look(self, split: str, look: str) -> list[Task]:
        """Return the tasks of `"train"` or `"validation"` with distractors or camera shake.

        Args:
            look: `"distractors"` or `"shake"`, as in the test split of that name, or `"plain"`.
        """
        one_of("split", split, ("train", "validation"))
        return self._tasks(split, one_of("look", look, _LOOKS))

    def __getitem__(self, split: str) -> list[Task]:
        if split in self:
            return self._tasks(split, _BUILTIN_SPLITS[split][2] if split in _BUILTIN_SPLITS else "")
        if split in REAL_SPLITS:
            raise KeyError(f"{split} needs the real clips: give load_suite their folder as data=")
        raise KeyError(f"{self.name} has no split {split!r}. It has {', '.join(self)}.")

    def __contains__(self, split: object) -> bool:
        return split in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter([*_BUILTIN_SPLITS, *(REAL_SPLITS if self.data else ())])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Suite {self.name}: {', '.join(self)}>"

    def _tasks(self, split: str, look: str) -> list[Task]:
        if (split, look) not in self._built:
            if self.data and split in REAL_SPLITS:
                self._built[split, look] = real_tasks(self.data, split)
            else:
                flights, sceneries, _ = _BUILTIN_SPLITS[split]
                self._built[split, look] = [
                    Task.builtin(flight, scenery=sceneries[place % len(sceneries)], **_LOOKS[look])
                    for place, flight in enumerate(flights)
                ]
        # A copy, so that a caller who shuffles it leaves the suite as it was.
        return list(self._built[split, look])


def load_suite(name: str = "visual-v1", data: str | os.PathLike[str] | None = None) -> Suite:
    """The standard benchmark suite, as a mapping from each split's name to its tasks.

    `train` has 1,000 flights over 100 sceneries, and `validation` has 50 over 10 others. Four test
    splits play the same 100 new flights: `flights` over the training sceneries, `scenery` over 20
    new ones, and `distractors` and `shake` over those 20 with other flying things or a swaying
    camera.

    Args:
        name: `"visual-v1"`.
        data: the folder of the real clips, which adds the splits `real-train` and `real`.
            docs/datasets.md says how to get them. A missing or altered file is an `InputError`.
    """
    one_of("the suite's name", name, (Suite.name,))
    return Suite(data)
