"""Paths that users give."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dragonfly_env._files import user_path
from dragonfly_env.errors import InputError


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
def _ending_with(advice: str) -> Iterator[None]:
    """Add `advice` to any refusal."""
    try:
        yield
    except InputError as error:
        error.args = (f"{error}{advice}",)
        raise
