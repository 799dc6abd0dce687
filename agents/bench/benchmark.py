"""Does the runs that a results folder doesn't hold yet, and writes the tables and the report."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path

from agents.bench.films import check_names
from agents.bench.making import prepare_scenes
from agents.bench.processes import Outcomes, run_here, run_in_processes
from agents.bench.records import Outcome, Record
from agents.bench.report import write_report, write_tables
from agents.bench.results import Results
from agents.bench.run import Run
from agents.bench.store import Store
from agents.outputs import lock_folder
from dragonfly_env import InputError
from dragonfly_env.utils.errors import whole_number
from dragonfly_env.utils.files import user_path


class Benchmark:
    """Does a list of runs, and keeps their results in the folder `out`, if one is given.

    `run` and `write` each lock the folder, and refuse one that another process has locked. In a
    `with` block, the lock is held from start to end.

    Args:
        keep_earlier: on a suite, also show the rows that the folder's table has from earlier
            sweeps. A row that `runs` have too is replaced.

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
    ) -> None:
        self._store = store = None if out is None else Store(user_path("out", out))
        self._held = ExitStack()
        earlier = store.earlier(runs) if store and keep_earlier else []
        loaded = ((run.key, store and store.load(run)) for run in [*earlier, *runs])
        records = {key: record for key, record in loaded if record}
        self.results = Results([*(run for run in earlier if run.key in records), *runs], records)
        self.notes = [
            f"{file} is damaged, so its run is done again."
            for file in sorted(store.damaged if store else ())
        ]

    def __enter__(self) -> "Benchmark":
        self._held.enter_context(self._lock())
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    @property
    def pending(self) -> list[Run]:
        """The runs that have no result yet, including those that failed."""
        done = self.results.records
        return list({run.key: run for run in self.results.runs if run.key not in done}.values())

    def prepare(self, *, jobs: int = 1) -> None:
        """Put the pending runs' scenes in the disk cache. `run` does this by itself."""
        prepare_scenes(self.pending, whole_number("jobs", jobs, 1))

    def run(
        self,
        *,
        jobs: int = 1,
        scheduler: str | None = None,
        on_outcome: Callable[[Run, Outcome], None] | None = None,
    ) -> Results:
        """Do the pending runs, keeping each as it ends. One that fails doesn't stop the others.

        Args:
            jobs: the number of processes. With 1, everything runs in this process.
            scheduler: the address of a Dask scheduler, to use its workers instead.
            on_outcome: a function that is called as each run ends.
        """
        self.results.failures.clear()
        with self._lock(), closing(_outcomes(self.pending, jobs, scheduler)) as outcomes:
            if scheduler is None and jobs > 1:
                self.prepare(jobs=jobs)
            for run, outcome in outcomes:
                if isinstance(outcome, Record):
                    if self._store:
                        self._store.save(run, outcome)
                    self.results.records[run.key] = outcome
                else:
                    self.results.failures[run.key] = outcome
                if on_outcome:
                    on_outcome(run, outcome)
        return self.results

    def write(self, *, report: bool = True, animate: Sequence[str] = ()) -> Path | None:
        """Write the tables, and the report if there is a result to show.

        They replace the earlier ones together, or not at all.

        Args:
            animate: the names of the tasks that the report animates. By default it chooses a few.

        Returns:
            The folder to which the tables and report of other runs were moved, or None.
        """
        if self._store is None:
            raise InputError("this benchmark has no folder to write to: give out=")
        check_names(self.results.runs, animate)
        with self._store.replacing_outputs(self.results.runs) as staged:
            write_tables(self.results, staged)
            if report and self.results.records:
                write_report(self.results, staged, animate)
        return self._store.shelf

    def _lock(self) -> AbstractContextManager[None]:
        return nullcontext() if self._store is None else lock_folder(self._store.folder)


def _outcomes(runs: Sequence[Run], jobs: int, scheduler: str | None) -> Outcomes:
    if whole_number("jobs", jobs, 1) > 1 and scheduler is not None:
        raise InputError("give either jobs or a scheduler, whose workers decide how many run")
    if scheduler is not None and runs:
        from agents.bench.cluster import run_on_cluster

        return run_on_cluster(runs, scheduler)
    return run_here(runs) if jobs == 1 else run_in_processes(runs, jobs)
