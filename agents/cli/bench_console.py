"""A benchmark in the terminal: its progress, and its table."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

from agents.bench import tables
from agents.bench.benchmark import Benchmark
from agents.bench.reference import with_reference
from agents.bench.results import Results
from agents.bench.run import Outcome, Record, Run, label
from agents.bench.table import _measures_table, caption, tabulate
from agents.cli.terminal import printable, show

_NAME_WIDTH = 24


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
    if run.protocol:
        score = run.protocol.score
        each = np.array([score.of_episode(own["cost"], own["optimal_cost"]) for own in scores])
        figure = tables.ratio_text(score.statistic(each, axis=-1))
        return f"score {figure} on {len(each)} tasks, in {scores[0]['seconds']:.1f} s"
    regret = sum(score["regret"] for score in scores) / len(scores)
    return f"regret {regret:,.0f} in {scores[0]['seconds']:.1f} s"


def print_results(results: Results) -> None:
    """The table, what each agent was given, the footnotes and the failures."""
    groups = results.groups()
    if results.protocol and (rows := with_reference(results)):
        own = [row for row in rows if row.group]
        _print(tables.score_table(rows), tables.detail_table(own), tables.difference_table(own))
        show("Table", tables.meaning(results.suite, results.protocol))
        _print_given([(*row.names[:2], row.given) for row in rows])
        for group in groups:
            for note in group.notes:
                show("Note", f"{group.label}: {note}")
    elif groups:
        _print(_measures_table(groups, ["cost", "ratio_to_greedy", "regret", "steps", "seconds"]))
        show("Table", caption(results))
        _print_given([(group.agent, group.representation, group.given) for group in groups])
        for footnote in tabulate(groups)[1]:
            show(*footnote.split(" ", 1))
    for run, failure in results.failed:
        show("Failed", f"{run}: {failure.message}")


def _print(*shown: tables.Table) -> None:
    """A table that is too wide has its names and its intervals stacked, and may come in parts."""
    console = _console()
    for own in filter(lambda own: own.lines, shown):
        fits = max(map(len, own.text().splitlines())) <= console.width
        rows = [[*line.names, *map(str, line.cells)] for line in own.lines]
        parts, names = [[*zip([*own.names, *own.headings], *rows, strict=True)]], len(own.names)
        if not fits:
            parts, names = _narrowed(own, console.width), 1
        for columns in parts:
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            for place, (heading, *_) in enumerate(columns):
                side: Any = "left" if place < names else "right"
                table.add_column(heading, justify=side, overflow="fold", no_wrap=place >= names)
            for row in [*zip(*columns, strict=True)][1:]:
                table.add_row(*map(printable, row))
            console.print(table)


def _narrowed(table: tables.Table, width: int) -> list[list[Any]]:
    """Groups of columns that fit in this width. Each column is its heading and its texts."""
    names = [", ".join(table.names), *(", ".join(filter(None, li.names)) for li in table.lines)]
    parts, room = [], 0
    for place, heading in enumerate(table.headings):
        texts = ["\n".join(filter(None, line.cells[place])) for line in table.lines]
        column = [heading.replace("-", "-\n").replace(" ", "\n"), *texts]
        needed = 2 + max(map(len, "\n".join(column).splitlines()))
        if needed > room:
            parts.append([names])
            room = width - _NAME_WIDTH
        parts[-1].append(column)
        room -= needed
    return parts


def _print_given(rows: Sequence[tuple[str, str, str]]) -> None:
    """Each row is an agent, its representation, and what it was given."""
    agents_given: dict[str, dict[str, None]] = {}
    for agent, representation, given in rows:
        varies = any(other[0] == agent and other[2] != given for other in rows)
        agents_given.setdefault(given, {})[label(agent, representation) if varies else agent] = None
    for number, (given, agents) in enumerate(agents_given.items()):
        show("" if number else "Given", f"{', '.join(agents)}: {given}")


def _console(*, stderr: bool = False) -> Console:
    """Nothing is markup, and a file or a pipe gets rows that aren't folded."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)
