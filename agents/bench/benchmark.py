"""Does the runs that a results folder doesn't hold yet, and writes the tables and the report."""

import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from agents.bench.executors import outcomes
from agents.bench.report import check_names, write_report, write_tables
from agents.bench.results import Results
from agents.bench.run import News, Outcome, Record, Run
from agents.bench.store import Store
from agents.bench.trial import prepare_scenes
from dragonfly_env import InputError
from dragonfly_env.utils.errors import whole_number
from dragonfly_env.utils.files import user_path


class Benchmark:
    """Does a list of runs, and keeps their results in the folder `out`, if one is given.

    `run` and `write` each lock the folder, and refuse one that another process has locked.

    Args:
        keep_earlier: on a suite, also show the rows that the folder's table has from earlier
            sweeps. A row that `runs` have too is replaced.
        resume: reuse the folder's runs of your own agents, encoders and envs too. Nothing can tell
            whether that code, or a file that it reads, has changed, so by default it runs again.

    Attributes:
        results: the results so far, including those that the folder already held.
        notes: what the user should know about the folder, such as its damaged files.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        *,
        out: str | os.PathLike[str] | None = None,
        keep_earlier: bool = False,
        resume: bool = False,
    ) -> None:
        self._store = store = None if out is None else Store(user_path("out", out))
        self.notes: list[str] = []
        if store and (own := {name for run in runs for name in run.own_code.values()}):
            stored = store.code_versions()
            versions = dict.fromkeys(own, uuid.uuid4().hex) | (stored if resume else {})
            planned, runs = runs, [_with_versions(run, versions) for run in runs]
            if not resume and runs != planned and (again := ", ".join(sorted(own & {*stored}))):
                self.notes.append(f"Without --resume, {again} is run anew: it may have changed.")
        earlier = store.earlier(runs) if store and keep_earlier else []
        loaded = ((run.key, store and store.load(run)) for run in [*earlier, *runs])
        records = {key: record for key, record in loaded if record}
        self.results = Results([*(run for run in earlier if run.key in records), *runs], records)
        self.notes += [
            f"{file} is damaged, so its run is done again."
            for file in sorted(store.damaged if store else ())
        ]

    @property
    def pending(self) -> list[Run]:
        """The runs that have no result yet, including those that failed."""
        done = self.results.records
        return list({run.key: run for run in self.results.runs if run.key not in done}.values())

    def run(
        self,
        *,
        jobs: int = 1,
        scheduler: str | None = None,
        on_outcome: Callable[[Run, Outcome], None] | None = None,
        on_progress: Callable[[News], None] = lambda news: None,
    ) -> Results:
        """Do the pending runs, keeping each as it ends. One that fails doesn't stop the others.

        Args:
            jobs: the number of processes. With 1, everything runs in this process.
            scheduler: the address of a Dask scheduler, to use its workers instead.
            on_outcome: a function that is called as each run ends.
            on_progress: one that is called at each twentieth of a learner's steps.
        """
        if whole_number("jobs", jobs, 1) > 1 and scheduler is not None:
            raise InputError("give either jobs or a scheduler, whose workers decide how many run")
        self.results.failures.clear()
        ended = outcomes(self.pending, jobs, scheduler, on_progress, saves=bool(self._store))
        with self._store.locked() if self._store else nullcontext(), closing(ended):
            if self._store:
                self._store.begin(self.pending)
            if jobs > 1:  # Then no two processes draw the same scenes.
                prepare_scenes(self.pending, jobs)
            for run, outcome in ended:
                if isinstance(outcome, Record):
                    if self._store:
                        self._store.save(run, outcome)
                    self.results.records[run.key] = outcome
                else:
                    self.results.failures[run.key] = outcome
                if on_outcome:
                    on_outcome(run, outcome)
        return self.results

    def write(self, *, report: bool = True, animate: Sequence[str] = ()) -> None:
        """Write the tables, and the report if there is a result to show.

        They replace the earlier ones together, or not at all.

        Args:
            animate: the names of the tasks that the report animates. By default it chooses a few.
        """
        if self._store is None:
            raise InputError("this benchmark has no folder to write to: give out=")
        check_names(self.results.runs, animate)
        with self._store.replacing_outputs(self.results.runs) as staged:
            write_tables(self.results, staged)
            if report and self.results.records:
                write_report(self.results, staged, animate)


def _with_versions(run: Run, versions: dict[str, str]) -> Run:
    """The run, with these versions of the user's code in its key, unless it names its own."""
    named = {key: run.settings[key] or versions[name] for key, name in run.own_code.items()}
    return replace(run, settings={**run.settings, **named}) if named else run
