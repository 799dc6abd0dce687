"""The suite's tasks, each with a name that states its split, as in `shake/3`.

A built-in task is named by its index in the split, and a real one by its clip and first frame.
"""

from collections.abc import Hashable, Sequence

from agents.bench.tasks import NamedTask
from dragonfly_env import InputError, Task
from dragonfly_env.suite import Suite

TRAINING_SETS = ("plain", "distractors", "shake", "real")
_VALIDATION = ("validation", "validation-distractors", "validation-shake")


def training_sets(names: Sequence[str]) -> list[str]:
    """These names of `TRAINING_SETS`, in a fixed order, since the order is part of a run's key."""
    return _chosen("train on", names, TRAINING_SETS)


def title_of(suite: Suite, *, quick: bool) -> str:
    """The suite's name, marked so that a quick trial's figures aren't taken for its scores."""
    return f"{suite.name} (quick trial)" if quick else suite.name


def scored_splits(suite: Suite, names: Sequence[str] | None, *, quick: bool) -> list[str]:
    """These splits in a fixed order. The default is the test splits, or validation if `quick`."""
    if names is None:
        return ["validation"] if quick else list(suite.test_splits)
    return _chosen("score on", names, split_order())


def split_order() -> list[str]:
    """Every split that can be scored."""
    return [*_VALIDATION, *Suite.paired_splits, "real"]


def training_tasks(suite: Suite, name: str, *, quick: bool) -> list[NamedTask]:
    """The tasks of one of `TRAINING_SETS`."""
    split = {"plain": "train", "real": "real-train"}.get(name, f"train-{name}")
    return split_tasks(suite, split, quick=quick)


def split_tasks(suite: Suite, split: str, *, quick: bool) -> list[NamedTask]:
    """The tasks of a split, or if `quick`, those that share the first one's scenery or clip."""
    base, _, look = split.partition("-")
    if look in suite.looks:
        tasks = suite.with_look(base, look)
    elif split in suite:
        tasks = suite[split]
    else:
        raise InputError(
            f"{split} needs the real clips. Give their folder as --data, or to load_suite as "
            "data=. docs/datasets.md says how to get them."
        )
    named = _named(split, tasks)
    return [each for each in named if not quick or _backdrop(each.task) == _backdrop(tasks[0])]


def split_of(name: str) -> str:
    """The split of the task with this name."""
    return name.partition("/")[0]


def source_of(name: str) -> str:
    """The flight or the clip of the task with this name. Tasks from one clip aren't independent."""
    return name.partition("/")[2].partition("@")[0]


def _backdrop(task: Task) -> Hashable:
    return task.clip or task.footage._batch_key


def _named(split: str, tasks: Sequence[Task]) -> list[NamedTask]:
    return [
        NamedTask(f"{split}/{task.clip}@{task.frame_numbers[0]}", task)
        if task.clip
        else NamedTask(f"{split}/{place}", task, drawn=True)
        for place, task in enumerate(tasks)
    ]


def _chosen(purpose: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    asked = {name.lower().replace("_", "-") for name in listed}
    if not asked or not asked <= set(known):
        what = ", ".join(map(repr, sorted(asked - set(known)))) or "nothing"
        raise InputError(f"can't {purpose} {what}. Give one or more of {', '.join(known)}.")
    return [name for name in known if name in asked]
