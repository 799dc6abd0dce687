"""Versioned `.npz` files of plain arrays. Nothing in one is ever unpickled."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import atomic_write, user_path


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
