"""A command's outputs. They destroy no input, come as one set, and keep users' text as text."""

import codecs
import csv
import io
import os
import shutil
import sys
import textwrap
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import (
    WriteError,
    atomic_write,
    check_replaceable,
    user_path,
    writing,
)

_SCRATCH = ".outputs.partial"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LABEL_WIDTH = 10
_held_locks: set[tuple[int, Path]] = set()


def protect_inputs(
    outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[str | os.PathLike[str] | None]
) -> None:
    """Refuse outputs that would replace an input, or become a frame of an input folder.

    An output may be a folder that the command manages, which then must hold no input. Inputs
    that are None or don't exist are skipped.
    """
    given = [user_path("an input", path) for path in inputs if path is not None]
    sources = [path for path in given if os.path.exists(path)]  # noqa: PTH110
    for output in (user_path("--out", path) for path in outputs):
        for source in sources:
            if _is_same(output, source):
                raise InputError(f"{output} is one of the inputs. Give another --out.")
            if any(_is_same(output, folder) for folder in source.resolve().parents):
                raise InputError(f"{output} holds the input {source}. Give another --out.")
            if source.is_dir() and _would_be_frame(output, source):
                raise InputError(
                    f"{output} would be one of the frames in the input folder {source}. "
                    "Give another --out."
                )


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make `folder` if need be, and refuse it to other commands until the block ends.

    The operating system holds the lock, so a killed process leaves none behind. A thread that
    holds the lock may take it again.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} can't be used as a folder ({error.strerror})") from error
    holder = threading.get_ident(), folder.resolve()
    with ExitStack() as release:
        if holder not in _held_locks:
            with writing(folder):
                release.callback(os.close, _open_locked(folder))
                release.callback(_held_locks.discard, holder)
                _held_locks.add(holder)
                _settle(folder)
        yield


@contextmanager
def replace_together(folder: Path, remove: Iterable[str] = ()) -> Iterator[Path]:
    """Give a scratch folder whose files move into `folder` if the block ends without an error.

    Write and check the new files in the block. Old and new files are never side by side. If the
    process is killed while they move, the next command that locks `folder` restores a whole set.

    Args:
        remove: names of old outputs that go even if no new file takes their place.
    """
    scratch = folder / _SCRATCH
    new, old = scratch / "new", scratch / "old"
    with lock_folder(folder):
        with writing(folder):
            new.mkdir(parents=True)
        try:
            yield new
            written = sorted(file.name for file in new.iterdir())
            for name in written:
                with writing(folder / name), (new / name).open("rb+") as file:
                    os.fsync(file.fileno())
            with writing(folder):
                old.mkdir()
            for name in dict.fromkeys([*written, *remove]):
                with writing(folder / name), suppress(FileNotFoundError):
                    check_replaceable(folder / name)
                    (folder / name).rename(old / name)
            with writing(folder):
                old.rename(scratch / "replaced")
        except WriteError as error:
            if error.path.parent != new.absolute():
                raise
            raise WriteError(folder / error.path.name, error.reason) from error
        finally:
            with writing(folder):
                _settle(folder)


def _settle(folder: Path) -> None:
    """Move the new set in if all of the old one has been moved out. Else put the old one back."""
    scratch = folder / _SCRATCH
    if scratch.exists():
        kept = scratch / ("new" if (scratch / "replaced").exists() else "old")
        for file in sorted(kept.glob("*")):
            file.replace(folder / file.name)
        shutil.rmtree(scratch)


def _open_locked(folder: Path) -> int:
    busy = InputError(f"another command is writing to {folder}. Wait, or give another --out.")
    if os.name == "nt":
        try:
            # Windows deletes a temporary file when its process ends, however it ends.
            flags = os.O_CREAT | os.O_EXCL | os.O_TEMPORARY  # type: ignore[attr-defined]
            return os.open(folder / ".lock", flags)
        except FileExistsError:
            raise busy from None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise busy from None
    except OSError:
        pass  # Some cluster file systems have no locks, and are still usable by one command.
    return descriptor


def _is_same(first: Path, second: Path) -> bool:
    try:
        # Resolved first, since "new/../a.csv" is a.csv once the command has made "new".
        return Path(os.path.realpath(first)).samefile(second)
    except OSError:
        return False


def _would_be_frame(output: Path, folder: Path) -> bool:
    from dragonfly_env.video.clip import SUFFIXES

    if output.suffix.lower() not in SUFFIXES:
        return False
    # The folder's frames may be links to files elsewhere.
    return _is_same(output.parent, folder) or (
        output.exists() and any(_is_same(output, file) for file in folder.iterdir())
    )


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the whole file or none of it. Text that looks like a formula gets a leading quote."""
    with atomic_write(path) as file:
        # A file's name may hold bytes that are not text.
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(map(_as_cell, columns))
        writer.writerows([_as_cell(row.get(column)) for column in columns] for row in rows)


def _as_cell(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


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
