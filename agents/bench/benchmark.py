"""Doing the runs that a folder doesn't hold yet, and writing what follows from them."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from agents.bench.processes import Outcomes, run_here, run_in_processes
from agents.bench.records import Outcome, Record
from agents.bench.report import write_report, write_tables
from agents.bench.results import Results
from agents.bench.runs import Run
from agents.bench.store import Store
from dragonfly_env import InputError
from dragonfly_env.errors import whole_number


class Benchmark:
    """Some runs, and the folder that keeps their results, if they are to be kept.

    Attributes:
        results: what has been done, by this object or before it.
    """

    def __init__(self, runs: Sequence[Run], *, out: str | os.PathLike[str] | None = None) -> None:
        self.results = Results(runs)
        self._store = None if out is None else Store(Path(out))
        for run in runs:
            if self._store and (record := self._store.load(run)):
                self.results.records[run.key] = record

    @property
    def pending(self) -> list[Run]:
        """The runs that have no result. Those that failed are among them."""
        done = self.results.records
        return list({run.key: run for run in self.results.runs if run.key not in done}.values())

    def run(
        self,
        *,
        jobs: int = 1,
        scheduler: str | None = None,
        on_outcome: Callable[[Run, Outcome], None] | None = None,
    ) -> Results:
        """Do the pending runs, keeping each as it ends. One that fails doesn't stop the others.

        Args:
            jobs: the processes to use. With 1, all happens in this one.
            scheduler: the address of a Dask scheduler, to use its workers instead.
            on_outcome: is told of each run as it ends.
        """
        self.results.failures.clear()
        with closing(_outcomes(self.pending, jobs, scheduler)) as outcomes:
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

    def write(self, *, report: bool = True) -> Path | None:
        """Write the tables, and the report if there is a result to show.

        Returns:
            Where the tables and report of other runs were moved, if the folder had any.
        """
        if self._store is None:
            raise InputError("this benchmark has no folder to write to: give out=")
        shelf = self._store.make_way(self.results.runs)
        write_tables(self.results, self._store.folder)
        if report and self.results.records:
            write_report(self.results, self._store.folder)
        return shelf


def _outcomes(runs: Sequence[Run], jobs: int, scheduler: str | None) -> Outcomes:
    if whole_number("jobs", jobs, 1) > 1 and scheduler is not None:
        raise InputError("give either jobs or a scheduler, whose workers decide how many run")
    if scheduler is not None and runs:
        from agents.bench.cluster import run_on_cluster

        return run_on_cluster(runs, scheduler)
    return run_here(runs) if jobs == 1 else run_in_processes(runs, jobs)
