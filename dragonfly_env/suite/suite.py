"""What a suite is, and the standard ones. Scores depend on them, so a change takes a new name."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from dragonfly_env.footage.loading import check_options
from dragonfly_env.models import Model
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import existing_path, reading
from dragonfly_env.utils.progress import progress

# Where the clips may be, below the folder that the user names.
_PLACES = ("", "Data/Video_V", "Video_V", "flights")


def checked_folder(data: str | os.PathLike[str]) -> Path:
    """The folder that holds the clips, once every file has been found to be the published one."""
    given, digests = existing_path("data", data), _manifest()["sha256"]
    folder = max(
        (given / place for place in _PLACES),
        key=lambda place: sum(os.path.isfile(place / name) for name in digests),  # noqa: PTH113
    )
    _check(folder, digests)
    return folder


def real_tasks(folder: Path, split: str) -> list[Task]:
    """The tasks of `"real-train"` or `"real"`."""
    from dragonfly_env.footage.pairing import LabeledClip

    tasks = []
    for name, entry in progress(_manifest()[split].items(), f"Reading the clips of {split}"):
        video, labels = f"{name}.mp4", f"{name}_LABELS.mat"
        _check(folder, [video, labels])
        options = check_options(select=entry["object"])
        clip = LabeledClip(folder / video, folder / labels, options, name)
        for first_frame, stride, stages, region_size in entry["tasks"]:
            frames = range(first_frame, first_frame + stride * stages, stride)
            tasks.append(clip.task(frames, region_size))
    return tasks


@cache
def _manifest() -> dict[str, Any]:
    return json.loads(files("dragonfly_env.suite").joinpath("real.json").read_bytes())


def _check(folder: Path, names: Iterable[str]) -> None:
    faults: dict[str, list[str]] = {"Missing": [], "Altered": []}
    for name in names:
        with reading(file := folder / name, "a file of the suite"):
            if not file.is_file():
                faults["Missing"].append(name)
            elif hashlib.sha256(file.read_bytes()).hexdigest() != _manifest()["sha256"][name]:
                faults["Altered"].append(name)
    if found := [f"{fault}: {_listing(names)}." for fault, names in faults.items() if names]:
        raise InputError(
            f"{folder} doesn't hold the suite's clips as they were published. {' '.join(found)} "
            f"Get them from {_manifest()['source']}, as docs/datasets.md describes."
        )


def _listing(names: list[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)


def ratio(cost: float, reference: float) -> float:
    """`cost / reference`, which is 1 where both are 0."""
    return cost / reference if reference else (math.inf if cost else 1.0)


def share_of_optimum(cost: float, optimal_cost: float) -> float:
    """`optimal_cost / cost`, which is 1 where both are 0."""
    return ratio(optimal_cost, cost)


def interquartile_mean(values: Any, axis: int = -1) -> Any:
    """The mean along an axis, without the lowest and the highest `n // 4` values."""
    ordered = np.sort(np.moveaxis(np.asarray(values), axis, -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def optimum_loses(model: Model) -> bool:
    """Whether this is a known flight that even the optimal policy loses.

    Every agent then pays much the same charge for the loss, so a score would mean nothing.
    """
    is_known = model.is_deterministic and not model.is_live
    if model.cost_limit is None or model.horizon is None or not is_known:
        return False
    state = model.start
    for stage in range(model.horizon - 1):
        state = model.successors[state, model.optimal_action_costs(stage, state).argmin(), 0]
        if model.is_lost(stage + 1, state):
            return True
    return False


@dataclass(frozen=True)
class Score:
    """A suite's measure of an agent.

    Attributes:
        of_episode: a function from an episode's cost and the optimal cost to its score.
        statistic: combines the episodes' scores. It is called as `statistic(scores, axis=-1)`.
        meaning: what a split's score is, in words that follow "A score is".
        higher_is_better: whether an agent should raise it.
    """

    of_episode: Callable[[float, float], float]
    statistic: Callable[..., Any]
    meaning: str
    higher_is_better: bool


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
        live: whether `flights` are those of `Task.live`.
    """

    role: Literal["train", "validation", "test"]
    look: str
    flights: Sequence[int] = ()
    sceneries: Sequence[int] = (0,)
    clips: str = ""
    tasks: Sequence[Task] = ()
    live: bool = False

    def build(self, looks: Mapping[str, Mapping[str, Any]], data: Path | None) -> list[Task]:
        """Make its tasks. No frame is drawn or read until one is needed."""
        if self.clips and data:
            return real_tasks(data, self.clips)
        sceneries, draw = self.sceneries, Task.live if self.live else Task.builtin
        return list(self.tasks) or [
            draw(flight, scenery=sceneries[place % len(sceneries)], **looks[self.look])
            for place, flight in enumerate(self.flights)
        ]


