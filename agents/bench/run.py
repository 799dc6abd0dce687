"""One run of a benchmark, as plain data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agents.bench.envs import NO_FEATURES, EnvDescription
from agents.bench.tasks import BenchTask, NamedTask
from agents.representations import Sight
from dragonfly_env.frames import Footage
from dragonfly_env.suite import Suite
from dragonfly_env.utils.hashing import digest


@dataclass(frozen=True)
class Run:
    """One agent, representation and seed. The agent learns on `train`, and is scored on `test`.

    Attributes:
        given: what the agent may use, in words, as the tables show it.
        settings: everything that determines the result, as plain data. It has no file names.
        env: the env, without its tasks.
        sight: the kind of its observation.
        legacy_settings: the settings as version 1 of the results folder has them, if they differ.
        suite: the name of the suite that its tasks come from, if any.
        trained_on: which of the suite's training sets it learns from, as in `plain+real`.
        variant: how it departs from the defaults, in words.
        protocol: the suite itself. A worker isn't sent it.
        code: a digest of each of the user's own objects, as they were when it was planned.
    """

    agent: str
    representation: str
    seed: int
    train: tuple[BenchTask, ...]
    test: tuple[BenchTask, ...]
    given: str
    settings: Mapping[str, Any]
    env: EnvDescription = field(default_factory=EnvDescription)
    sight: Sight = Sight.REGION
    legacy_settings: Mapping[str, Any] | None = None
    suite: str = ""
    trained_on: str = ""
    variant: str = ""
    protocol: Suite | None = field(default=None, compare=False, repr=False)
    code: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def row(self) -> tuple[str, str, str, str]:
        """What the runs in one row of a table have in common."""
        return self.agent, self.representation, self.trained_on, self.variant

    @cached_property
    def key(self) -> str:
        """A digest of `settings`. Runs with the same key can share a stored result."""
        return key_of(self.settings)

    @property
    def version(self) -> str:
        """A digest of the agent's code, settings and training. A row shows only one version."""
        varying = {"seed", "test", "scoring", "curve_tasks"}
        if not self.trained_on:  # A planner is made anew for each task, whatever its region size.
            varying |= {"train"} if self.representation.endswith(".npz") else {"train", "features"}
        return key_of({name: own for name, own in self.settings.items() if name not in varying})

    @property
    def reads_frames(self) -> bool:
        """Whether its observations are made from the footage."""
        return self.sight in (Sight.REGION, Sight.SCENE)

    @property
    def color(self) -> bool:
        """Whether its observations are in color."""
        return bool(self.settings.get("color") or self.env.options.get("color"))

    @property
    def footage(self) -> list[Footage]:
        """The footage whose whole frames it holds in memory, all at once. The scene needs none."""
        tasks = (*self.train, *self.test) if self.sight is Sight.REGION else ()
        footage = (named.task.footage for named in tasks if isinstance(named, NamedTask))
        return list({own.key: own for own in footage}.values())

    @property
    def reads_drawn_frames(self) -> bool:
        """Whether it looks at frames that OpenCV draws, whose pixels vary with its version."""
        return self.reads_frames and any(
            named.task.footage.renderer
            if isinstance(named, NamedTask)
            else "image" not in self.env.options
            for named in (*self.train, *self.test)
        )

    def __str__(self) -> str:
        if self.trained_on:
            return f"{label(*self.row)}, seed {self.seed}"
        tasks = self.train[0].name if len(self.train) == 1 else f"{len(self.train)} tasks"
        if self.suite and len(self.test) > 1:
            tasks = self.test[0].split
        return f"{label(*self.row)}, {tasks}, seed {self.seed}"


def key_of(settings: Mapping[str, Any]) -> str:
    """The key of a run with these settings."""
    return digest(json.dumps(settings, sort_keys=True))[:20]


def label(agent: str, representation: str, trained_on: str = "", variant: str = "") -> str:
    """As in `greedy`, `ppo on pixels`, or `ppo on scene, trained on shake, 20,000 steps`."""
    name = agent if representation == NO_FEATURES else f"{agent} on {representation}"
    return ", ".join(filter(None, [name, trained_on and f"trained on {trained_on}", variant]))
