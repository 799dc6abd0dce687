"""The results folder. Each finished run is a file of its own, which is never changed."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from agents.bench.checking import is_consistent
from agents.bench.earlier import describe_row, earlier_runs
from agents.bench.records import Record
from agents.bench.run import Run, key_of
from agents.outputs import replace_together
from dragonfly_env import InputError
from dragonfly_env.suite import Suite
from dragonfly_env.utils.files import write_bytes, writing
from dragonfly_env.utils.hashing import digest

FORMAT = "dragonfly benchmark"
FORMAT_VERSION = 2
"""Version 2 adds a checksum, the regret by stage, and scores on training tasks."""

OUTPUTS = (
    "results.csv",
    "curves.csv",
    "summary.csv",
    "scores.csv",
    "failures.txt",
    "regret-by-steps.pdf",
    "regret-by-seconds.pdf",
    "report.html",
)
"""What is made from the runs of one command. `sweep.json` says from which."""

_INDEX = "sweep.json"
_RECORD_FIELDS = [field.name for field in fields(Record)]


class Store:
    """A results folder.

    Attributes:
        damaged: the files that `load` found damaged. Their runs count as not done.
        shelf: where the last outputs of other runs were moved to, if any were.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: set[Path] = set()
        self.shelf: Path | None = None
        try:
            (folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} can't hold the results ({error.strerror})") from error

    def load(self, run: Run) -> Record | None:
        """The run's record, if it has been finished and its file is intact."""
        for settings in filter(None, (run.settings, run.legacy_settings)):
            file = self._file(key_of(settings))
            if not file.exists():
                continue
            stored = _read(file)
            # Two encoders could share a key in version 1, so there the name must agree too.
            name = stored.get("representation", run.representation)
            if settings is run.legacy_settings and name != run.representation:
                continue
            if record := _record_in(stored, run, settings):
                return record
            self.damaged.add(file)
        return None

    def save(self, run: Run, record: Record) -> None:
        """Keep a finished run. A damaged file in its place is kept under another name."""
        file = self._file(run.key)
        if file in self.damaged and file.exists():
            with writing(file):
                file.replace(file.with_suffix(".damaged"))
        names = {"representation": run.representation, "tasks": [task.name for task in run.test]}
        row = describe_row(run) if run.suite else {}
        _write(file, {**names, **row, "settings": run.settings, **vars(record)})

    def earlier(self, runs: Sequence[Run]) -> list[Run]:
        """The runs on the same suite that the outputs have shown, and that `runs` don't replace."""
        suites = {run.suite: run.protocol for run in runs if run.protocol}
        files = map(self._file, self._shown_besides(runs))
        return earlier_runs(map(_read, files), suites, runs) if suites else []

    def _finished_on(self, suite: Suite) -> list[Run]:
        """The latest version of each row that has a run on this suite, whether shown or not."""
        shown = [*map(self._file, self._shown_besides([]))]
        others = sorted({*self.folder.glob("runs/*.json")} - {*shown}, key=os.path.getmtime)
        return earlier_runs(map(_read, [*shown, *others]), {suite.name: suite}, [])

    @contextmanager
    def replacing_outputs(self, runs: Sequence[Run]) -> Iterator[Path]:
        """Give a scratch folder whose files then replace all the outputs together, or none does.

        Outputs that show any run besides `runs` are kept in a new folder under `earlier`.
        """
        with replace_together(self.folder, remove=OUTPUTS) as staged:
            yield staged
            self._write_index(staged, runs)
            self.shelf = self._copy_to_shelf(runs)

    def make_way(self, runs: Sequence[Run]) -> Path | None:
        """If the tables show any run besides `runs`, archive them in a new folder and return it."""
        shelf = self._copy_to_shelf(runs)
        for name in OUTPUTS if shelf else ():
            (self.folder / name).unlink(missing_ok=True)
        self._write_index(self.folder, runs)
        return shelf

    def _write_index(self, folder: Path, runs: Sequence[Run]) -> None:
        """Runs that were shown before stay listed, since a later command may show them again."""
        _write(
            folder / _INDEX,
            {"runs": [run.key for run in runs], "before": self._shown_besides(runs)},
        )

    def _shown_besides(self, runs: Sequence[Run]) -> list[str]:
        """The keys of the other finished runs that the outputs have shown, from the oldest."""
        file, keys = self.folder / _INDEX, {run.key for run in runs}
        index = _read(file) if file.exists() else {}
        shown = [*index.get("before", ()), *index.get("runs", ())]
        return [key for key in shown if key not in keys and self._file(key).is_file()]

    def _copy_to_shelf(self, runs: Sequence[Run]) -> Path | None:
        index = self.folder / _INDEX
        present = [self.folder / name for name in OUTPUTS if (self.folder / name).is_file()]
        keys = {run.key for run in runs}
        keys |= {key_of(run.legacy_settings) for run in runs if run.legacy_settings}
        shown = _read(index).get("runs") if index.exists() else None
        if not present or (isinstance(shown, list) and set(map(str, shown)) <= keys):
            return None
        shelves = (self.folder / "earlier" / str(number) for number in count(1))
        shelf = next(shelf for shelf in shelves if not shelf.exists())
        with replace_together(shelf) as staged:
            for file in [*present, index] if index.exists() else present:
                with writing(shelf / file.name):
                    shutil.copy2(file, staged)
        return shelf

    def _file(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.json"


def write_whole(file: Path, content: bytes) -> None:
    """Write all of the file or none of it, even if the power fails."""
    write_bytes(file, content)


def _write(file: Path, content: dict[str, Any]) -> None:
    content = {"format": FORMAT, "version": FORMAT_VERSION, **content}
    write_bytes(file, json.dumps({**content, "checksum": digest(json.dumps(content))}).encode())


def _read(file: Path) -> dict[str, Any]:
    """The file's content, or nothing if it is damaged. A later version's file is refused."""
    try:
        stored = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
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


def _record_in(stored: dict[str, Any], run: Run, settings: Mapping[str, Any]) -> Record | None:
    if stored.get("settings") != json.loads(json.dumps(settings)):
        return None
    try:
        record = Record(**{name: stored[name] for name in _RECORD_FIELDS if name in stored})
    except TypeError:
        return None
    return record if stored["version"] > 1 or is_consistent(record, run) else None
