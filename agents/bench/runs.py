"""From what the user asks for to a list of runs, each known by all that decides its result."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym

from agents.bench.registry import AGENTS, DEFAULT_AGENTS, Entry, find_agent
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, import_object, represent
from dragonfly_env import InputError, Task
from dragonfly_env.cache import GIB
from dragonfly_env.errors import whole_number
from dragonfly_env.features import observer_of
from dragonfly_env.frames import Footage
from dragonfly_env.hashing import digest

NO_FEATURES = "none"
"""The representation of an agent that reads no features."""

DEFAULT_STEPS = 100_000
MAX_RUNS = 100_000


@dataclass(frozen=True)
class Run:
    """One agent on one representation and seed: made on `train`, and scored on each of `test`.

    Attributes:
        given: what the agent may use, in words.
        settings: all that decides the result, as plain data. Names of files are not part of it.
    """

    agent: str
    representation: str
    seed: int
    train: tuple[NamedTask, ...]
    test: tuple[NamedTask, ...]
    given: str
    settings: Mapping[str, Any]

    @cached_property
    def key(self) -> str:
        """Equal for two runs only if one's result may stand for the other's."""
        return digest(json.dumps(self.settings, sort_keys=True))[:20]

    @property
    def reads_frames(self) -> bool:
        """Whether its observations are made from the footage."""
        return self.representation not in (NO_FEATURES, "state", "noise")

    @property
    def footage(self) -> list[Footage]:
        """The footage whose frames it holds in memory, all at once."""
        tasks = (*self.train, *self.test) if self.reads_frames else ()
        return list({named.task.footage.key: named.task.footage for named in tasks}.values())

    def __str__(self) -> str:
        tasks = self.train[0].name if len(self.train) == 1 else f"{len(self.train)} tasks"
        return f"{label(self.agent, self.representation)}, {tasks}, seed {self.seed}"


def label(agent: str, representation: str) -> str:
    """As in `greedy`, or `ppo on pixels`."""
    return agent if representation == NO_FEATURES else f"{agent} on {representation}"


def sweep(
    tasks: Sequence[NamedTask],
    *,
    agents: Sequence[str] = DEFAULT_AGENTS,
    representations: Sequence[str] | None = None,
    test_tasks: Sequence[NamedTask] = (),
    seeds: int = 1,
    steps: int = DEFAULT_STEPS,
    view: int = 1,
    preview: int = 1,
) -> list[Run]:
    """A run for each agent, representation, task and seed. What can't work is refused here.

    Args:
        agents: names in `AGENTS`, or `module:Class`.
        representations: as `represent` takes them. By default neuro-DP runs on the five made
            from images, and a learner on the state.
        test_tasks: score on these. A learner then trains on all of `tasks` at once, a planner is
            given each test task itself, and `lookahead` joins as the fair mark.
        seeds: run seeds 0 to `seeds − 1`.
        steps: a learner's env steps.
        view: an image representation shows `view × view` regions.
        preview: the targets ahead that the state shows, and that `lookahead` knows.
    """
    seeds, steps = whole_number("seeds", seeds, 1), whole_number("steps", steps, 1)
    names = _tidy([*agents, "lookahead"] if test_tasks else agents, AGENTS)
    entries = {name: find_agent(name) for name in names}
    asked = None if representations is None else _tidy(representations, REPRESENTATIONS)
    _check_tasks(tasks, test_tasks)
    if "lookahead" in entries and preview == 0:
        raise InputError("lookahead needs a preview of at least 1")

    @cache
    def probe(task: Task, representation: str, append: str | None) -> gym.Env:
        env = gym.make("DragonflyTrack-v0", task=task, preview=preview)
        if representation == NO_FEATURES:
            return env
        return represent(env, representation, view=view, append=append)

    # An observation's space and fingerprint depend on a task only through its region size.
    samples = {named.task.region_size: named.task for named in [*test_tasks, *tasks]}
    for representation in asked or ():
        probe(tasks[0].task, representation, None)

    runs: list[Run] = []
    for name, entry in entries.items():
        splits: list[tuple[Sequence[NamedTask], Sequence[NamedTask]]]
        if test_tasks and entry.learns:
            splits = [(tasks, test_tasks)]
        else:
            splits = [([task], [task]) for task in test_tasks or tasks]
        features = (asked or entry.representations) if entry.representations else [NO_FEATURES]
        if len(runs) + len(features) * len(splits) * seeds > MAX_RUNS:
            raise InputError(f"that is over {MAX_RUNS:,} runs: give fewer tasks or seeds")
        given = _given(entry, bool(test_tasks), preview)
        for representation, (train, test) in product(features, splits):
            env = probe(samples[train[0].task.region_size], representation, entry.append)
            is_image = representation not in (NO_FEATURES, "state")
            settings = {
                "agent": name,
                "agent_code": _code_digest(name),
                "agent_settings": entry.settings(env.observation_space),
                "features": observer_of(env).source.fingerprint,
                "encoder_code": _code_digest(representation),
                "view": view if is_image else 1,
                "append": entry.append if is_image else None,
                "preview": preview,
                "steps": steps if entry.learns else 0,
                "train": [named.task.key for named in train],
                "test": [named.task.key for named in test],
            }
            runs += [
                Run(name, representation, s, (*train,), (*test,), given, {**settings, "seed": s})
                for s in range(seeds)
            ]
    for run in runs[::seeds]:
        _check_memory(run)
    return runs


def is_own(name: str) -> bool:
    """Whether a name is the user's `module:object`."""
    return ":" in name and not name.lower().endswith(".npz")


