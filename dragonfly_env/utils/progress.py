"""A progress bar for work that turns out to be long."""

import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 1.0


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`. After a second, a bar on standard error counts them, if that is a terminal
    or a notebook."""
    total = total or length_hint(items) or None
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
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.disable = not (console.is_terminal or console.is_jupyter)
    with bar:
        row = bar.add_task(escape(description), total=total, completed=done)
        for item in remaining:
            yield item
            bar.advance(row)
