"""The track formats. Each module in this folder defines one `FORMAT`, and is found by itself."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from importlib import import_module
from pathlib import Path

from dragonfly_env.footage.tracks.file import TrackFile
from dragonfly_env.footage.tracks.record import Objects


class Evidence(IntEnum):
    """How a format is recognized. Formats with more reliable evidence are tried first."""

    SIGNATURE = 0
    TOOL_HEADER = 1
    ANY_HEADER = 2
    ROW_PATTERN = 3
    ROW_LENGTH = 4


@dataclass(frozen=True)
class Format:
    """A reader. `names` are what `format=` takes.

    Attributes:
        doubt: why the numbers of a file with no header don't look like the format's, or "".
        is_official: whether a path is where the format's own data sets keep a track.
    """

    title: str
    names: tuple[str, ...]
    evidence: Evidence
    recognizes: Callable[[TrackFile], bool]
    read: Callable[[TrackFile], Objects]
    doubt: Callable[[TrackFile], str] = lambda file: ""
    is_official: Callable[[Path], bool] = lambda path: False


@cache
def all_formats() -> list[Format]:
    """Every format, in the order in which they are tried."""
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return sorted((module.FORMAT for module in modules), key=lambda format: format.evidence)
