"""The base class of every kind of video, which gives its size, its hash and its frames."""

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env.utils.errors import InputError

Frames = Generator[np.ndarray, None, None]
Stamp = tuple[int, int, int]

# Deep frames that would span less of the gray scale, as a thermal camera's do, are stretched.
_LEAST_CONTRAST = 1 / 8
# Footage with more pixels is not decoded just to be opened, so that a refusal of its size is quick.
LARGE_PIXELS = 2**28


def stamp(file: Path) -> Stamp:
    """A file's size and times, which change when it is written to."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Source(ABC):
    """Frames on disk. It holds no pixels and no open file, so it can be pickled.

    Attributes:
        count, height, width: of the frames that really decode.
        fps: the frame rate, where the file states one.
        times: each frame's own time in seconds, where the rate varies.
        names: each frame's file name, for a folder of images.
        notes: what was chosen for the user.
        damage: a sentence on the frames that seem to be missing, if any do.
        first_lost: the frame at which some seem to be missing, so that later ones are misnumbered.
        digest: a hash of the files' content.
        checksums: one for each file, by which two folders find images in common.
        decoding: names a way of decoding whose pixels differ from the usual way's.
    """

    count: int
    height: int
    width: int
    digest: str
    fps: float | None = None
    times: np.ndarray | None = None
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    damage: str = ""
    first_lost: int | None = None
    decoding: str = ""

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path = path
        self.files = tuple(files)
        self._stamps = [stamp(file) for file in files]
        self.digest, self.checksums = self._hash()
        self.survey()

    @abstractmethod
    def survey(self) -> None:
        """Set the attributes. This is called once, when the source is opened."""

    @abstractmethod
    def decode(self, numbers: Iterable[int]) -> Frames:
        """Yield the frames with these ascending numbers: gray, RGB or RGBA, of any type."""

    def read(self, numbers: Iterable[int], *, color: bool) -> Frames:
        """Yield the frames with these ascending numbers as uint8, gray or RGB."""
        self._check_unchanged()
        for frame in map(_without_alpha, self.decode(numbers)):
            if frame.dtype != np.uint8:
                low, high = self.levels
                shifted = np.nan_to_num(frame.astype(float)).clip(low, high) - low
                frame = np.rint(shifted * (255 / (high - low)))
            frame = np.require(frame, np.uint8, ["C", "O", "W"])
            if color != (frame.ndim == 3):
                frame = cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB if color else cv2.COLOR_RGB2GRAY)
            yield frame

    def survey_pixels(self) -> None:
        """Take the size from the first frame, and note the scale of frames of more than 8 bits."""
        [first] = self.decode([0])
        if first.ndim not in (2, 3) or not first.size or first.dtype.kind not in "buif":
            raise InputError(
                f"{self.path} is damaged or holds no pictures: its first frame is {first.dtype} "
                f"of shape {first.shape}"
            )
        self.height, self.width = first.shape[:2]
        if first.dtype == np.uint8:
            self.levels = (0, 255)
        elif self.count * self.height * self.width > LARGE_PIXELS:
            self.notes += (f"The {first.dtype} values of all frames are scaled to 0 to 255.",)
        else:
            low, high = self.levels
            self.notes += (f"The {first.dtype} values {low:g} to {high:g} became 0 to 255.",)

    @cached_property
    def levels(self) -> tuple[float, float]:
        """The stored values that become 0 and 255: one scale that fits all frames."""
        low, high, darkest, brightest = 0.0, 0.0, np.inf, -np.inf
        for frame in map(_without_alpha, self.decode(range(self.count))):
            values = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
            low, high = min(low, values.min().item()), max(high, values.max().item())
            # A median takes out the hot and the dead pixels.
            smooth = cv2.medianBlur(np.ascontiguousarray(values), 3)
            darkest = min(darkest, smooth.min().item())
            brightest = max(brightest, smooth.max().item())
        if frame.dtype.kind in "fb" and high < 16:
            high = max(high, 1)
        else:
            # A camera's 10, 12 or 14 bits lie in the low end of a file's 16.
            high = 2 ** max(8, int(high).bit_length()) - 1
        if 0 < brightest - darkest < _LEAST_CONTRAST * (high - low):
            return darkest, brightest
        return low, high

    def lose(self, frame: int, cause: str) -> None:
        """Record that frames are missing at `frame`, so that a track of them all is out of step."""
        advice = f"Use a whole copy, or keep what comes before with stop_frame={frame}"
        self.first_lost = frame
        self.damage = f"{self.path.name} {cause}. {advice} and frame_offset=0."

    def fall_short_of(self, promised: int) -> None:
        """Record that the header promises more frames than there are."""
        self.damage = (
            f"{self.path.name} decodes as far as frame {self.count - 1}, though its header "
            f"promises {promised} frames. Trimming or a longer soundtrack can cause that. If the "
            "file was cut short, its last frame may be damaged."
        )

    def _hash(self) -> tuple[str, tuple[int, ...]]:
        state, checksums = hashlib.sha256(), []
        for file in self.files:
            with file.open("rb") as stream:
                crc = 0
                while block := stream.read(2**20):
                    state.update(block)
                    crc = zlib.crc32(block, crc)
                checksums.append(stream.tell() << 32 | crc)
        return state.hexdigest(), tuple(checksums)

    def _check_unchanged(self) -> None:
        try:
            stamps = [stamp(file) for file in self.files]
            if stamps != self._stamps and self._hash()[0] != self.digest:
                raise InputError(f"{self.path} has changed since it was loaded. Load it again.")
        except OSError as error:
            raise InputError(
                f"{error.filename} was there when it was loaded, and can't be read now "
                f"({error.strerror}). Put it back, or load it from its new place."
            ) from error
        self._stamps = stamps


def _without_alpha(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 2 else frame[..., 0] if frame.shape[2] < 3 else frame[..., :3]
