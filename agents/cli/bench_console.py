"""A benchmark in the terminal: its progress, and its table."""

import sys
from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from agents.bench import Benchmark, Results, tables
from agents.bench.results import episode_table
from agents.bench.run import Outcome, Record, Run
from agents.bench.standings import counted, standings
from agents.cli.terminal import printable, show


def run_with_progress(
    benchmark: Benchmark,
    *,
    jobs: int,
    scheduler: str | None,
    then: Callable[[Run, Outcome], None] | None = None,
) -> None:
    """Run it, with a line on stderr for each run that ends, above a bar if that is a terminal."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    total = len(benchmark.results.runs)
    done = total - len(benchmark.pending)
    for note in benchmark.notes:
        show("Note", note)
    if done:
        console.print(f"{done} of {total} runs were finished before, and aren't repeated.")
    if scheduler and done < total:
        console.print(printable(f"Waiting for the workers of {scheduler}."))
    elif scheduler is None:
        benchmark.prepare(jobs=jobs)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total, completed=done)

        def tell(run: Run, outcome: Outcome) -> None:
            bar.advance(task)
            news = _news(run, outcome)
            line = f"{bar.tasks[0].completed:{len(str(total))}.0f}/{total}  {run}: {news}"
            console.print(printable(line), style="dim")
            if then:
                then(run, outcome)

        benchmark.run(jobs=jobs, scheduler=scheduler, on_outcome=tell)


def _news(run: Run, outcome: Outcome) -> str:
    if not isinstance(outcome, Record):
        return f"failed: {outcome.message}"
    own, took = episode_table(outcome.scores, run.protocol), outcome.scores[0]["seconds"]
    if run.protocol is None:
        return f"regret {own['regret'].mean():,.0f} in {took:.1f} s"
    score = run.protocol.score.statistic(own["score"].to_numpy(), axis=-1)
    return f"score {tables.number(score)} on {len(own)} tasks, in {took:.1f} s"


def print_results(results: Results) -> None:
    """The tables, what each agent was given, the notes and the failures."""
    suite, shown = results.protocol, []
    if suite is not None and len(rows := counted(results, suite)):
        ranked = standings(rows, suite, results.training)
        own = ranked[ranked["label"].isin(rows.dropna(subset="run")["label"])]
        shown = [tables.scores(ranked, suite), tables.details(own), tables.pairs(own)]
    elif len(rows := results.table):
        measures = "cost", "ratio_to_greedy", "regret", "steps", "seconds"
        shown = [tables.measures(results.groups(), measures)]
    # A file or a pipe gets rows that aren't folded.
    width = Console().width if sys.stdout.isatty() else 200
    for table in shown:
        print(printable(tables.render(table.rename(index=printable), width)), end="")
    if shown:
        show("Table", tables.caption(results, on_suite=len(shown) > 1))
    # An agent is named with its representation only where what it is given depends on that.
    varies = rows.groupby("agent")["given"].transform("nunique") > 1
    names = rows["label"].where(varies, rows["agent"]).groupby(rows["given"], sort=False)
    for place, (given, agents) in enumerate(names):
        show("" if place else "Given", f"{', '.join(agents.unique())}: {given}")
    for name, notes in results.notes().items():
        for note in notes:
            show("Note", f"{name}: {note}")
    for run, failure in results.failed:
        show("Failed", f"{run}: {failure.message}")
