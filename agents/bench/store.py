"""The results folder. Each finished run is a file of its own, which is never changed."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from itertools import count
from pathlib import Path
from typing import Any

from agents.bench.records import Record
from agents.bench.runs import Run
from dragonfly_env import InputError

FORMAT = "dragonfly benchmark"
FORMAT_VERSION = 1

OUTPUTS = (
    "results.csv",
    "curves.csv",
    "summary.csv",
    "failures.txt",
    "regret-by-steps.pdf",
    "regret-by-seconds.pdf",
    "report.html",
)
"""What is made from the runs of one command. `sweep.json` says from which."""


class Store:
    """A results folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            (folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} can't hold the results ({error.strerror})") from error

    def load(self, run: Run) -> Record | None:
        """The run's record, if it has been finished."""
        file = self._file(run)
        if not file.exists():
            return None
        stored = _read(file, ["settings", *(field.name for field in fields(Record))])
        if stored.pop("settings") != json.loads(json.dumps(run.settings)):
            raise InputError(f"{file} holds another run's result. Remove it, and it is run again.")
        return Record(**stored)

    def save(self, run: Run, record: Record) -> None:
        """Keep a finished run."""
        names = {"representation": run.representation, "tasks": [task.name for task in run.test]}
        _write(self._file(run), {**names, "settings": run.settings, **asdict(record)})

    def make_way(self, runs: Sequence[Run]) -> Path | None:
        """Make way for the outputs of `runs`.

        Outputs that show any other run move to a new folder under `earlier`, which is returned.
        """
        index, keys = self.folder / "sweep.json", [run.key for run in runs]
        is_continued = index.exists() and set(_read(index, ["runs"])["runs"]) <= set(keys)
        present = [self.folder / name for name in OUTPUTS if (self.folder / name).exists()]
        shelf = None
        if present and not is_continued:
            shelves = (self.folder / "earlier" / str(number) for number in count(1))
            shelf = next(shelf for shelf in shelves if not shelf.exists())
            shelf.mkdir(parents=True)
            for file in [*present, index] if index.exists() else present:
                file.rename(shelf / file.name)
        _write(index, {"runs": keys})
        return shelf

    def _file(self, run: Run) -> Path:
        return self.folder / "runs" / f"{run.key}.json"


def write_whole(file: Path, content: bytes) -> None:
    """Write all of the file or none of it, even if the power fails."""
    partial = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _write(file: Path, content: dict[str, Any]) -> None:
    write_whole(file, json.dumps({"format": FORMAT, "version": FORMAT_VERSION, **content}).encode())


def _read(file: Path, names: Sequence[str]) -> dict[str, Any]:
    try:
        stored = json.loads(file.read_bytes())
        found = stored["format"], stored["version"]
        if found == (FORMAT, FORMAT_VERSION):
            return {name: stored[name] for name in names}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or isn't a benchmark's. Remove it, and it is made again."
        ) from error
    raise InputError(
        f"{file} is {found[0]!r} version {found[1]}, and this program reads {FORMAT!r} version "
        f"{FORMAT_VERSION}. Give another folder, or use the release that wrote it."
    )