def _frozen(**items: Any) -> Mapping[str, Any]:
    return MappingProxyType(items)


_LOOKS = _frozen(
    blank=_frozen(clutter=0),
    plain=_frozen(),
    distractors=_frozen(distractors=3),
    shake=_frozen(shake=0.25),
    wild=_frozen(distractors=3, shake=0.25),
)
_COMPARED = ("plain", "blank"), ("distractors", "plain"), ("shake", "plain"), ("wild", "plain")
# The flights and the backgrounds of each drawn look.
_TRAINING = range(1000), range(100)
_VALIDATION = range(1000, 1050), range(100, 110)
_TEST = range(2000, 2100), range(200, 220)


class Suite(Mapping[str, list[Task]]):
    """A read-only mapping from a split's name to its tasks. Make one with `load_suite`.

    A suite is frozen data. This class holds that of `visual-v2`, and another suite is a subclass
    that replaces the attributes. A split is built when it is first asked for.

    Attributes:
        name: the suite's name, which ends in its version.
        data: the folder of the real clips, or None if the suite has only built-in splits.
        env_id, observation: the env that agents play and its options, as in
            `gym.make(suite.env_id, task=suite["plain-train"], **suite.observation)`.
        representation: the name that this env's observation has in tables and commands.
        looks: the options of `Task.builtin` for each look.
        splits: the definition of each split. Agents train on the first one by default.
        trial_splits: the splits that a quick trial is scored on.
        pairs: the splits whose paired difference is reported. They hold the same flights in the
            same order, and differ in a single respect.
        score: how episodes are scored.
        budgets: the most training that an agent may have: `env_steps` for agents that learn from
            rewards, and `labeled_states` for agents that learn from the ground-truth Q-values.
        look_budgets: the looks that allow fewer env steps than that.
    """

    name = "visual-v2"
    env_id = "DragonflyTrackGame-v0"
    observation = _frozen(size=64, span=8, preview=5, color=False, clock=True, lose_at=3)
    representation = "scene"
    looks = _LOOKS
    splits: Mapping[str, Split] = MappingProxyType(
        {
            **{f"{look}-train": Split("train", look, *_TRAINING) for look in _LOOKS},
            **{f"{look}-validation": Split("validation", look, *_VALIDATION) for look in _LOOKS},
            **{f"{look}-test": Split("test", look, *_TEST) for look in _LOOKS},
            "real-train": Split("train", "real", clips="real-train"),
            "real-test": Split("test", "real", clips="real"),
        }
    )
    trial_splits: tuple[str, ...] = tuple(f"{look}-validation" for look in _LOOKS)
    pairs: tuple[tuple[str, str], ...] = tuple(
        (f"{look}-{role}", f"{other}-{role}")
        for role in ("validation", "test")
        for look, other in _COMPARED
    )
    score = Score(
        share_of_optimum,
        np.mean,
        "the mean of the optimal cost over the agent's cost, from 0 to 1, and higher is better",
        higher_is_better=True,
    )
    budgets = _frozen(env_steps=400_000, labeled_states=400_000)
    look_budgets = _frozen(blank=100_000)

    def __init__(self, data: str | os.PathLike[str] | None = None) -> None:
        self.data = None if data is None else checked_folder(data)
        self._built: dict[str, list[Task]] = {}

    @property
    def baselines(self) -> tuple[str, ...]:
        """The planners and the floors that every table shows, by their names in `bench`."""
        ahead = ["lookahead"] if self.observation.get("preview") != 0 else []
        return "exact-dp", *ahead, "aim-ahead", "greedy", "constant-velocity", "stay", "random"

    @property
    def test_splits(self) -> tuple[str, ...]:
        """The splits that are scored. Never train or tune on them."""
        return tuple(name for name in self if self.splits[name].role == "test")

    def budget(self, *looks: str) -> int:
        """The env steps that an agent may take in all, if it trains on these looks."""
        return max(self.look_budgets.get(look, self.budgets["env_steps"]) for look in looks)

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
        return (name for name, split in self.splits.items() if self.data or not split.clips)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Suite {self.name}: {', '.join(self)}>"


class LiveSuite(Suite):
    """The drawn looks, split names, sizes and backgrounds of `visual-v2`, with live flights."""

    name = "live-v1"
    env_id = "DragonflyTrackLive-v0"
    observation = _frozen(**{**Suite.observation, "preview": 0, "past": 3, "live": True})
    splits = MappingProxyType(
        {name: replace(split, live=True) for name, split in Suite.splits.items() if not split.clips}
    )
    score = replace(
        Suite.score,
        meaning="the mean of J / (J + regret), where J is the Bayes-optimal expected cost, from 0 "
        "to 1, and higher is better",
    )
    look_budgets = _frozen(blank=200_000)
