"""The reference results of visual-v1: python -m benchmarks.reference --data DIR

It trains the agents of rows.py seed by seed, and keeps each run as it ends, so the same command
resumes. The table of whatever has finished is in table.md, in the output folder.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agents.bench import Benchmark, Results, Run, suite_sweep
from agents.bench._standings import standings
from agents.bench._suite_table import difference_table, markdown, score_table
from agents.bench.records import Outcome
from agents.commands.bench_console import run_with_progress
from benchmarks.reference.rows import ROWS, Row
from dragonfly_env import InputError, load_suite
from dragonfly_env._files import write_bytes
from dragonfly_env.suite import Suite


def plan(suite: Suite, rows: Sequence[Row], seeds: int, *, curves: bool = False) -> list[Run]:
    """The runs, seed by seed. A row that lacks its data or its library is skipped with a note."""
    runs = suite_sweep(suite)
    for row in rows:
        try:
            planned = suite_sweep(
                suite,
                agents=[row.agent],
                representations=[row.representation],
                train_on=row.train_on.split("+"),
                seeds=seeds,
                steps=row.steps,
                options=row.options,
                curves=curves,
            )
        except InputError as error:
            print(f"Skipped {_name(row)}: {error}", file=sys.stderr)
            continue
        runs += [
            replace(run, settings={**run.settings, "agent_code": f"revision {row.revision}"})
            for run in planned
            if run.agent == row.agent
        ]
    return sorted(runs, key=lambda run: run.seed)


def tables(results: Results) -> str:
    """The scores and the paired differences of the finished runs, in Markdown."""
    rows = standings(results)
    return "\n".join(map(markdown, filter(None, [score_table(rows), difference_table(rows)])))


def reproduce(runs: Sequence[Run], out: Path, *, workers: int, only: Sequence[str] = ()) -> Results:
    """Do the runs that `out` lacks, or those of them whose description has all words of `only`."""
    with Benchmark(runs, out=out) as whole:
        wanted = [run for run in whole.pending if all(word in str(run) for word in only)]
        part = Benchmark(wanted, out=out)

        def keep(run: Run, outcome: Outcome) -> None:
            whole.results.records.update(part.results.records)
            whole.results.failures.update(part.results.failures)
            if run.trained_on:
                write_bytes(out / "table.md", tables(whole.results).encode())

        is_stopped = False
        try:
            run_with_progress(part, jobs=workers, scheduler=None, then=keep)
        except KeyboardInterrupt:
            is_stopped = True
            print("Stopped. The same command resumes.", file=sys.stderr)
        write_bytes(out / "table.md", tables(whole.results).encode())
        whole.write(report=not is_stopped)
    return whole.results


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status, which is 0 once every run has finished."""
    parser = argparse.ArgumentParser("python -m benchmarks.reference", description=__doc__)
    add = parser.add_argument
    add("--data", metavar="DIR", help="the folder of the real clips, which adds the real splits")
    add("--out", metavar="DIR", type=Path, default=Path("results/reference"))
    add("--workers", metavar="N", type=int, default=2, help="the number of processes")
    add("--seeds", metavar="N", type=int, default=3)
    add("--only", metavar="WORD", nargs="+", default=(), help="do only runs named by all of these")
    add("--curves", action="store_true", help="record learning curves, which makes new runs")
    add("--table", action="store_true", help="print the table of the finished runs, and run none")
    given = parser.parse_args(arguments)
    out = given.out.expanduser()
    try:
        runs = plan(load_suite("visual-v1", given.data), ROWS, given.seeds, curves=given.curves)
        if given.table:
            results = Benchmark(runs, out=out).results
        else:
            results = reproduce(runs, out, workers=given.workers, only=given.only)
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    print(tables(results))
    print(f"{len(results.finished)} of {len(runs)} runs are done, in {out}.", file=sys.stderr)
    return int(len(results.finished) < len(runs))


def _name(row: Row) -> str:
    return f"{row.agent} on {row.representation}, trained on {row.train_on}"


if __name__ == "__main__":
    sys.exit(main())
