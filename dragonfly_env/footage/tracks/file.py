"""A track file, as bytes, as text and as a table, within limits."""

import csv
import io
import re
import threading
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile, islice, takewhile, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from dragonfly_env.footage.tracks.cells import (
    Columns,
    is_missing,
    is_number,
    is_unit,
    listing,
    plain_name,
)
from dragonfly_env.footage.tracks.headings import Headings
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

MAX_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000
MAX_LINE_CHARACTERS = 250_000

EXPORT = "Export the positions as a table with the columns frame, x and y."
_FOLDER = (
    "If one of its files holds the whole track, give that. Segmentation masks aren't read. If it "
    "has a file for each frame, as YOLO's labels do, export them as one table with the columns "
    "frame, id, cx, cy, w and h, and give scale=(width, height) of the video."
)
# Files that are given as a track and are something else, by their first bytes.
_OTHER_KINDS = {
    rb"RIFF|\x1aE\xdf\xa3|....ftyp": "a video. Are the video and the track swapped?",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted workbook. Save it as .xlsx or CSV.",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8": f"an image, and masks aren't read. {EXPORT}",
    rb"\x93NUMPY": "a NumPy array. Save its positions with numpy.savetxt, or give them to Task.",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ": "compressed. Unpack it first.",
    rb"\x80[\x02-\x05]": f"a pickle, which may run code. {EXPORT}",
    rb"PAR1\x15|ARROW1\0": f"a Parquet or Arrow file. {EXPORT}",
}
# JSON may stand under a comment or a fence. One line of it above a table is that table's title.
_JSON = re.compile(
    r'((```|//|/\*).*\n)?(?!.*[\]}]\n[^][{},`])(\{\s*["}]|\[\s*([][{]|-?[\d.]+\s*,))'
)
# A track is nearly all digits, which is too little to tell a hundred code pages apart by.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
# Python's warning filters are global, so two threads must not change them at once.
FILTERS_LOCK = threading.Lock()


# In order of preference. The last stands for any run of spaces and tabs.
_SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMENT = re.compile(r"\s*(```|#(\s|$)|#[^,;\t|]*$|\x1a)")
_NUMBER = re.compile(r"\b(\d|nan)", re.IGNORECASE)
# How much of a file is looked at to find its separator, its header and its format.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 100_000
MOST_COLUMNS_SHOWN = 40
# It suggests no columns, since a guess gets copied.
_HOW_TO = (
    "If it is a track, say which column holds what, by number or by name: columns={'frame': …, "
    "'x': …, 'y': …}, or --columns frame=…,x=…,y=…. Leave frame out if each row is the next frame. "
    "For a box add w and h, or x2 and y2, and write cx and cy for its center. For several objects "
    "add id. Or name a known format with format=."
)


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

    def places(self, pattern: str) -> list[int]:
        """The columns whose plain names fit `pattern`."""
        return [place for place, name in enumerate(self.names) if re.fullmatch(pattern, name)]


