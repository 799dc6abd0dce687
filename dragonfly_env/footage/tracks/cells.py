"""Cells as people and spreadsheets write them: numbers, blanks and the names of columns."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dragonfly_env.utils.errors import InputError

MAX_NUMBER = 1e9
_METERS = ("meter", "meters", "metre", "metres")
LENGTH_UNITS = frozenset(
    {"m", "cm", "mm", "um", "µm", "μm", "nm", "micron", "microns", "in", "inch", "inches"}
    | {prefix + name for prefix in ("", "centi", "milli", "micro") for name in _METERS}
)
PIXEL_UNITS = frozenset({"px", "pix", "pixel", "pixels"})
MIDDLES = ("center", "centre", "centroid", "mid", "middle")

_MISSING = frozenset(
    {"", "-", "--", "?", "#n/a", "<na>", "n/a", "na", "nan", "-nan", "none", "null"}
    | {sign + name for sign in ("", "+", "-", "−") for name in ("inf", "infinity", "∞")}
)
_TRUTHS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_PLACES = frozenset({*MIDDLES, "left", "top", "right", "bottom"})
_NUMBER = r"(?i)(?=[^e]*\d)[+-]?(\d*|[1-9]\d{0,2}([%s '’]\d{3})+)([%s]\d+|\.)?(e[+-]?\d+)?"
_SYNTAX = {".": re.compile(_NUMBER % (",", ".")), ",": re.compile(_NUMBER % (".", ","))}
# As a coordinate, only a number of this shape is as likely to be thousands as to be a decimal.
_THOUSANDS_OR_DECIMAL = re.compile(r"\s*-?[1-9][.,]\d{3}\s*")
IF_NOT_SEEN = "If it means that the target wasn't seen, give it as missing="
_TWO_READINGS = "may be thousands or a decimal. Save it with decimal points and no thousands marks"


def is_missing(cell: str) -> bool:
    """Whether `cell` is one of the ways to write that there is no value."""
    return cell.strip().casefold() in _MISSING


def readings(cell: str) -> dict[str, float]:
    """The number in `cell` under each decimal mark that fits it. `1,234` has two readings."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    if text[:1] + text[-1:] == "()":
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    marks = [mark for mark, syntax in _SYNTAX.items() if syntax.fullmatch(text)]
    return {mark: float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, ".")) for mark in marks}


def is_number(cell: str) -> bool:
    """Whether `cell` is a number, `nan` included, under either decimal mark."""
    try:
        float(cell)
    except ValueError:
        return bool(readings(cell))
    return True


def rough_number(cell: str) -> float:
    """The number in `cell`, where a lone comma is a decimal mark, or else NaN."""
    found = readings(cell)
    return found.get("," if "," in cell else ".", max(found.values(), default=math.nan))


def truths(cells: list[str]) -> np.ndarray:
    """Each cell's `rough_number`, where true and yes are 1, and false and no are 0."""
    found = {cell: _TRUTHS.get(cell.strip().casefold(), rough_number(cell)) for cell in set(cells)}
    return np.array([found[cell] for cell in cells], float)


def time_of(cell: str) -> list[float]:
    """A number, or the numbers in a time of day, a date or a file's name, to put cells in order."""
    numbers = [cell] if readings(cell) else re.findall(r"\d+(?:\.\d+)?", cell)
    return list(map(rough_number, numbers))


@lru_cache(maxsize=4096)
def plain_name(cell: str) -> str:
    """A column's name without its case, its punctuation or a unit in brackets."""
    name = _BRACKETED.sub("", unicodedata.normalize("NFKC", cell))
    return re.sub(r"[\W_]", "", name.casefold())


def words_of(cell: str) -> list[str]:
    """The words of a column's name, in lower case. Of those in brackets, only such as "center"."""
    name = unicodedata.normalize("NFKC", cell)
    bracketed = _split_words(" ".join(_BRACKETED.findall(name)))
    return _split_words(_BRACKETED.sub(" ", name)) + [word for word in bracketed if word in _PLACES]


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def is_unit(cell: str) -> bool:
    """Whether `cell` belongs in a row of units: `px`, `mm`, a dash, or anything in brackets."""
    cell = cell.strip().casefold()
    return cell in {"", "-", *PIXEL_UNITS, *LENGTH_UNITS} or bool(_BRACKETED.fullmatch(cell))


