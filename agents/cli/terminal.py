"""Users' text, made safe to print."""

import io
import shutil
import sys
import textwrap

import typer

_LABEL_WIDTH = 10


def printable(text: str) -> str:
    """`text`, with escapes for what a terminal would obey and for what it can't encode."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def escape_unencodable_output() -> None:
    """Let help and tables print where the terminal's encoding, such as cp1252, lacks a symbol."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def show(label: str, text: str) -> None:
    """Print one fact, wrapped beside its label. Paths stay whole, and nothing is markup."""
    lines = textwrap.fill(
        printable(text),
        shutil.get_terminal_size((200, 0)).columns,
        initial_indent=label.ljust(_LABEL_WIDTH),
        subsequent_indent=" " * _LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
    typer.echo(lines)
