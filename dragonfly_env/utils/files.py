"""Users' paths, writing a file whole or not at all, and `.npz` archives that hold no pickle."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dragonfly_env.utils.errors import InputError

PARTIAL_SUFFIX = ".partial"


class WriteError(InputError, OSError):
    """A file could not be written. The message names the file and the reason."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} can't be written: {reason}")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return WriteError, (self.path, self.reason)


def user_path(role: str, path: str | os.PathLike[str]) -> Path:
    """The absolute path that a user means, with `~` expanded. `role` names it in an error."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{role} must be a path, not {type(path).__name__}")
    if "\0" in str(path):
        raise InputError(f"{role} {str(path)!r} is not a path: it holds a null character")
    # Like a shell, and unlike Path.expanduser, this leaves alone a name such as "~draft.csv".
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `WriteError` that names `path`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        failure = WriteError(path, error.strerror or str(error))
        failure.errno = error.errno
        raise failure from error


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` once the block ends without an error.

    Until then, and after a failure, an earlier file is as it was. Threads and processes may write
    one path at the same time: the last to finish wins.

    Args:
        sync: wait until the data is on the disk, so that a power failure can't leave half of it.
    """
    path = user_path("path", path)
    partial = path.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    with writing(path):
        check_replaceable(path)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                if sync:
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` with `atomic_write`."""
    with atomic_write(path) as file:
        file.write(content)


def check_replaceable(path: Path) -> None:
    """Refuse to put a file in the place of a folder, a pipe or a device."""
    if path.exists() and not path.is_file():
        raise WriteError(path, "it is a folder" if path.is_dir() else "it is a pipe or a device")


def existing_path(role: str, path: str | os.PathLike[str]) -> Path:
    """The absolute path of a file or folder that exists. `role` names it in a refusal."""
    found = user_path(role, path)
    try:
        found.stat()
    except FileNotFoundError as error:
        raise InputError(f"{role} {found} doesn't exist. Check the path.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{role} {path} can't be read: {error}") from error
    if not (found.is_file() or found.is_dir()):
        raise InputError(f"{role} {found} is a pipe or a device. Save it as a file first.")
    return found


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn any error of another library's parser into an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} can't be read as {kind}: {error}") from error


@contextmanager
def ending_with(advice: str) -> Iterator[None]:
    """Add `advice` to any refusal."""
    try:
        yield
    except InputError as error:
        error.args = (f"{error}{advice}",)
        raise


class Archive(dict[str, np.ndarray]):
    """The arrays of a file. Asking for one that it lacks is an `InputError`."""

    path: Path

    def __missing__(self, name: str) -> np.ndarray:
        raise InputError(f"{self.path} is damaged: it has no array {name!r}. Save it again.")


def save_archive(path: str | os.PathLike[str], kind: str, version: int, **arrays: Any) -> None:
    """Write the file at exactly `path`. A failed write leaves an earlier file as it was."""
    plain: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    if pickled := [name for name, array in plain.items() if array.dtype.hasobject]:
        raise TypeError(f"{pickled} would be pickled")
    with atomic_write(path) as file:
        np.savez(file, format=kind, version=version, **plain)


def load_archive(path: str | os.PathLike[str], kind: str, version: int) -> Archive:
    """Read a file of this `kind`, written in `version` of its format or an earlier one."""
    path = user_path("path", path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            # NumPy stops short of the checksum if damage has made an array's shape smaller.
            if (damaged := arrays.zip.testzip()) is not None:  # type: ignore[union-attr]
                raise ValueError(f"{damaged} fails its checksum")
            archive = Archive({name: np.asarray(array) for name, array in arrays.items()})
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror or error}") from error
    except Exception as error:  # On a damaged file, zipfile and NumPy may raise anything.
        raise InputError(f"{path} is not a saved {kind}, or is damaged: {error}") from error
    archive.path = path
    if str(archive.get("format")) != kind:
        raise InputError(f"{path} is not a saved {kind}")
    if archive["version"].shape or archive["version"].dtype.kind not in "iu":
        raise InputError(f"{path} is damaged: its version is not a whole number. Save it again.")
    if archive["version"] > version:
        raise InputError(
            f"{path} has version {archive['version']} of the {kind} format, and this release "
            f"reads up to {version}. Upgrade dragonfly-env."
        )
    return archive
