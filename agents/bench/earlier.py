"""The suite's runs that earlier commands left in a folder, so that one table shows them all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agents.bench.envs import EnvDescription
from agents.bench.run import Run
from agents.bench.suite_runs import envs_of, extra_sight
from agents.bench.tasks import BenchTask, EnvTask
from agents.representations import Sight
from dragonfly_env.suite import Suite


class EarlierRun(Run):
    """A finished run, rebuilt from its file. It is only ever shown, and never done again."""


def describe_row(run: Run) -> dict[str, Any]:
    """What a run's file must hold, besides its settings, for `earlier_runs` to rebuild the run."""
    names = "suite", "trained_on", "variant", "given"
    return {"row": {**{name: getattr(run, name) for name in names}, "sight": run.sight.value}}


def earlier_runs(
    files: Iterable[Mapping[str, Any]], suites: Mapping[str, Suite], runs: Sequence[Run]
) -> list[Run]:
    """The stored runs on these suites, by title, but for those that later ones or `runs` replace.

    A row keeps only its latest version, so an edit to an agent replaces it on every split.
    """
    known = {named.key: named for run in runs for named in run.test}
    envs = {title: envs_of(suite) for title, suite in suites.items()}
    on_suites = ((file, file.get("row", {}).get("suite")) for file in files)
    stored = [_rebuild(f, suites[t], *envs[t], known) for f, t in on_suites if t in suites]
    latest = {(run.suite, run.row): run for run in [*stored, *runs]}
    versions = {row: run.version for row, run in latest.items()}
    return [run for run in stored if run.version == versions[run.suite, run.row]]


def stored_task(name: str, key: int = 0) -> EnvTask:
    """A suite's task, which files know only by a name such as `shake/3` or `real/CLIP@FRAME`."""
    split, _, rest = name.partition("/")
    return EnvTask(name, key, split, rest.partition("@")[0])


def _rebuild(
    stored: Mapping[str, Any],
    suite: Suite,
    bare: EnvDescription,
    shown: EnvDescription,
    known: Mapping[int, BenchTask],
) -> Run:
    """Nothing is imported or opened, so a task that isn't `known` has only a name and a key."""
    settings, row = stored["settings"], {**stored["row"], "protocol": suite}
    tested = zip(stored["tasks"], settings["test"], strict=True)
    test = tuple(known.get(key) or stored_task(name, key) for name, key in tested)
    is_planner = settings["train"] == settings["test"]
    train = test if is_planner else tuple(EnvTask("", key) for key in settings["train"])
    row["sight"] = Sight(row["sight"])
    if extra_sight(settings) not in row["variant"]:  # An earlier release didn't say so.
        row["variant"] = ", ".join(filter(None, [row["variant"], extra_sight(settings)]))
    names = settings["agent"], stored["representation"], settings["seed"]
    env = shown if stored["representation"] == shown.shows else bare
    return EarlierRun(*names, train, test, settings=settings, env=env, **row)
