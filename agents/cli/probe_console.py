"""What `probe` prints."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents.cli.terminal import printable, show


def print_table(
    subject: str, titles: Iterable[str], rows: Iterable[tuple[str, Sequence[str]]]
) -> None:
    """Print named rows. `subject` heads the names."""
    table = Table(subject, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(title, justify="right")
    for name, cells in rows:
        table.add_row(Text(printable(name)), *map(Text, cells))
    # Wider than any table: a long line may wrap in the terminal, but no number is cut short.
    Console(width=1000).print(table)


@contextmanager
def showing_warnings(prefix: str = "") -> Iterator[None]:
    """Print each of the block's warnings once, as a line of the output."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        show("Warning", prefix + message)
