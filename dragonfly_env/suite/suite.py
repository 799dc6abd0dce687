"""What a suite is, and `visual-v1`. Published scores depend on it, so a change takes a new name."""

import os
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from dragonfly_env.suite.real import checked_folder
from dragonfly_env.suite.score import COST_RATIO
from dragonfly_env.suite.split import TEST, TRAINING, VALIDATION, Split
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import one_of


def frozen(**items: Any) -> Mapping[str, Any]:
    """A read-only mapping."""
    return MappingProxyType(items)


class Suite(Mapping[str, list[Task]]):
    """A read-only mapping from a split's name to its tasks. Make one with `load_suite`.

    A suite is frozen data. This class holds that of `visual-v1`, and another suite is a subclass
    that replaces the attributes. A split is built when it is first asked for.

    Attributes:
        name: the suite's name, which ends in its version.
        data: the folder of the real clips, or None if the suite has only built-in splits.
        env_id, observation: the env that agents play and its options, as in
            `gym.make(suite.env_id, task=suite["train"], **suite.observation)`.
        representation: the name that this env's observation has in tables and commands.
        looks: the options of `Task.builtin` for each look.
        splits: the definition of each split. Agents train on the first one by default.
        trial_splits: the splits that a quick trial is scored on.
        paired_splits: the test splits that hold the same flights in the same order, so that their
            scores can be compared task by task.
        pairs: the splits whose paired difference is reported. They differ in a single respect.
        score: how episodes are scored.
        budgets: the most training that an agent may have: `env_steps` for agents that learn from
            rewards, and `labeled_states` for agents that learn from the ground-truth Q-values.
        look_budgets: the looks that allow fewer env steps than that.
        baselines: the planners and the floors that every table shows, by their names in `bench`.
    """

    name = "visual-v1"
    env_id = "DragonflyTrackScene-v0"
    observation = frozen(size=64, span=8, preview=5, color=False)
    representation = "scene"
    looks = frozen(plain=frozen(), distractors=frozen(distractors=3), shake=frozen(shake=0.25))
    splits: Mapping[str, Split] = MappingProxyType(
        {
            "train": Split("train", "plain", *TRAINING),
            "train-distractors": Split("train", "distractors", *TRAINING, listed=False),
            "train-shake": Split("train", "shake", *TRAINING, listed=False),
            "validation": Split("validation", "plain", *VALIDATION),
            "validation-distractors": Split("validation", "distractors", *VALIDATION, listed=False),
            "validation-shake": Split("validation", "shake", *VALIDATION, listed=False),
            "flights": Split("test", "plain", TEST[0], TRAINING[1]),
            "scenery": Split("test", "plain", *TEST),
            "distractors": Split("test", "distractors", *TEST),
            "shake": Split("test", "shake", *TEST),
            "real-train": Split("train", "real", clips="real-train"),
            "real": Split("test", "real", clips="real"),
        }
    )
    trial_splits: tuple[str, ...] = ("validation",)
    paired_splits: tuple[str, ...] = ("flights", "scenery", "distractors", "shake")
    pairs: tuple[tuple[str, str], ...] = (
        ("validation-distractors", "validation"),
        ("validation-shake", "validation"),
        ("scenery", "flights"),
        ("distractors", "scenery"),
        ("shake", "scenery"),
    )
    score = COST_RATIO
    budgets = frozen(env_steps=200_000, labeled_states=200_000)
    look_budgets = frozen()
    baselines: tuple[str, ...] = (
        *("exact-dp", "lookahead", "greedy", "constant-velocity"),
        *("stay", "random"),
    )

    def __init__(self, data: str | os.PathLike[str] | None = None) -> None:
        self.data = None if data is None else checked_folder(data)
        self._built: dict[str, list[Task]] = {}

    @property
    def test_splits(self) -> tuple[str, ...]:
        """The splits that are scored. Never train or tune on them."""
        return tuple(name for name in self if self.splits[name].role == "test")

    def budget(self, *looks: str) -> int:
        """The env steps that an agent may take in all, if it trains on these looks."""
        return max(self.look_budgets.get(look, self.budgets["env_steps"]) for look in looks)

    def with_look(self, split: str, look: str) -> list[Task]:
        """Return the tasks of `"train"` or `"validation"` under one of `looks`."""
        wanted = one_of("split", split, ("train", "validation")), one_of("look", look, self.looks)
        return next(self[name] for name, s in self.splits.items() if (s.role, s.look) == wanted)

    def __getitem__(self, split: str) -> list[Task]:
        if split not in self.splits:
            raise KeyError(f"{self.name} has no split {split!r}. It has {', '.join(self)}.")
        if self.splits[split].clips and not self.data:
            raise KeyError(f"{split} needs the real clips: give load_suite their folder as data=")
        if split not in self._built:
            self._built[split] = self.splits[split].build(self.looks, self.data)
        # A copy, so that a caller who shuffles it leaves the suite as it was.
        return list(self._built[split])

    def __contains__(self, split: object) -> bool:
        return split in list(self)

    def __iter__(self) -> Iterator[str]:
        return (name for name, s in self.splits.items() if s.listed and (self.data or not s.clips))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Suite {self.name}: {', '.join(self)}>"