def foreign_unit(cell: str) -> str:
    """The unit in `cell`'s brackets or among its words, unless it is the pixel."""
    for unit in _BRACKETED.findall(cell.replace("（", "(").replace("）", ")")):
        unknown = set(_split_words(unit)) - PIXEL_UNITS - _PLACES - {"in"}
        if unknown or unit.strip() in ("%", "in"):
            return unit.strip()
    words = words_of(cell)
    # Before another word, "in" is no inch.
    units = [word for word in words if word in LENGTH_UNITS and (word != "in" or word == words[-1])]
    return units[-1] if units else ""


def listing(names: Sequence[str], most: int = 60) -> str:
    """Names for a message, and only the first of very many."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:80]) for name in names[:most]) + more


class Columns(NamedTuple):
    """The cells of some columns, by each column's place in the file, and each row's line."""

    path: Path
    separator: str
    lines: list[int]
    cells: dict[int, list[str]]
    is_blank: np.ndarray

    def text(self, column: int) -> list[str]:
        """A column's cells, trimmed."""
        return [cell.strip() for cell in self.cells[column]]

    def ids(self, column: int) -> list[str]:
        """A column of names, where a spreadsheet may have turned 7 into 7.0."""
        numbers = {cell: rough_number(cell) for cell in set(self.cells[column])}
        whole = {cell: f"{number:.0f}" for cell, number in numbers.items() if number.is_integer()}
        return [whole.get(cell) or cell.strip() for cell in self.cells[column]]

    def numbers(self, *columns: int) -> np.ndarray:
        """Floats `(rows, columns)`, NaN where a cell is empty, infinite or marked as missing."""
        cells = [cell for column in columns for cell in self.cells[column]]
        values = None
        with suppress(ValueError):
            values = np.array([float(cell or "nan") for cell in cells])
        if values is None or (self.separator != "," and _hides_thousands(cells, values)):
            values = self._local_numbers(cells)
        values[np.isinf(values)] = np.nan
        return values.reshape(len(columns), -1).T

    def frames(self, column: int, *, first: int = 0) -> np.ndarray:
        """Frame numbers from 0, out of a column that counts from `first`."""
        values = self.numbers(column)[:, 0]
        is_frame = (values == np.floor(values)) & (np.abs(values) <= MAX_NUMBER)
        self._refuse(~is_frame, self.cells[column], "is not a frame number")
        return values.astype(np.int64) - first

    def _local_numbers(self, cells: list[str]) -> np.ndarray:
        """Decimal commas and thousands marks. Cells with one reading settle those with two."""
        found = {cell: readings(cell) for cell in set(cells) if not is_missing(cell)}
        self._refuse([found.get(c) == {} for c in cells], cells, f"is not a number. {IF_NOT_SEEN}")
        unsure = {cell for cell, values in found.items() if len(set(values.values())) > 1}
        marks = {mark for values in found.values() if len(values) == 1 for mark in values}
        if not marks:
            clear = [cell for cell in unsure if not _THOUSANDS_OR_DECIMAL.fullmatch(cell)]
            marks = {"," if "," in cell else "." for cell in clear}
        if not marks and self.separator == "," and not any("," in cell for cell in unsure):
            marks = {"."}
        if len(marks) != 1:
            self._refuse([cell in unsure for cell in cells], cells, _TWO_READINGS)
        mark = min(marks, default=".")
        numbers = {cell: values.get(mark, max(values.values())) for cell, values in found.items()}
        return np.array([numbers.get(cell, np.nan) for cell in cells])

    def _refuse(self, is_bad: np.ndarray | list[bool], cells: list[str], problem: str) -> None:
        if np.any(is_bad):
            index = int(np.argmax(is_bad))
            line = self.lines[index % len(self.lines)]
            raise InputError(f"{self.path}, line {line}: {cells[index][:40]!r} {problem}.")


def _hides_thousands(cells: list[str], values: np.ndarray) -> bool:
    """Whether these look like 998, 999, 1.000, 1.001."""
    marked = [cell for cell in cells if "." in cell]
    return bool(marked and all(map(_THOUSANDS_OR_DECIMAL.fullmatch, marked)) and any(values >= 100))
