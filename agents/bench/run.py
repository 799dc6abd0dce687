"""One run of a benchmark and what it leaves behind, as plain data."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym

from agents.bench.tasks import NO_FEATURES, BenchTask, EnvDescription, NamedTask
from agents.representations import Sight
from dragonfly_env.frames import Footage
from dragonfly_env.suite import Suite
from dragonfly_env.utils.cache import digest

Measures = dict[str, Any]
"""The figures of one episode: a row of `agents.play`, and the `steps` taken to learn."""

MEASURES = (
    *("cost", "regret", "normalized_regret", "ratio_to_greedy", "ratio_to_optimum"),
    *("steps", "seconds", "cpu_seconds"),
)
"""The figures of a point on a learning curve."""


@dataclass(frozen=True)
class Run:
    """One agent, representation and seed. The agent learns on `train`, and is scored on `test`.

    Attributes:
        given: what the agent may use, in words, as the tables show it.
        settings: everything that determines the result, as plain data. It has no file names.
        env: the env, without its tasks.
        sight: the kind of its observation.
        is_planner: whether the agent is made on the test tasks, and may read their model.
        legacy_features: the fingerprint that version 1 of the results folder had for its encoder.
        suite: the name of the suite that its tasks come from, if any.
        trained_on: which of the suite's training sets it learns from, as in `plain+real`.
        variant: how it departs from the defaults, in words.
        protocol: the suite itself. A worker isn't sent it.
        is_stored: it was rebuilt from a results file, so its names must never be imported.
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
    is_planner: bool = False
    legacy_features: str | None = None
    suite: str = ""
    trained_on: str = ""
    variant: str = ""
    protocol: Suite | None = field(default=None, compare=False, repr=False)
    is_stored: bool = False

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
    def own_code(self) -> dict[str, str]:
        """The names of the user's own code that it runs, by the setting that holds its version."""
        return own_code(self.settings, self.representation)

    @property
    def told_state(self) -> bool:
        """Whether the agent is given the true positions, and needn't find them in a picture."""
        is_shown = self.sight is Sight.STATE or self.option("append") == "state"
        return (self.is_planner or is_shown) and self.agent not in ("stay", "random")

    @property
    def reads_frames(self) -> bool:
        """Whether its observations are made from the footage."""
        return self.sight in (Sight.REGION, Sight.SCENE)

    @property
    def color(self) -> bool:
        """Whether its observations are in color."""
        return bool(self.option("color"))

    @property
    def footage(self) -> list[Footage]:
        """The footage whose whole frames it holds in memory, all at once. The scene needs none."""
        tasks = (*self.train, *self.test) if self.sight is Sight.REGION else ()
        footage = (named.task.footage for named in tasks if isinstance(named, NamedTask))
        return list({own.key: own for own in footage}.values())

    @property
    def frame_bytes(self) -> int:
        """The memory that those frames take."""
        return sum(math.prod(own.shape) for own in self.footage) * (3 if self.color else 1)

    def option(self, name: str) -> Any:
        """An option of the observation, such as `append`, whether a wrapper or the env has it."""
        return self.settings.get(name) or self.env.options.get(name)

    def make_env(self, tasks: Sequence[BenchTask], **fitted: Any) -> gym.Env:
        """Make the env on these tasks, as the agent sees it. `fitted` is what a fit returned."""
        env = self.env.showing(self.representation)
        options = {name: self.settings[name] for name in env.takes if self.settings.get(name)}
        return env.make(tasks, **fitted | options)

    def __str__(self) -> str:
        if self.trained_on:
            return f"{label(*self.row)}, seed {self.seed}"
        tasks = self.train[0].name if len(self.train) == 1 else f"{len(self.train)} tasks"
        if self.suite and len(self.test) > 1:
            tasks = self.test[0].split
        return f"{label(*self.row)}, {tasks}, seed {self.seed}"


@dataclass(frozen=True)
class Record:
    """A finished run.

    Attributes:
        scores: for each test task, the figures of its episode. `seconds` and `cpu_seconds` include
            the training, and `steps` is None if they couldn't be counted. Earlier releases stored
            fewer figures: some lack `actions` and `lost`, and format 1 also `regret_by_stage`.
        curves: for each test task, the `MEASURES` at each checkpoint. The last are the score's,
            and a task that `curve_tasks` left out has no others.
        notes: what the agent warned of.
        versions: of Python and the libraries, where the run took place.
        training_scores: as `scores`, for up to 50 of the training tasks where those aren't the test
            tasks. Each has its `task_index` in the run's `train`.
        weights: the files that the agent's `save` wrote, by name, until a folder has them.
    """

    scores: list[Measures]
    curves: list[list[Measures]]
    notes: list[str]
    versions: dict[str, str]
    training_scores: list[Measures] = field(default_factory=list)
    weights: dict[str, bytes] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Failure:
    """A run that raised an error, or whose process died."""

    message: str
    traceback: str = ""


Outcome = Record | Failure


class News(NamedTuple):
    """How far a run's training is. At a point of its curve, `costs` has each episode's cost and
    the optimal one."""

    key: str
    steps: int
    seconds: float
    costs: list[tuple[float, float]]


def key_of(settings: Mapping[str, Any]) -> str:
    """The key of a run with these settings."""
    return digest(json.dumps(settings, sort_keys=True))[:20]


def is_own(name: str) -> bool:
    """Whether a name is the user's `module:object`."""
    return ":" in name and not name.lower().endswith(".npz")


def own_code(settings: Mapping[str, Any], representation: str) -> dict[str, str]:
    """`Run.own_code`, of a run with these settings."""
    names = {"agent_code": settings["agent"], "encoder_code": representation}
    env = {"env_code": settings.get("env", "the suite's env")} if "env_code" in settings else {}
    return {setting: name for setting, name in names.items() if is_own(name)} | env


def label(agent: str, representation: str, trained_on: str = "", variant: str = "") -> str:
    """As in `greedy`, `ppo on pixels`, or `ppo on scene, trained on shake, 20,000 steps`."""
    name = agent if representation == NO_FEATURES else f"{agent} on {representation}"
    return ", ".join(filter(None, [name, trained_on and f"trained on {trained_on}", variant]))
