"""Trains and publishes a suite's reference rows. To add one, in a checkout:

1. Add a line to benchmarks/reference/rows.py.
2. Run `python -m benchmarks.reference --data DIR --out FOLDER --jobs 2 --only YourAgent`. It trains
   three seeds, and the same command resumes. The table of what has finished is in FOLDER/table.md.
3. Run `python -m benchmarks.reference --publish FOLDER`, which rewrites the package's file of
   episodes and the docs' table. It takes several folders, from any machines, and also those of
   `bench --out`. It refuses a row that is over budget.

For another suite than visual-v2, give both commands its name, as in `--suite live-v1`.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agents.bench import Benchmark, Results, Run, suite_sweep
from agents.bench.results import counted, standings
from agents.bench.run import Outcome
from agents.bench.tables import details, pairs, scores
from agents.cli.bench import run_with_progress
from benchmarks.markdown import markdown
from benchmarks.reference.publishing import publish
from benchmarks.reference.rows import ROWS, Row
from dragonfly_env import InputError, load_suite
from dragonfly_env.suite import Suite
from dragonfly_env.utils.files import write_bytes


def plan(suite: Suite, rows: Sequence[Row], seeds: int, *, curves: bool = False) -> list[Run]:
    """The runs, seed by seed. A row that lacks its data or its library is skipped with a note."""
    runs = suite_sweep(suite, seeds=seeds)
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
            replace(
                run,
                settings={**run.settings, "agent_code": f"revision {row.revision}"},
                variant=", ".join(filter(None, [run.variant, "hand-made" * row.hand_made])),
            )
            for run in planned
            if run.agent == row.agent
        ]
    return sorted(runs, key=lambda run: run.seed)


def tables(results: Results) -> str:
    """The scores and the paired differences of the finished runs, in Markdown."""
    suite = results.protocol
    if suite is None or not len(episodes := counted(results, suite, reference=False)):
        return ""
    ranked = standings(episodes, suite, results.training)
    made = scores(ranked, suite), details(ranked), pairs(ranked)
    return "\n".join(markdown(table) for table in made if not table.empty)


def reproduce(runs: Sequence[Run], out: Path, *, workers: int, only: Sequence[str] = ()) -> Results:
    """Do the runs that `out` lacks, or those of them whose description has all words of `only`."""
    whole = Benchmark(runs, out=out, resume=True)
    wanted = [run for run in whole.pending if all(word in str(run) for word in only)]
    part = Benchmark(wanted, out=out, resume=True)

    def keep(run: Run, outcome: Outcome) -> None:
        whole.results.records.update(part.results.records)
        whole.results.failures.update(part.results.failures)
        if run.trained_on:
            write_bytes(out / "table.md", tables(whole.results).encode())

    try:
        run_with_progress(part, jobs=workers, scheduler=None, then=keep)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes.", file=sys.stderr)
    write_bytes(out / "table.md", tables(whole.results).encode())
    if part.results.records or part.results.failures:
        whole.write()
    return whole.results


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status, which is 0 once every run has finished."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks.reference",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--suite", choices=ROWS, default="visual-v2")
    add("--data", metavar="DIR", help="the folder of the real clips, which adds the real splits")
    add("--out", metavar="DIR", type=Path, default=Path("results/reference"))
    add("--workers", "--jobs", metavar="N", type=int, default=2, help="the number of processes")
    add("--seeds", metavar="N", type=int, default=3)
    add("--only", metavar="WORD", nargs="+", default=(), help="do only runs named by all of these")
    add("--curves", action="store_true", help="record learning curves, which makes new runs")
    add("--table", action="store_true", help="print the table of the finished runs, and run none")
    add("--publish", metavar="DIR", nargs="*", type=Path, help="ship these folders' runs")
    given = parser.parse_args(arguments)
    out = given.out.expanduser()
    try:
        suite = load_suite(given.suite, given.data)
        if given.publish is not None:
            print(publish(suite, [folder.expanduser() for folder in given.publish]))
            return 0
        runs = plan(suite, ROWS[suite.name], given.seeds, curves=given.curves)
        if given.table:
            results = Benchmark(runs, out=out, resume=True).results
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