def _tidy(names: Sequence[str], known: Mapping[str, Any]) -> list[str]:
    """Each name once, and the built-in ones in their own spelling."""
    if isinstance(names, str) or not names:
        raise InputError(f"give a list of names, such as {list(known)[:2]}, not {names!r}")
    spelled = ((name, name.lower().replace("_", "-")) for name in names)
    return list(dict.fromkeys(plain if plain in known else name for name, plain in spelled))


def _check_tasks(tasks: Sequence[NamedTask], test_tasks: Sequence[NamedTask]) -> None:
    if not tasks:
        raise InputError("a benchmark needs at least one task")
    seen: dict[Task, str] = {}
    for place, named in enumerate([*tasks, *test_tasks]):
        if named.task in seen:
            fault = "a test task must be new" if place >= len(tasks) else "it would count twice"
            raise InputError(f"{named.name} is the same task as {seen[named.task]}: {fault}")
        seen[named.task] = named.name
    if test_tasks and len({task.region_size for task in seen}) > 1:
        raise InputError("training and test tasks must share a region_size")


def _check_memory(run: Run) -> None:
    """Episodes draw their tasks at random, so frames that don't fit would be made anew for each."""
    footage = run.footage
    for own in footage:
        own.check_size()
    needed = sum(math.prod(own.shape) for own in footage)
    if footage and needed > (limit := footage[0].max_bytes):
        raise InputError(
            f"{label(run.agent, run.representation)} needs the frames of {len(footage)} tasks at "
            f"once, which take {needed / GIB:.3g} GiB, and the limit is {limit / GIB:.3g} GiB. "
            f"Give at most {len(footage) * limit // needed} training and test tasks in all."
        )


def _given(entry: Entry, is_split: bool, preview: int) -> str:
    flight = "knows the test task" if is_split else "the whole flight"
    ahead = "the next target" if preview == 1 else f"the next {preview} targets"
    given = entry.given.replace("{flight}", flight).replace("{preview}", ahead)
    return f"{given} (the fair mark)" if is_split and entry is AGENTS["lookahead"] else given


def _code_digest(name: str) -> str | None:
    """Changes with the module that is named, the one that defines the object, or a fingerprint."""
    if not is_own(name):
        return None
    own = import_object(name)
    modules = name.partition(":")[0], getattr(own, "__module__", "")
    files = [getattr(sys.modules.get(module), "__file__", None) for module in modules]
    sources = [Path(file).read_bytes() for file in files if file]
    return digest(*sources, getattr(own, "fingerprint", None))
