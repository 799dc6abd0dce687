"""The results folder. Each finished run is a file of its own, which is never changed."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from agents.bench.run import MEASURES, Record, Run, key_of, own_code
from agents.bench.sweeps import envs_of
from agents.bench.tasks import EnvTask, stored_task
from agents.outputs import lock_folder, replace_together
from agents.representations import Sight
from dragonfly_env import InputError
from dragonfly_env.suite import Suite, ratio
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.files import write_bytes, writing

FORMAT = "dragonfly benchmark"
FORMAT_VERSION = 2
"""Version 2 adds a checksum, the regret by stage, and scores on training tasks."""

OUTPUTS = (
    *("results.csv", "curves.csv", "summary.csv", "scores.csv", "failures.txt"),
    *("regret-by-steps.pdf", "regret-by-seconds.pdf", "report.html"),
    *("score-by-steps.pdf", "score-by-seconds.pdf", "score-by-train-size.pdf"),
)
"""What is made from the runs of one command. `INDEX` says from which."""

INDEX, CODE_VERSIONS = "sweep.json", "own-code.json"
_RECORDED = "scores", "curves", "notes", "versions", "training_scores"


class Store:
    """A results folder.

    Attributes:
        damaged: the files that `load` found damaged. Their runs count as not done.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: set[Path] = set()
        try:
            (folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} can't hold the results ({error.strerror})") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. One that is in use, or has another's file in our way, is refused."""
        with lock_folder(self.folder):
            present = [self.folder / name for name in OUTPUTS if (self.folder / name).exists()]
            if present and not (self.folder / INDEX).exists():
                raise InputError(f"{present[0]} was not written by bench. Give another --out.")
            yield

    def load(self, run: Run) -> Record | None:
        """The run's record, if it has been finished and its file is intact."""
        settings, file = run.settings, self._file(run.key)
        if run.legacy_features is not None and not file.exists():
            settings = {**settings, "features": run.legacy_features}
            del settings["encoder"]
            file = self._file(key_of(settings))
            # Two encoders could share a key in version 1, so there the name must agree too.
            if _read(file).get("representation", run.representation) != run.representation:
                return None
        stored = _read(file)
        is_this_run = stored.get("settings") == json.loads(json.dumps(settings))
        if is_this_run and (stored["version"] > 1 or _is_consistent(stored, run)):
            return Record(**{name: stored[name] for name in _RECORDED if name in stored})
        if file.exists():
            self.damaged.add(file)
        return None

    def save(self, run: Run, record: Record) -> None:
        """Keep a finished run. A damaged file in its place is kept under another name."""
        file = self._file(run.key)
        with writing(file):
            if file in self.damaged and file.exists():
                file.replace(file.with_suffix(".damaged"))
            while record.weights:  # They come first, so that no finished run lacks them.
                name, content = record.weights.popitem()
                path = self.folder / "weights" / run.key / name
                path.parent.mkdir(parents=True, exist_ok=True)
                write_bytes(path, content)
        row = {name: getattr(run, name) for name in ("suite", "trained_on", "variant", "given")}
        names = {"representation": run.representation, "tasks": [task.name for task in run.test]}
        shown = {"row": {**row, "sight": run.sight.value}} if run.suite else {}
        kept = {name: getattr(record, name) for name in _RECORDED}
        _write(file, {**names, **shown, "settings": run.settings, **kept})

    def code_versions(self) -> dict[str, str]:
        """The version that each of the user's own objects had in the last command that ran it."""
        found: dict[str, str] = {}
        for stored in map(_read, self._files()):
            with suppress(KeyError, TypeError):  # The file is damaged.
                own = own_code(stored["settings"], stored["representation"])
                found |= {name: stored["settings"][setting] for setting, name in own.items()}
        return found | _read(self.folder / CODE_VERSIONS).get("versions", {})

    def begin(self, runs: Sequence[Run]) -> None:
        """Note the versions of these runs' code, so that an earlier one is never resumed."""
        versions = {name: run.settings[key] for run in runs for key, name in run.own_code.items()}
        if versions:
            file = self.folder / CODE_VERSIONS
            _write(file, {"versions": _read(file).get("versions", {}) | versions})

    def earlier(self, runs: Sequence[Run]) -> list[Run]:
        """The runs on the same suite that the outputs have shown, and that `runs` don't replace."""
        suites = {run.suite: run.protocol for run in runs if run.protocol}
        return _rebuild(map(self._file, self._shown_besides(runs)), suites, runs) if suites else []

    def finished_on(self, suite: Suite) -> list[Run]:
        """The latest version of each row that has a run on this suite, whether shown or not."""
        files = dict.fromkeys([*map(self._file, self._shown_besides([])), *self._files()])
        return _rebuild(files, {suite.name: suite}, [])

    @contextmanager
    def replacing_outputs(self, runs: Sequence[Run]) -> Iterator[Path]:
        """Give a scratch folder whose files then replace all the outputs together, or none does."""
        with self.locked(), replace_together(self.folder, remove=OUTPUTS) as staged:
            yield staged
            # Runs that were shown before stay listed, since a later command may show them again.
            keys = {"runs": [run.key for run in runs], "before": self._shown_besides(runs)}
            _write(staged / INDEX, keys)

    def _shown_besides(self, runs: Sequence[Run]) -> list[str]:
        """The keys of the other finished runs that the outputs have shown, from the oldest."""
        index, keys = _read(self.folder / INDEX), {run.key for run in runs}
        shown = [*index.get("before", ()), *index.get("runs", ())]
        return [key for key in shown if key not in keys and self._file(key).is_file()]

    def _file(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.json"

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("runs/*.json"), key=os.path.getmtime)


