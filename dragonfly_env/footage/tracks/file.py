"""A track file, as bytes, as text and as a table, within limits."""

import csv
import io
import re
import threading
import warnings
import zipfile
from functools import cached_property
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from dragonfly_env.footage.tracks.cells import listing
from dragonfly_env.footage.tracks.table import Table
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
