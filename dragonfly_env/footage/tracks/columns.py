"""The columns that a reader asked for, and their numbers."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dragonfly_env.footage.tracks.cells import is_missing, readings
from dragonfly_env.utils.errors import InputError

MAX_NUMBER = 1e9

_IF_NOT_SEEN = "If it means that the target wasn't seen, give it as missing="

# As a coordinate, only a number of this shape is as likely to be thousands as to be a decimal.
_THOUSANDS_OR_DECIMAL = re.compile(r"\s*-?[1-9][.,]\d{3}\s*")


@dataclass(frozen=True)
class Columns:
    """The cells of some columns, by each column's place in the file, and each row's line."""

    path: Path
    separator: str
    lines: list[int]
    cells: dict[int, list[str]]
    is_blank: np.ndarray
    _uneven: str = ""  # A sentence on the first row whose length is wrong.

    def text(self, column: int) -> list[str]:
        """A column's cells, trimmed."""
        return [cell.strip() for cell in self.cells[column]]

    def ids(self, column: int) -> list[str]:
        """A column of names, where a spreadsheet may have turned 7 into 7.0."""
        names = {}
        for cell in set(self.cells[column]):
            number = readings(cell).get("," if "," in cell else ".", 0.5)
            names[cell] = f"{number:.0f}" if number.is_integer() else cell.strip()
        return [names[cell] for cell in self.cells[column]]

    def numbers(self, *columns: int) -> np.ndarray:
        """Floats `(rows, columns)`, NaN where a cell is empty, infinite or marked as missing."""
        cells = [cell for column in columns for cell in self.cells[column]]
        values = None
        with suppress(ValueError):
            values = np.array([float(cell or "nan") for cell in cells])
        if values is None or (self.separator != "," and _may_hide_thousands(cells, values)):
            values = self._local_numbers(cells)
        values[np.isinf(values)] = np.nan
        self._refuse(np.abs(values) > MAX_NUMBER, cells, f"is too large. {_IF_NOT_SEEN}")
        return values.reshape(len(columns), -1).T

    def frames(self, column: int, *, first: int = 0) -> np.ndarray:
        """Frame numbers from 0, out of a column that counts from `first`."""
        values = self.numbers(column)[:, 0]
        self._refuse(values != np.floor(values), self.cells[column], "is not a frame number")
        return values.astype(np.int64) - first

    def _local_numbers(self, cells: list[str]) -> np.ndarray:
        """Decimal commas and thousands marks. Cells with one reading settle those with two."""
        found = {cell: readings(cell) for cell in set(cells) if not is_missing(cell)}
        if not all(found.values()):
            is_bad = [found.get(cell) == {} for cell in cells]
            is_words = np.reshape(is_bad, (-1, len(self.lines))).all(axis=1).any()
            advice = "One of the columns holds only words" if is_words else _IF_NOT_SEEN
            self._refuse(is_bad, cells, f"is not a number. {advice}")
        unsure = {cell for cell, values in found.items() if len(set(values.values())) > 1}
        marks = {mark for values in found.values() if len(values) == 1 for mark in values}
        if not marks:
            clear = [cell for cell in unsure if not _THOUSANDS_OR_DECIMAL.fullmatch(cell)]
            marks = {"," if "," in cell else "." for cell in clear}
        if not marks and self.separator == "," and not any("," in cell for cell in unsure):
            marks = {"."}
        if len(marks) != 1:
            self._refuse(
                [cell in unsure for cell in cells],
                cells,
                "may be thousands or a decimal. Save the file with decimal points, commas "
                "between cells and no thousands separators",
            )
        mark = min(marks, default=".")
        numbers = {cell: values.get(mark, max(values.values())) for cell, values in found.items()}
        return np.array([numbers.get(cell, np.nan) for cell in cells])

    def _refuse(self, is_bad: np.ndarray | list[bool], cells: list[str], problem: str) -> None:
        if np.any(is_bad):
            index = int(np.argmax(is_bad))
            line = self.lines[index % len(self.lines)]
            raise InputError(f"{self.path}, line {line}: {cells[index][:40]!r} {problem}.")


def _may_hide_thousands(cells: list[str], values: np.ndarray) -> bool:
    """Whether these look like 998, 999, 1.000, 1.001."""
    marked = (cell for cell in cells if "." in cell)
    return bool((values >= 100).any()) and (
        any("." in cell for cell in cells) and all(map(_THOUSANDS_OR_DECIMAL.fullmatch, marked))
    )
