"""A track file, as bytes, as text and as a table, within limits."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from dragonfly_env.errors import InputError
from dragonfly_env.footage.files import reading
from dragonfly_env.footage.tracks.table import Table

MAX_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000
MAX_LINE_CHARACTERS = 250_000

# A track is nearly all digits, which is too little to tell a hundred code pages apart by.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class TrackFile:
    """What a reader is handed.

    Attributes:
        signature: the first bytes.
        notes: what was chosen for the user in opening it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        if path.is_dir():
            raise InputError(f"track {path} is a folder. Give the file in it that holds the track.")
        with reading(path, "a track"), path.open("rb") as stream:
            self.signature = stream.read(8)
        if not self.signature:
            raise InputError(f"{path} is empty")
        if self.signature[4:] == b"ftyp" or self.signature.startswith((b"RIFF", b"\x1aE\xdf\xa3")):
            raise InputError(f"track {path} is a video. Are the video and the track swapped?")
        if self.signature.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{path} is an old or encrypted workbook. Save it as .xlsx or CSV.")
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
        """The lines of a text file with their ends, or a workbook's rows as lines of CSV."""
        if self.signature.startswith(b"PK\x03\x04"):
            return self._workbook_lines()
        text = from_bytes(self.path.read_bytes(), cp_isolation=_ENCODINGS, threshold=99).best()
        if text is None:
            raise InputError(f"{self.path} is not text. Export the track as CSV.")
        matches = _LINE.finditer(str(text).replace("\0", "\ufffd"))
        lines = [match[0] for match in islice(matches, MAX_ROWS + 1)]
        self.check_limit(len(lines), MAX_ROWS, "rows")
        return lines

    @cached_property
    def table(self) -> Table:
        """The lines as rows and columns."""
        longest = max(map(len, self.lines), default=0)
        self.check_limit(longest, MAX_LINE_CHARACTERS, "characters a line")
        return Table(self.path, self.lines)

    def _workbook_lines(self) -> list[str]:
        import openpyxl

        # Given a stream, openpyxl doesn't judge by the suffix. It warns of styles that it drops.
        with (
            reading(self.path, "an .xlsx workbook"),
            self.path.open("rb") as stream,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", UserWarning)
            unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            self.check_limit(unpacked, MAX_BYTES, "bytes unpacked")
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()
                lines = self._as_csv(sheet.values)
                if len(Table(self.path, lines).bare_columns):
                    if len(sheets) > 1:
                        self.notes.append(f"Sheet {sheet.title!r} was read, of {len(sheets)}.")
                    return lines
        raise InputError(f"{self.path} has no sheet with rows of numbers")

    def _as_csv(self, rows: Iterable[tuple[Any, ...]]) -> list[str]:
        lines: list[tuple[str, int]] = []
        size, width = 0, 2
        for row in rows:
            line = io.StringIO()
            cells = [" ".join(cell.split()) if isinstance(cell, str) else cell for cell in row]
            csv.writer(line, lineterminator="").writerow(cells + [None] * (2 - len(row)))
            lines.append((line.getvalue(), max(len(row), 2)))
            size, width = size + len(line.getvalue()) - len(row), max(width, len(row))
            self.check_limit(len(lines), MAX_ROWS, "rows")
            self.check_limit(size + width * len(lines), MAX_BYTES // 8, "characters in a sheet")
        # A sheet stores nothing for the empty cells that end a row.
        return [f"{text}{',' * (width - count)}\n" for text, count in lines]