class Table:
    """The `lines` of a file. They stay text until a reader asks for some of their columns.

    Args:
        missing: a word for "not seen", which is read as `nan`.

    Attributes:
        head: the first rows that aren't blank, comments included.
        titles: the rows of `head` that hold mostly words.
        body: `head` without its comments.
        bare_rows: `body` from its first row of numbers on, for a file with no header.
    """

    def __init__(self, path: Path, lines: list[str], missing: str | None = None) -> None:
        self.path, self._lines = path, lines
        self._word = None if missing is None else missing.strip().casefold()
        usual_length = sum(map(len, lines)) // (len(lines) or 1) + 1
        count = min(_SAMPLE_ROWS, max(_SAMPLE_CHARACTERS // usual_length, 11))
        # This sample is from all over the file, since its first rows may hold no number.
        sample = [line for line in lines[:: len(lines) // count + 1] if not _COMMENT.match(line)]
        self.separator = max(_SEPARATORS, key=lambda separator: _fit(sample, separator))
        rows = islice((row for row in self._split(0) if row.filled), count)
        self.head = [row if row.is_data else self._as_header(row) for row in rows]
        self.titles = [row for row in self.head if not row.is_data]
        self.body = [row for row in self.head if not _COMMENT.match(lines[row.line - 1])]
        self.bare_rows = list(dropwhile(lambda row: not row.is_data, self.body))

    def header(self, *patterns: str) -> tuple[Row, list[int]] | None:
        """The first row with a plain name that fits each of `patterns`, and those names' places."""
        for row in self.titles:
            if all(found := [row.places(pattern) for pattern in patterns]):
                return row, [places[0] for places in found]
        return None

    @cached_property
    def usual_header(self) -> Row | None:
        """The row that names columns of x and y, if there is one."""
        rows = [row for row in self.titles if Headings(row.cells).positions()[0]]
        # A comment may mention x and y above the real header.
        first_data = self.bare_rows[0].line if self.bare_rows else 0
        above = [row for row in rows if row.line < first_data]
        return above[-1] if above else next(iter(rows), None)

    def advice(self, header: Row | None = None) -> str:
        """How a refusal about the columns ends: with the header, the first rows and the longest."""
        rows = self.bare_rows or self.body
        above = [row for row in self.head if rows and row.line < rows[0].line][-1:]
        shown = [*([header] if header and header.filled else above), *rows[:3]]
        shown += [max(shown + rows, key=lambda row: len(row.filled))] if rows else []
        texts = {row.line: [repr(cell.strip())[1:-1][:24] for cell in row.cells] for row in shown}
        found = islice(zip_longest(*texts.values(), fillvalue=""), MOST_COLUMNS_SHOWN)
        columns = [[str(number), *cells] for number, cells in enumerate(found)]
        padded = [[cell.ljust(max(map(len, cells))) for cell in cells] for cells in columns]
        lines = ["  ".join(["", *cells]).rstrip() for cells in zip(*padded, strict=True)]
        return "\n".join(["", "Its first rows, under their column numbers:", *lines, _HOW_TO])

    def refusal(self, reason: str, header: Row | None = None) -> InputError:
        """The one refusal of a table whose layout is unknown."""
        return InputError(f"{self.path} has no known layout: {reason}.{self.advice(header)}")

    def below(
        self, header: Row, columns: Iterable[int], keep_blank: bool = False, keys: Any = None
    ) -> Columns:
        """Some columns of the rows under `header`, past any rows of units or of other names.

        With a list of `keys`, rows may be short, and one that ends before any of those columns
        counts as blank. No row may outgrow a header with names: its cells may have slipped.
        """
        taken: dict[int, list[str]] = {column: [] for column in columns}
        names = {name for place, name in enumerate(header.names) if name and place in taken}
        most, last_key = len(header.cells), max(keys or [-1])
        fewest = max(taken) + 1 if keys is None else 0
        if self.separator == " " and names:
            fewest = most  # Nothing marks an empty cell, so a short row may have lost any of them.
        is_strict = keys is None or bool(header.filled)
        lines, blanks = [], []
        for line, cells in self.rows(self.title_rows(header)[-1].line):
            is_blank = not any(map(str.strip, cells))
            if not is_blank and (cells == header.cells or self._is_header(line, cells, names)):
                raise InputError(
                    f"{self.path} holds one table under another: a second header is on line "
                    f"{line}. If they are different objects, save each table as a file of its "
                    "own. If the second continues the first, delete that line."
                )
            if (is_blank := is_blank or len(cells) <= last_key) and not keep_blank:
                continue
            is_short = len(cells) < fewest and any(map(str.strip, cells[1:]))
            if is_strict and (is_short or any(map(str.strip, cells[most:]))):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} cells where {most} belong. Look for a "
                    "lost or stray separator, a decimal comma between commas, or a column that "
                    "the header doesn't name."
                )
            lines.append(line)
            blanks.append(is_blank)
            for column, kept in taken.items():
                kept.append(cells[column] if column < len(cells) else "")
        if all(blanks):
            raise InputError(f"{self.path} has no rows of data under its header")
        return Columns(self.path, self.separator, lines, taken, np.array(blanks))

    def title_rows(self, header: Row) -> list[Row]:
        """`header`, and the rows under it that give units, or its names again."""

        def is_title(row: Row) -> bool:
            has_words = set(row.names) & set(header.names) - {""} or any(map(is_unit, row.filled))
            return bool(header.filled and has_words) and not any(map(is_number, row.filled))

        return [header, *takewhile(is_title, (row for row in self.body if row.line > header.line))]

    def heading(self, header: Row, column: int) -> list[str]:
        """A column's cells in the `title_rows`."""
        return [cell for row in self.title_rows(header) for cell in row.cells[column : column + 1]]

    @cached_property
    def bare_columns(self) -> range:
        """The columns that most of `bare_rows` fill, without the empty ones on either side."""
        spans = Counter(
            range(filled[0], filled[-1] + 1)
            for row in self.bare_rows
            if len(filled := [i for i, cell in enumerate(row.cells) if cell.strip()]) > 1
        )
        return spans.most_common(1)[0][0] if spans else range(0)

    def blank_header(self, first: Row, width: int) -> Row:
        """A stand-in for the header of a table that has none, and that starts with `first`."""
        return Row(max((r.line for r in self.head if r.line < first.line), default=0), [""] * width)

    def rows(self, start: int) -> Iterator[Row]:
        """The rows after line `start`, without comments and empty lines."""
        for row in self._split(start):
            text = self._lines[row.line - 1]
            is_empty = text.isspace() and self.separator not in text.replace(" ", "")
            if not is_empty and not _COMMENT.match(text):
                yield row

    def _is_header(self, line: int, cells: list[str], names: set[str]) -> bool:
        """Whether a row has no number, and names a position or one of these columns."""
        if _NUMBER.search(self._lines[line - 1]) or Row(line, cells).is_data:
            return False
        return bool(names.intersection(map(plain_name, cells)) or Headings(cells).positions()[0])

    def _split(self, start: int) -> Iterator[Row]:
        # A comment may hold a lone quote, which must not swallow the rows after it.
        lines = (
            line.replace('"', "") if line.startswith("# ") else line for line in self._lines[start:]
        )
        reader = _reader(lines, self.separator)
        try:
            for cells in reader:
                if self._word is not None:
                    cells = ["nan" if c.strip().casefold() == self._word else c for c in cells]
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


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _fit(lines: list[str], separator: str) -> tuple[int, bool]:
    """How much text `separator` leaves in numbers (`1,5;2,5` is two), and whether it occurs."""
    in_numbers = 0
    for line in lines:
        with suppress(csv.Error):
            cells: list[str] = next(_reader([line], separator), [])
            numbers = [cell.strip() for cell in cells if is_number(cell)]
            # Spaces also part the words of a remark, in a row that has another separator.
            is_remark = separator == " " and len(numbers) < len(cells) and set(line) & set("\t;,|")
            in_numbers += sum(map(len, numbers)) if len(numbers) > 1 and not is_remark else 0
    return in_numbers, separator != " " and any(separator in line for line in lines)


class TrackFile:
    """An open track file, which each format's reader is given.

    Attributes:
        missing: a word that stands for "not seen".
        format: the format that the user named, if any.
        notes: what was chosen for the user in opening it.
    """

    def __init__(self, path: Path, missing: str | None = None) -> None:
        self.path, self.missing, self.format = path, missing, ""
        self.notes: list[str] = []
        if path.is_dir():
            raise InputError(f"track {path} is a folder. {_FOLDER}")
        with reading(path, "a track"), path.open("rb") as stream:
            self._signature = stream.read(8)
        if not self._signature:
            raise InputError(f"{path} is empty")
        if path.suffix.lower() == ".slp":
            raise InputError(f"{path} is a SLEAP project. In SLEAP, use Export Analysis CSV.")
        for pattern, kind in _OTHER_KINDS.items():
            if re.match(pattern, self._signature, re.DOTALL):
                raise InputError(f"track {path} is {kind}")
        self.check_limit(path.stat().st_size, MAX_BYTES, "bytes")

    def check_limit(self, amount: int, limit: int, unit: str) -> None:
        """Refuse the file if `amount` is past `limit`."""
        if amount > limit:
            raise InputError(
                f"{self.path} is past a track file's limit of {limit:,} {unit}. "
                "Export only the object or the frames that you need."
            )

    @cached_property
    def lines(self) -> list[str]:
        """The lines, with their ends, of a text or of CVAT's ZIP, or a workbook's rows as CSV."""
        content = self.path.read_bytes()
        if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with reading(self.path, "a ZIP archive or a workbook"):
                content = self._unzip(zipfile.ZipFile(io.BytesIO(content)))
        text = from_bytes(content, cp_isolation=_ENCODINGS, threshold=99).best()
        if text is None:
            raise InputError(f"{self.path} is not text. Export the track as CSV.")
        matches = re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", str(text).replace("\0", "\ufffd"))
        lines = [match[0] for match in islice(matches, MAX_ROWS + 1)]
        self.check_limit(len(lines), MAX_ROWS, "rows")
        return lines

    @cached_property
    def kind(self) -> str:
        """The one format that a file can have if it is HDF5, MATLAB's, XML or JSON, or else ""."""
        if self._signature.startswith((b"\x89HDF", b"MATLAB ")):
            return "matlab" if self._signature.startswith(b"M") else "deeplabcut"
        beginning = "\n".join(islice(filter(None, map(str.strip, self.lines)), 3))
        if beginning.startswith(("<?xml", "<annotation", "<!")):
            return "cvat"
        return "antiuav" if _JSON.match(beginning) else ""

    @cached_property
    def table(self) -> Table:
        """The lines as rows and columns."""
        if self.kind:
            raise InputError(f"{self.path} is not a table. Leave format= and columns= out.")
        longest = max(map(len, self.lines), default=0)
        self.check_limit(longest, MAX_LINE_CHARACTERS, "characters a line")
        return Table(self.path, self.lines, self.missing)

    def _unzip(self, archive: zipfile.ZipFile) -> bytes:
        """The annotations in CVAT's archive, or a workbook's first sheet of numbers as CSV."""
        members, names = archive.infolist(), archive.namelist()
        if any(name.startswith("xl/") for name in names):
            self.check_limit(sum(own.file_size for own in members), MAX_BYTES, "bytes unpacked")
            return self._read_workbook().encode("utf-8-sig")
        found = [own for own in members if Path(own.filename).name == "annotations.xml"]
        if len(found) != 1:
            raise InputError(
                f"{self.path} is a ZIP archive ({listing(names, 4)}), but no .xlsx workbook and no "
                "export of 'CVAT for video 1.1'. Unpack it if it holds the track. An OpenDocument "
                f"sheet or a NumPy .npz isn't read. {EXPORT}"
            )
        self.check_limit(found[0].file_size, MAX_BYTES, "bytes unpacked")
        return archive.open(found[0]).read(found[0].file_size + 1)

    def _read_workbook(self) -> str:
        import openpyxl

        # Given a stream, openpyxl doesn't judge by the suffix. It warns of styles that it drops.
        with self.path.open("rb") as stream, FILTERS_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()
                rows, size, width, text = [], 0, 2, io.StringIO()
                for row in sheet.values:
                    rows.append([" ".join(c.split()) if isinstance(c, str) else c for c in row])
                    size += sum(len(str(cell)) for cell in row if cell is not None)
                    width = max(width, len(row))
                    self.check_limit(len(rows), MAX_ROWS, "rows")
                    self.check_limit(size + width * len(rows), MAX_BYTES // 8, "characters a sheet")
                # A sheet stores nothing for the empty cells that end a row.
                csv.writer(text).writerows(row + [None] * (width - len(row)) for row in rows)
                if Table(self.path, text.getvalue().splitlines()).bare_columns:
                    if len(sheets) > 1:
                        self.notes.append(f"Sheet {sheet.title!r} was read, of {len(sheets)}.")
                    return text.getvalue()
        raise InputError(f"{self.path} has no sheet with rows of numbers")
