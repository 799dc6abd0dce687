"""A track file, as bytes, as text and as a table, within limits."""

import csv
import io
import re
import threading
import warnings
import zipfile
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from dragonfly_env.footage.tracks.table import Table
from dragonfly_env.footage.tracks.track import Marker, listing
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading

MAX_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000
MAX_LINE_CHARACTERS = 250_000

EXPORT = "Export the positions as a table with the columns frame, x and y."
_MASKS = f"Segmentation masks aren't read as a track. {EXPORT}"
_YOLO = (
    "If it has a file for each frame, as YOLO's labels do, export them as one table with the "
    "columns frame, id, cx, cy, w and h, and give scale=(width, height) of the video. If one of "
    "its files holds the whole track, give that."
)
# Files that are given as a track and are something else, by their first bytes.
_OTHER_KINDS: dict[tuple[bytes, ...], str] = {
    (b"RIFF", b"\x1aE\xdf\xa3"): "a video. Are the video and the track swapped?",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted workbook. Save it as .xlsx or CSV.",
    (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"GIF8"): f"an image. {_MASKS}",
    (b"\x93NUMPY",): "a NumPy array. Save its positions with numpy.savetxt, or give them to Task.",
    (b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ"): "compressed. Unpack it first.",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"a pickle, which may run code. {EXPORT}",
    (b"PAR1\x15", b"ARROW1\0"): f"a Parquet or Arrow file. {EXPORT}",
    (b"PK\x05\x06",): "an empty ZIP archive.",
}
# A track is nearly all digits, which is too little to tell a hundred code pages apart by.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
# A row of MOTS: frame, id, class, height, width and a run-length code.
_MASK_ROW = re.compile(r"(\d+ ){5}(?=\S*[:-o])[0-o]{8,}\s")
# Python's warning filters are global, so two threads must not change them at once.
_FILTERS_LOCK = threading.Lock()


class TrackFile:
    """An open track file, which each format's reader is given.

    Attributes:
        signature: the first bytes.
        notes: what was chosen for the user in opening it.
    """

    def __init__(self, path: Path, missing: Marker = None) -> None:
        self.path, self._missing = path, missing
        self.notes: list[str] = []
        with reading(path, "a track"):
            if path.is_dir():
                raise InputError(f"track {path} is a folder. {_advice_on_folder(path)}")
            with path.open("rb") as stream:
                self.signature = stream.read(8)
        if not self.signature:
            raise InputError(f"{path} is empty")
        if path.suffix.lower() == ".slp":
            raise InputError(f"{path} is a SLEAP project. In SLEAP, use Export Analysis CSV.")
        for starts, kind in _OTHER_KINDS.items():
            if (b"RIFF" if self.signature[4:] == b"ftyp" else self.signature).startswith(starts):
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
        is_zip = self.signature.startswith(b"PK\x03\x04")
        content = self._unzip() if is_zip else self.path.read_bytes()
        if content is None:
            return self._workbook_lines()
        text = from_bytes(content, cp_isolation=_ENCODINGS, threshold=99).best()
        if text is None:
            raise InputError(f"{self.path} is not text. Export the track as CSV.")
        matches = _LINE.finditer(str(text).replace("\0", "\ufffd"))
        lines = [match[0] for match in islice(matches, MAX_ROWS + 1)]
        self.check_limit(len(lines), MAX_ROWS, "rows")
        return lines

    @cached_property
    def beginning(self) -> str:
        """The first lines that aren't blank, or "" for HDF5 and MATLAB files."""
        if self.signature.startswith((b"\x89HDF", b"MATLAB ")):
            return ""
        lines = islice((line for line in self.lines if not line.isspace()), 3)
        return "\n".join(line.strip() for line in lines) + "\n"

    @cached_property
    def table(self) -> Table:
        """The lines as rows and columns."""
        if _MASK_ROW.match(self.beginning):
            raise InputError(f"{self.path} holds run-length masks, as in MOTS. {_MASKS}")
        longest = max(map(len, self.lines), default=0)
        self.check_limit(longest, MAX_LINE_CHARACTERS, "characters a line")
        return Table(self.path, self.lines, self._missing)

    def _unzip(self) -> bytes | None:
        """The annotations in CVAT's ZIP archive, or None if the archive is a workbook."""
        with (
            reading(self.path, "a ZIP archive or a workbook"),
            zipfile.ZipFile(self.path) as zipped,
        ):
            members = [member for member in zipped.infolist() if not member.is_dir()]
            names = [member.filename for member in members]
            if any(name.startswith("xl/") for name in names):
                self.check_limit(sum(own.file_size for own in members), MAX_BYTES, "bytes unpacked")
                return None
            found = [own for own in members if Path(own.filename).name == "annotations.xml"]
            if len(found) != 1:
                raise InputError(f"{self.path} is {_kind_of_archive(names)}")
            self.check_limit(found[0].file_size, MAX_BYTES, "bytes unpacked")
            with zipped.open(found[0]) as stream:
                return stream.read(found[0].file_size + 1)

    def _workbook_lines(self) -> list[str]:
        import openpyxl

        # Given a stream, openpyxl doesn't judge by the suffix. It warns of styles that it drops.
        with (
            reading(self.path, "an .xlsx workbook"),
            self.path.open("rb") as stream,
            _FILTERS_LOCK,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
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


def _advice_on_folder(path: Path) -> str:
    suffixes = [file.suffix.lower() for file in islice(path.iterdir(), 100)]
    if suffixes and set(suffixes) <= {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"}:
        return f"It holds only images. {_MASKS}"
    return _YOLO if suffixes.count(".txt") > 1 else "Give the file in it that holds the track."


def _kind_of_archive(names: list[str]) -> str:
    if "content.xml" in names:
        return "an OpenDocument file. Save it as .xlsx or CSV."
    if names and all(name.endswith(".npy") for name in names):
        return f"a NumPy .npz archive. {EXPORT}"
    return (
        f"a ZIP archive ({listing(names, 4)}), and not an export of 'CVAT for video 1.1'. Unpack "
        "it, and give the file that holds the track."
    )
