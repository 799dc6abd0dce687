"""The suite's tasks, each with a name that states its split, as in `shake/3`.

A built-in task is named by its index in the split, and a real one by its clip and first frame.
"""

from collections.abc import Sequence

from agents.bench.tasks import NamedTask
from dragonfly_env import InputError, Task
from dragonfly_env.suite import Suite

TRAINING_SETS = ("plain", "distractors", "shake", "real")
_VALIDATION_LOOKS = {"validation-distractors": "distractors", "validation-shake": "shake"}


def training_sets(names: Sequence[str]) -> list[str]:
    """These names of `TRAINING_SETS`, in a fixed order, since the order is part of a run's key."""
    return _chosen("train on", names, TRAINING_SETS)


def scored_splits(suite: Suite, names: Sequence[str] | None) -> list[str]:
    """These names of splits in a fixed order, or by default the test splits."""
    if names is None:
        return list(suite.test_splits)
    return _chosen("score on", names, split_order(suite))


def split_order(suite: Suite | type[Suite] = Suite) -> list[str]:
    """Every split that can be scored."""
    return ["validation", *_VALIDATION_LOOKS, *suite.paired_splits, "real"]


def training_tasks(suite: Suite, name: str) -> list[NamedTask]:
    """The tasks of one of `TRAINING_SETS`."""
    if name == "real":
        return split_tasks(suite, "real-train")
    return _named("train" if name == "plain" else f"train-{name}", suite.with_look("train", name))


def split_tasks(suite: Suite, split: str) -> list[NamedTask]:
    """The tasks of a split."""
    if split in _VALIDATION_LOOKS:
        return _named(split, suite.with_look("validation", _VALIDATION_LOOKS[split]))
    if split not in suite:
        raise InputError(
            f"{split} needs the real clips. Give their folder as --data, or as data= in Python. "
            "docs/datasets.md says how to get them."
        )
    return _named(split, suite[split])


def one_scenery(tasks: Sequence[NamedTask]) -> list[NamedTask]:
    """The tasks that share the first one's scenery or clip, which makes them quick to draw."""
    first = tasks[0].task
    if first.clip is not None:
        return [named for named in tasks if named.task.clip == first.clip]
    scenery = first.footage._batch_key
    return [named for named in tasks if named.task.footage._batch_key == scenery]


def split_of(name: str) -> str:
    """The split of the task with this name."""
    return name.partition("/")[0]


def source_of(name: str) -> str:
    """The flight or the clip of the task with this name. Tasks from one clip aren't independent."""
    return name.partition("/")[2].partition("@")[0]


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