def _write(file: Path, content: dict[str, Any]) -> None:
    content = {"format": FORMAT, "version": FORMAT_VERSION, **content}
    write_bytes(file, json.dumps({**content, "checksum": digest(json.dumps(content))}).encode())


def _read(file: Path) -> dict[str, Any]:
    """The file's content, or nothing if it is missing or damaged. A later version's is refused."""
    try:
        stored = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return {}
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        return {}
    version, checksum = stored.get("version"), stored.pop("checksum", None)
    if checksum == digest(json.dumps({**stored, "version": FORMAT_VERSION})):
        return stored if version == FORMAT_VERSION else {}
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{file} is {FORMAT!r} version {version}, and this program reads up to version "
            f"{FORMAT_VERSION}. Give another folder, or use the release that wrote it."
        )
    return stored if version == 1 and checksum is None else {}


def _rebuild(files: Iterable[Path], suites: Mapping[str, Suite], runs: Sequence[Run]) -> list[Run]:
    """The files' runs on these suites, by title, but for those that later ones or `runs` replace.

    Nothing is imported or opened, so a task that `runs` lack has only a name and a key.
    """
    known = {named.key: named for run in runs for named in run.test}
    envs, rebuilt = {title: envs_of(suite) for title, suite in suites.items()}, []
    for stored in map(_read, files):
        if (title := stored.get("row", {}).get("suite")) not in suites:
            continue
        settings, row, (bare, shown) = stored["settings"], stored["row"], envs[title]
        tested = zip(stored["tasks"], settings["test"], strict=True)
        test = tuple(known.get(key) or stored_task(name, key) for name, key in tested)
        train = tuple(EnvTask("", key) for key in settings["train"]) if row["trained_on"] else test
        beside = f"with the {settings['append']}"
        if settings["append"] and beside not in row["variant"]:  # An earlier release didn't say so.
            row["variant"] = ", ".join(filter(None, [row["variant"], beside]))
        row.update(sight=Sight(row["sight"]), is_planner=train is test, protocol=suites[title])
        names = settings["agent"], stored["representation"], settings["seed"]
        env = shown if stored["representation"] == shown.shows else bare
        rebuilt.append(Run(*names, train, test, settings=settings, env=env, is_stored=True, **row))
    # A row keeps only its latest version, so new code replaces the old on every split.
    latest = {(run.suite, run.row): run.version for run in [*rebuilt, *runs]}
    return [run for run in rebuilt if run.version == latest[run.suite, run.row]]


def _is_consistent(stored: Mapping[str, Any], run: Any) -> bool:
    """Whether a run's file of version 1 is intact. It has no checksum, but its figures repeat."""

    def checks() -> Iterator[Any]:
        yield isinstance(stored["notes"], list) and len({*map(len, stored["curves"])}) == 1
        yield all(
            isinstance(each, str) for each in [*stored["notes"], *stored["versions"].values()]
        )
        for named, score, curve in zip(run.test, stored["scores"], stored["curves"], strict=True):
            task, path, optimum = named.task, np.array(score["positions"]), score["optimal_cost"]
            yield path.shape == task.targets.shape
            yield np.square(path - task.targets).sum() == score["cost"]
            yield curve[-1] == {name: score[name] for name in MEASURES}
            for point in curve:
                cost, regret, *rest = (point[name] for name in MEASURES)
                unit = len(task.targets) * task.region_size**2
                derived = [regret / unit, ratio(cost, score["greedy_cost"]), ratio(cost, optimum)]
                yield regret == cost - optimum and rest[:3] == derived
                yield all(0 <= spent < math.inf for spent in rest[3:])

    with suppress(AttributeError, LookupError, TypeError, ValueError, OverflowError):
        return all(checks())
    return False
