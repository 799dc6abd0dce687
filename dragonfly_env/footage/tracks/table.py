"""Rows and columns in a text, whatever its separator and whatever stands above its header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks.cells import (
    foreign_unit,
    is_missing,
    is_number,
    is_unit,
    plain_name,
    rough_number,
)
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.separators import find_separator, split

_COMMENT = re.compile(r"\s*(```|#(\s|$)|#[^,;\t|]*$|\x1a)")

# How much of a file is looked at to find its separator, its header and its format.
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 100_000


class Row(NamedTuple):
    """A line's number, from 1, and its cells."""

    line: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        """The cells, as `plain_name` gives them."""
        return [plain_name(cell) for cell in self.cells]

    @property
    def filled(self) -> list[str]:
        """The cells that aren't empty."""
        return [cell for cell in self.cells if cell.strip()]

    @property
    def is_data(self) -> bool:
        """Whether most of what it holds is numbers, or marks of their absence."""
        return 2 * sum(is_number(c) or is_missing(c) for c in self.filled) > len(self.filled)


class Table:
    """The `lines` of a file. They stay text until a reader asks for some of their columns.

    Attributes:
        head: the first rows that aren't blank, comments included.
    """

    def __init__(self, path: Path, lines: list[str]) -> None:
        self.path = path
        self._lines = lines
        self.separator = find_separator(_sample(lines))
        self.head: list[Row] = []
        size = 0
        for row in islice((row for row in self._split(0) if row.filled), _SAMPLE_ROWS):
            self.head.append(self._as_header(row) if not row.is_data else row)
            size += sum(map(len, row.cells)) + len(row.cells)
            if size > _SAMPLE_CHARACTERS and len(self.head) > 10:
                break

    def header(self, fits: Callable[[list[str]], bool]) -> Row | None:
        """The first row whose plain names satisfy `fits`."""
        return next((row for row in self._rows_of_words if fits(row.names)), None)

    def required_header(self, fits: Callable[[list[str]], bool], wanted: str) -> Row:
        """As `header`, but its lack is an error that says what was `wanted`."""
        header = self.header(fits)
        if header is None:
            raise InputError(f"{self.path} has no header with {wanted}. Is format= right?")
        return header

    def below(self, header: Row, columns: Iterable[int], *, keep_blank: bool = False) -> Columns:
        """Some columns of the rows under `header`, past any rows of units or of other names."""
        start = [header, *self._subheaders(header)][-1].line
        width = len(header.cells)
        if self.separator == " ":
            # Nothing marks an empty cell here, so a short row may have lost any of them.
            return self._columns(start, columns, width, width, keep_blank)
        columns = list(columns)
        return self._columns(start, columns, max(columns) + 1, width, keep_blank)

    def unit(self, header: Row, column: int) -> str:
        """The unit other than pixels that a column's name, or a row under it, gives."""
        rows = [header, *self._subheaders(header)]
        cells = [row.cells[column].strip() for row in rows if column < len(row.cells)]
        return next(filter(None, map(foreign_unit, cells)), "")

    def is_comment(self, row: Row) -> bool:
        """Whether `row` starts with a `#`, or is the fence around a pasted block."""
        return bool(_COMMENT.match(self._lines[row.line - 1]))

    @cached_property
    def bare_rows(self) -> list[Row]:
        """The head from its first row of numbers on, for a file with no header."""
        rows = [row for row in self.head if not self.is_comment(row)]
        return rows[next((i for i, row in enumerate(rows) if row.is_data), len(rows)) :]

    @cached_property
    def bare_columns(self) -> range:
        """The columns that most of `bare_rows` fill, without the empty ones on either side."""
        spans = Counter(
            range(filled[0], filled[-1] + 1)
            for row in self.bare_rows
            if len(filled := [i for i, cell in enumerate(row.cells) if cell.strip()]) > 1
        )
        return spans.most_common(1)[0][0] if spans else range(0)

    @cached_property
    def bare_sample(self) -> np.ndarray:
        """The first ten numbers of each complete row in `bare_rows`, to tell formats apart."""
        span = self.bare_columns
        rows = [row.cells for row in self.bare_rows if len(row.cells) >= span.stop]
        values = np.array([[rough_number(cells[i]) for i in span[:10]] for cells in rows], ndmin=2)
        return np.where(np.abs(values) < 1e100, values, np.nan)

    def bare(self, widths: range, wanted: str, *, keep_blank: bool = False) -> Columns:
        """The first columns of a file with no header, whose rows must have one of `widths`."""
        span = self.bare_columns
        if len(span) not in widths:
            raise InputError(f"{self.path} has rows of {len(span)} numbers, and not of {wanted}")
        above = [row.line for row in self.head if row.line < self.bare_rows[0].line]
        start, kept = max(above, default=0), span[:7]
        return self._columns(start, kept, kept.stop, span.stop, keep_blank)

    def rows(self, start: int) -> Iterator[Row]:
        """The rows after line `start`, without comments and empty lines."""
        for row in self._split(start):
            text = self._lines[row.line - 1]
            is_empty = text.isspace() and self.separator not in text.replace(" ", "")
            if not is_empty and not _COMMENT.match(text):
                yield row

    def numbers_in(self, row: Row) -> np.ndarray:
        """The numbers of one row, for a format whose rows differ in length."""
        count = len(row.cells)
        column = Columns(self.path, ",", [row.line] * count, {0: row.cells}, np.zeros(count, bool))
        return column.numbers(0)[:, 0]

    @cached_property
    def _rows_of_words(self) -> list[Row]:
        return [row for row in self.head if not row.is_data]

    def _subheaders(self, header: Row) -> Iterator[Row]:
        """The rows under `header` that give units, or its names again."""
        for row in self.head:
            if row.line > header.line and not self.is_comment(row):
                repeated = set(row.names) & set(header.names) - {""}
                has_words = repeated or any(map(is_unit, row.filled))
                if any(map(is_number, row.filled)) or not has_words:
                    return
                yield row

    def _columns(
        self, start: int, columns: Iterable[int], fewest: int, most: int, keep_blank: bool
    ) -> Columns:
        taken: dict[int, list[str]] = {column: [] for column in columns}
        lines, blanks = [], []
        for line, cells in self.rows(start):
            is_blank = not any(map(str.strip, cells))
            if is_blank and not keep_blank:
                continue
            if len(cells) < fewest and not any(map(str.strip, cells[1:])):
                cells = cells + [""] * (fewest - len(cells))
            elif len(cells) < fewest or any(map(str.strip, cells[most:])):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} cells where {most} belong. Look for "
                    "a lost or stray separator, or a decimal comma between commas."
                )
            lines.append(line)
            blanks.append(is_blank)
            for column, kept in taken.items():
                kept.append(cells[column])
        if all(blanks):
            raise InputError(f"{self.path} has no rows of data under its header")
        return Columns(self.path, self.separator, lines, taken, np.array(blanks))

    def _split(self, start: int) -> Iterator[Row]:
        # A comment may hold a lone quote, which must not swallow the rows after it.
        lines = (
            line.replace('"', "") if line.startswith("# ") else line for line in self._lines[start:]
        )
        reader = split(lines, self.separator)
        try:
            for cells in reader:
                yield Row(start + reader.line_num, cells)
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {start + reader.line_num}: {error}. Look for a stray quote."
            ) from error

    def _as_header(self, row: Row) -> Row:
        """NumPy's `savetxt` writes a header as a comment, with a separator of its own."""
        text = self._lines[row.line - 1]
        if text.startswith("# ") and (self.separator == " " or len(row.cells) == 1):
            return Row(row.line, re.split(r"[,;\s]+", text[1:].strip()))
        return row


def counts_frames(column: np.ndarray) -> bool:
    """Whether `column` runs 0, 1, 2, 3, … or 1, 2, 3, 4, …"""
    return len(column) > 3 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _sample(lines: list[str]) -> list[str]:
    """Lines from all over the file, since its first rows may hold no number."""
    sample, size = [], 0
    for line in lines[:: len(lines) // _SAMPLE_ROWS + 1]:
        if size < _SAMPLE_CHARACTERS and not _COMMENT.match(line):
            sample.append(line)
            size += len(line)
    return sample
