"""The suite's runs that earlier commands left in a folder, so that one table shows them all."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agents.bench._envs import EnvDescription
from agents.bench._run import Run, key_of
from agents.bench._sight import Sight
from agents.bench.tasks import BenchTask, EnvTask


class EarlierRun(Run):
    """A finished run, rebuilt from its file. It is only ever shown, and never done again."""


def describe_row(run: Run) -> dict[str, Any]:
    """What a run's file must hold, besides its settings, for `earlier_runs` to rebuild the run."""
    names = "suite", "trained_on", "variant", "given"
    return {"row": {**{name: getattr(run, name) for name in names}, "sight": run.sight.value}}


def earlier_runs(files: Iterable[Mapping[str, Any]], runs: Sequence[Run]) -> list[Run]:
    """The stored runs on the same suite as `runs`, but for those that `runs` repeat or replace.

    A run is replaced by one in the same row of the table that is scored on any of the same tasks
    with other settings, as after an edit to the agent. Another seed replaces nothing.
    """
    suites, keys = {run.suite for run in runs if run.suite}, {run.key for run in runs}
    known = {named.key: named for run in runs for named in run.test}
    current: dict[Any, set[str]] = defaultdict(set)
    for run in runs:
        unseeded = _unseeded(run)
        for named in run.test:
            current[run.row, named.key].add(unseeded)

    kept = []
    for stored in files:
        if stored.get("row", {}).get("suite") in suites:
            run = _rebuild(stored, known)
            rivals = {key for named in run.test for key in current.get((run.row, named.key), ())}
            if run.key not in keys and rivals <= {_unseeded(run)}:
                kept.append(run)
    return kept


def _unseeded(run: Run) -> str:
    return key_of({**run.settings, "seed": None})


def _rebuild(stored: Mapping[str, Any], known: Mapping[int, BenchTask]) -> Run:
    """Nothing is imported or opened, so a task that isn't `known` has only a name and a key."""
    settings, row = stored["settings"], stored["row"]
    tested = zip(stored["tasks"], settings["test"], strict=True)
    test = tuple(known.get(key) or EnvTask(name, key) for name, key in tested)
    is_planner = settings["train"] == settings["test"]
    train = test if is_planner else tuple(EnvTask("", key) for key in settings["train"])
    names = settings["agent"], stored["representation"], settings["seed"]
    env = EnvDescription(options={"preview": settings["preview"]})
    described = {**row, "sight": Sight(row["sight"])}
    return EarlierRun(*names, train, test, settings=settings, env=env, **described)
