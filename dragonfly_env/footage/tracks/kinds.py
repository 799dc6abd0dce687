"""Files that are given as a track and are something else. Each is refused as what it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dragonfly_env.utils.errors import InputError

EXPORT = "Export the positions as a table with the columns frame, x and y."
MASKS = (
    "Segmentation masks aren't read as a track. Export each mask's center or box as a table with "
    "the columns frame, x and y."
)

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_SIGNATURES: dict[tuple[bytes, ...], str] = {
    (b"RIFF", b"\x1aE\xdf\xa3"): "a video. Are the video and the track swapped?",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted workbook. Save it as .xlsx or CSV.",
    (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"GIF8"): f"an image. {MASKS}",
    (b"\x93NUMPY",): "a NumPy array. Save its positions with numpy.savetxt, or give them to Task.",
    (b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ"): "compressed. Unpack it first.",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"a pickle, which may run code. {EXPORT}",
    (b"PAR1\x15", b"ARROW1\0"): f"a Parquet or Arrow file. {EXPORT}",
    (b"PK\x05\x06",): "an empty ZIP archive.",
}


def check_signature(path: Path, signature: bytes) -> None:
    """Refuse a file whose first bytes show that it holds no track that can be read."""
    start = b"RIFF" if signature[4:] == b"ftyp" else signature
    for starts, kind in _SIGNATURES.items():
        if start.startswith(starts):
            raise InputError(f"track {path} is {kind}")


def refuse_folder(path: Path, names: Sequence[str]) -> NoReturn:
    """Refuse a folder that holds files with these `names`."""
    advice = "Give the file in it that holds the track."
    if names and all(name.lower().endswith(_IMAGE_SUFFIXES) for name in names):
        advice = f"It holds only images. {MASKS}"
    raise InputError(f"track {path} is a folder. {advice}")


def refuse_archive(path: Path, names: Sequence[str]) -> NoReturn:
    """Refuse a ZIP archive with these members, which is neither a workbook nor CVAT's export."""
    if "content.xml" in names:
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or CSV.")
    if names and all(name.endswith(".npy") for name in names):
        raise InputError(f"{path} is a NumPy .npz archive. {EXPORT}")
    listed = ", ".join(repr(name[:80]) for name in names[:4]) + (", …" if len(names) > 4 else "")
    raise InputError(
        f"{path} is a ZIP archive ({listed}), and not an export of 'CVAT for video 1.1'. Unpack "
        "it, and give the file that holds the track."
    )
