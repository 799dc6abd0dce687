"""The command."""

import platform
from importlib import import_module
from pathlib import Path
from typing import Annotated

import psutil
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_limits

from benchmarks.speed.timing import Row, Settings

GROUPS = ["encoding", "dictionaries", "stepping", "scenes", "compiled", "planning"]


def main(
    groups: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(GROUPS)}.")] = None,
    data: Annotated[
        Path | None,
        typer.Option(envvar="DRAGONFLY_DATA", exists=True, help="The folder that holds clips/."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Timed turns for each side.")] = 5,
    many_tasks: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Also measure the scene's memory on this many tasks."),
    ] = None,
) -> None:
    """Time each piece of work beside its peer, on one thread unless a row says otherwise.

    Example: python -m benchmarks.speed stepping planning --repeats 9
    """
    if unknown := set(groups or []) - set(GROUPS):
        raise typer.BadParameter(f"there is no group {unknown.pop()!r}")
    console = Console(markup=False)
    table = Table(
        "work", "peer", "ours", "peer's", "unit", "ratio", "goal", "note", box=box.MARKDOWN
    )
    for name in groups or GROUPS:
        # The limit holds only for libraries that are loaded already, so the import comes first.
        group = import_module(f"benchmarks.speed.{name}")
        with console.status(name) as status, threadpool_limits(1):
            for row in group.rows(Settings(data, repeats, tuple(many_tasks or ()))):
                status.update(f"{name}: {row.work}")
                table.add_row(*_cells(row))
    console.print(f"{platform.platform()}, {psutil.cpu_count()} cores, medians of {repeats}")
    console.print(table)


def _cells(row: Row) -> list[str]:
    if row.theirs is None:
        return [row.work, "", f"{row.ours:,.1f}", "", row.unit, "", "", row.note]
    goal = "" if row.goal is None else f"{row.goal:g}×{'' if row.ratio >= row.goal else ' (short)'}"
    rates = [f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in (row.ours, row.theirs)]
    return [row.work, row.peer, *rates, row.unit, f"{row.ratio:.3g}×", goal, row.note]


if __name__ == "__main__":
    typer.run(main)
