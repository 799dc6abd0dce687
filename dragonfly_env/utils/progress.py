"""A progress bar for work that turns out to be long."""

import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 1.0


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`. After a second, a bar on standard error counts them, if that is a terminal
    or a notebook."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    remaining, done, start = iter(items), 0, time.monotonic()
    for item in remaining:
        yield item
        done += 1
        if time.monotonic() - start > _QUIET_SECONDS and done != total:
            break
    else:
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        row = bar.add_task(escape(description), total=total, completed=done)
        for item in remaining:
            yield item
            bar.advance(row)
