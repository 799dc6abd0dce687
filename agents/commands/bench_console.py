"""A benchmark in the terminal: its progress, and its table."""

import sys
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from agents.bench._standings import standings
from agents.bench._suite_table import SCORE_MEANING, difference_table, ratio_text, score_table
from agents.bench.benchmark import Benchmark
from agents.bench.records import Outcome, Record
from agents.bench.results import Results
from agents.bench.runs import Run, label
from agents.bench.statistics import interquartile_mean
from agents.bench.table import HEADINGS, caption, tabulate
from agents.commands.terminal import printable, show


def run_with_progress(
    benchmark: Benchmark,
    *,
    jobs: int,
    scheduler: str | None,
    then: Callable[[Run, Outcome], None] | None = None,
) -> None:
    """Run it, with a line on stderr for each run that ends, above a bar if that is a terminal."""
    console, total = _console(stderr=True), len(benchmark.results.runs)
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
            console.print(printable(line), style="dim", soft_wrap=True)
            if then:
                then(run, outcome)

        benchmark.run(jobs=jobs, scheduler=scheduler, on_outcome=tell)


def _news(run: Run, outcome: Outcome) -> str:
    if not isinstance(outcome, Record):
        return f"failed: {outcome.message}"
    scores = outcome.scores
    if run.suite:
        figure = ratio_text(interquartile_mean([score["ratio_to_optimum"] for score in scores]))
        return f"{figure} times the optimal cost, in {scores[0]['seconds']:.1f} s"
    regret = sum(score["regret"] for score in scores) / len(scores)
    return f"regret {regret:,.0f} in {scores[0]['seconds']:.1f} s"


def print_results(results: Results) -> None:
    """The table, what each agent was given, the footnotes and the failures."""
    (_print_scores if results.suite else _print_regrets)(results)
    for run, failure in results.failed:
        show("Failed", f"{run}: {failure.message}")


def _print_scores(results: Results) -> None:
    rows = standings(results)
    if not rows:
        return
    _print_table(score_table(rows))
    if differences := difference_table(rows):
        _print_table(differences)
    show("Table", f"{results.suite}. {SCORE_MEANING}")
    agents_given: dict[str, dict[str, None]] = {}
    for row in rows:
        group = row.group
        agents_given.setdefault(group.given, {})[label(group.agent, group.representation)] = None
    _print_given(agents_given)
    for row in rows:
        for note in row.group.notes:
            show("Note", f"{row.group.label}: {note}")


def _print_table(lines: Sequence[Sequence[str]]) -> None:
    """The first three columns are names. An interval goes below its figure, to save width."""
    columns = [column for column in range(len(lines[0])) if any(li[column] for li in lines[1:])]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        heading = printable(lines[0][column])
        table.add_column(heading, justify="left" if column < 3 else "right", overflow="fold")
    for line in lines[1:]:
        cells = (line[c] if c < 3 else line[c].replace(" (", "\n").rstrip(")") for c in columns)
        table.add_row(*map(printable, cells))
    _console().print(table)


def _print_given(agents_given: dict[str, dict[str, None]]) -> None:
    for number, (given, agents) in enumerate(agents_given.items()):
        show("" if number else "Given", f"{', '.join(agents)}: {given}")


def _print_regrets(results: Results) -> None:
    rows, footnotes = tabulate(results.groups())
    measures = ["cost", "ratio_to_greedy", "regret", "steps", "seconds"]
    if all(row.values["steps"] == "0" for row in rows):
        measures.remove("steps")
    table = Table(
        *(Column(heading, overflow="fold") for heading in ("agent", "representation")),
        *(Column(HEADINGS[measure], justify="right", overflow="fold") for measure in measures),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    agents_given: dict[str, dict[str, None]] = {}
    for row in rows:
        figures = dict(row.values)
        if interval := row.intervals["regret"]:
            figures["regret"] += f" ({interval})"
        names = row.agent, f"{row.representation} {row.marks}".strip()
        table.add_row(*map(printable, names), *(figures[measure] for measure in measures))
        varies = any(other.agent == row.agent and other.given != row.given for other in rows)
        name = label(row.agent, row.representation) if varies and row.representation else row.agent
        agents_given.setdefault(row.given, {})[name] = None
    if rows:
        _console().print(table)
        show("Table", caption(results))
    _print_given(agents_given)
    for footnote in footnotes:
        show(*footnote.split(" ", 1))


def _console(*, stderr: bool = False) -> Console:
    """Nothing is markup, and a file or a pipe gets rows that aren't folded."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)
