"""CSV files in which text stays text when a spreadsheet opens them."""

import codecs
import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dragonfly_env.utils.files import atomic_write

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
