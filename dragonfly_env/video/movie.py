"""Video files, through OpenCV. Seeking is inexact, so frames are always decoded in order."""

import json
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from dragonfly_env.utils.cache import disk_cache
from dragonfly_env.utils.errors import InputError
from dragonfly_env.video import source
from dragonfly_env.video.source import Frames, Source

# FFmpeg "decodes" a text file, by drawing it.
_TEXT_CODEC = int.from_bytes(b"ansi", "little")
_GRAY_16_BITS = int.from_bytes(b"Y1\x00\x10", "little")
# 16-bit gray and RGB with the high byte first, as in a MOV file. OpenCV keeps only that byte.
_BIG_ENDIAN = [int.from_bytes(tag, "little") for tag in (b"\x10\x001Y", b"0RGB")]

# Part of the disk cache's key. Raise it with any change to what `_measure` returns.
_SURVEY_VERSION = 3
_FRAMES_CHECKED = 4
_MOST_FRAMES_RETRIED = 300

Matrix = tuple[int, int, int, int]
"""The signs a, b, c, d that show a stored pixel (x, y) at (a·x + c·y, b·x + d·y)."""

_UPRIGHT: Matrix = (1, 0, 0, 1)
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_VIDEO_CHUNK = re.compile(rb"\d\dd[bc]")
# With more uneven steps than this share, the rate varies.
_MOST_UNEVEN = 0.05
# A decoder holds back at most this many frames to reorder them.
_REORDER_DEPTH = 16
_NO_INDEX = "has no index that can be read, as if it was cut short. Copy or export it again."
_NO_VIDEO = "is not a video that OpenCV can decode, nor a TIFF stack or a .npy array."
_MIRRORED = (
    "The video is mirrored as its metadata asks, which is how a player shows it. Some tracking "
    "tools ignore that, so check the track with `dragonfly-track inspect`."
)


class Movie(Source):
    """Whatever OpenCV decodes, turned and mirrored as a player shows it."""

    _is_skimmed = _breaks_off = _decodes_packets = False

    def survey(self) -> None:
        self._matrix = a, b, c, d = _display_matrix(self.path)
        self._is_mirrored = a * d < b * c
        decoder = f"OpenCV {cv2.__version__}{'' if _has_ffmpeg() else ' without FFmpeg'}"
        key = f"video survey {_SURVEY_VERSION}, {decoder}, {self.digest}"
        for name, value in json.loads(disk_cache.fetch(key, self._measure).item()).items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        if self._is_mirrored:
            self.notes += (_MIRRORED,)
        if self._decodes_packets or self._is_mirrored:
            self.decoding = "deep or mirrored"
        times = (np.array(self._milliseconds) - self._milliseconds[0]) / 1000
        # Some containers give no times, and others round them to a millisecond.
        rate = self.fps or 0
        is_timed = rate and (np.diff(times) > 0).all()
        if is_timed and np.abs(times - np.arange(self.count) / rate).max() > 1e-3:
            self.times = times
        if self._promised != self.count:
            self._find_damage()

    def decode(self, numbers: Iterable[int]) -> Frames:
        with self._capture(packets=self._decodes_packets) as capture:
            grabbed = 0
            for number in numbers:
                while grabbed <= number and capture.grab():
                    grabbed += 1
                frame = self._retrieve(capture) if grabbed > number else None
                time = capture.get(cv2.CAP_PROP_POS_MSEC)
                if frame is None or (self._is_skimmed and time != self._milliseconds[number]):
                    raise InputError(
                        f"frame {number} of {self.path} doesn't decode, so the file is damaged at "
                        "or before it. Copy it again, or keep the frames before with stop_frame=."
                    )
                yield frame

    def _measure(self) -> bytes:
        """Set the attributes that take decoding to find, and return them as JSON."""
        known = set(vars(self))
        with self._capture() as capture:
            self._promised, fps = map(capture.get, (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS))
            is_big_endian = capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) in _BIG_ENDIAN
            area = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            is_large = self._promised * area > source.LARGE_PIXELS
            milliseconds = self._skim() if is_large and _has_ffmpeg() else ()
            self._is_skimmed = bool(milliseconds)
            if not milliseconds:
                milliseconds = tuple(_grab_all(capture))
                retries = int(np.clip(self._promised - len(milliseconds), 0, _MOST_FRAMES_RETRIED))
                self._breaks_off = any(capture.grab() for _ in range(retries))
        if not milliseconds:
            raise InputError(f"no frame of {self.path} decodes. Convert it to H.264 in an MP4.")
        self._milliseconds, self.count = milliseconds, len(milliseconds)
        self.fps = fps if 0 < fps < float("inf") else None
        self._decodes_packets = is_big_endian and _has_ffmpeg() and self._needs_low_bytes()
        self.survey_pixels()
        return json.dumps({name: vars(self)[name] for name in vars(self).keys() - known}).encode()

    def _skim(self) -> tuple[float, ...]:
        """The times of a large video's packets, if they stand for its frames one to one.

        Reading packets takes a small part of the time that decoding them does. The frames at both
        ends are checked here, and each of the others when it is decoded.
        """
        with self._capture(packets=True) as capture:
            times = sorted(_grab_all(capture))
        steps = np.diff(times)
        if len(steps) < _FRAMES_CHECKED or not steps.min() > np.median(steps) / 4:
            return ()
        if len(times) != self._promised and _find_loss(np.array(times)):
            return ()
        with self._capture() as capture:
            if list(islice(_grab_all(capture), _FRAMES_CHECKED)) != times[:_FRAMES_CHECKED]:
                return ()
            capture.set(cv2.CAP_PROP_POS_MSEC, times[-_FRAMES_CHECKED])
            last = list(_grab_all(capture))
        return tuple(times) if last and last == times[-len(last) :] else ()

    def _needs_low_bytes(self) -> bool:
        """Whether the high bytes alone are dark or flat, and the packets can be decoded here."""
        [frame] = self.decode([0])
        if frame.max() > 64 and np.ptp(frame) >= 32:
            return False
        with self._capture(packets=True) as capture:
            return capture.grab() and _decode_packet(capture) is not None

    def _retrieve(self, capture: cv2.VideoCapture) -> np.ndarray | None:
        frame = _decode_packet(capture) if self._decodes_packets else capture.retrieve()[1]
        if frame is None:
            return None
        if self._decodes_packets or self._is_mirrored or not _has_ffmpeg():
            a, b, c, d = self._matrix
            frame = np.ascontiguousarray(frame[::d, ::a] if a else frame.swapaxes(0, 1)[::b, ::c])
        return frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def _find_damage(self) -> None:
        """Explain why the header's count of frames is not the number that decode."""
        short = round(self._promised) - self.count
        loss = _find_loss(np.array(self._milliseconds))
        # An AVI file's frames have no times of their own, so a loss leaves no hole in them.
        place = _frames_before_break(self.path) if short > 0 else None
        if place is not None and place < self.count:
            loss = place, short
        if loss:
            lack = f"lacks about {loss[1]} frames, the first at frame {loss[0]}"
            self.lose(loss[0], f"{lack}. It is damaged there, or the camera dropped them")
        elif self._breaks_off:
            self.lose(self.count, f"is damaged at frame {self.count}, and is read only that far")
        elif short > 0:
            self.fall_short_of(round(self._promised))

    @contextmanager
    def _capture(self, *, packets: bool = False) -> Iterator[cv2.VideoCapture]:
        """Open the file to give frames, or with `packets` to give them undecoded."""
        settings = [cv2.CAP_PROP_FORMAT, -1] if packets else []
        backend = cv2.CAP_FFMPEG if _has_ffmpeg() else cv2.CAP_ANY
        with opencv_name(self.path) as name:
            capture = cv2.VideoCapture(name, backend, settings)
        try:
            if not capture.isOpened() or capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
                is_mp4 = np.fromfile(self.path, np.uint8, 8)[4:].tobytes() == b"ftyp"
                raise InputError(f"{self.path} {_NO_INDEX if is_mp4 else _NO_VIDEO}")
            # OpenCV takes a mirror for a turn, and would turn a packet as if it were a picture.
            is_turned = _has_ffmpeg() and not (packets or self._is_mirrored)
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, int(is_turned))
            if capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GRAY_16_BITS:
                capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
            yield capture
        finally:
            capture.release()


@contextmanager
def opencv_name(path: Path) -> Iterator[str]:
    """A name by which OpenCV can open a file or a folder. One that isn't UTF-8 would crash it."""
    # FFmpeg takes a relative path with a colon for a URL.
    name = str(path.absolute())
    if name == name.encode(errors="replace").decode():
        yield name
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield f"/dev/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _has_ffmpeg() -> bool:
    """OpenCV's wheels for Intel Macs lack it since 4.13, and decode with AVFoundation."""
    return cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG)


def _grab_all(capture: cv2.VideoCapture) -> Iterator[float]:
    """Step through the remaining frames, and yield each one's time in milliseconds."""
    while capture.grab():
        yield capture.get(cv2.CAP_PROP_POS_MSEC)


def _decode_packet(capture: cv2.VideoCapture) -> np.ndarray | None:
    """The 16-bit frame, gray or BGR, in a packet that is a PNG image or uncompressed."""
    packet = capture.retrieve()[1]
    if packet is None:
        return None
    content = packet.tobytes()
    height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
    if content.startswith(b"\x89PNG"):
        frame = cv2.imdecode(packet, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        return frame if frame is not None and frame.shape[:2] == (height, width) else None
    if len(content) not in (2 * height * width, 6 * height * width):
        return None
    values = np.frombuffer(content, ">u2").astype(np.uint16).reshape(height, width, -1)
    return values[..., 0] if values.shape[2] == 1 else values[..., ::-1]


def _display_matrix(path: Path) -> Matrix:
    """How an MP4 or MOV file asks that its first video track be turned or mirrored."""
    with path.open("rb") as stream:
        while len(header := stream.read(16)) == 16:
            size, kind, long_size = struct.unpack(">I4sQ", header)
            size, skipped = (long_size, 16) if size == 1 else (size, 8)
            room = path.stat().st_size - stream.tell() + 16
            if not skipped <= size <= room or not kind.isascii():
                break
            # These two boxes hold others, which are read next.
            stream.seek((skipped if kind in (b"moov", b"trak") else size) - 16, 1)
            if kind == b"tkhd" and size >= 92:
                # A track's header ends with a 3×3 matrix and a size, which is 0 for sound.
                stream.seek(-44, 1)
                a, b, _, c, d, *_, width, _ = np.sign(np.fromfile(stream, ">i4", 11)).tolist()
                if width:
                    is_right_angle = (a and d and not (b or c)) or (b and c and not (a or d))
                    return (a, b, c, d) if is_right_angle else _UPRIGHT
    return _UPRIGHT


def _frames_before_break(path: Path) -> int | None:
    """How many frames of an AVI file precede the first place at which its chunks break off."""
    with path.open("rb") as stream:
        if stream.read(12)[8:] != b"AVI ":
            return None
        frames = 0
        while len(header := stream.read(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            if not _CHUNK_NAME.fullmatch(name):
                return frames
            frames += bool(size and _VIDEO_CHUNK.fullmatch(name))
            stream.seek(4 if name in (b"RIFF", b"LIST") else size + size % 2, 1)
    return None


def _find_loss(milliseconds: np.ndarray) -> tuple[int, int] | None:
    """Where a steady run of timestamps first skips frames, and how many it skips in all."""
    # The frames that are flushed from a decoder at the end may have no time, which reads as 0.
    times = milliseconds[: len(np.trim_zeros(milliseconds, "b"))]
    ordered = np.sort(times)
    steps = np.diff(ordered)
    if len(steps) < 3 or not np.median(steps) > 0:
        return None
    skipped = np.rint(steps / np.median(steps)) - 1
    if np.count_nonzero(skipped) > max(1, _MOST_UNEVEN * len(steps)):
        return None
    # A late frame that the next one makes up for is no loss.
    lasting = np.minimum.accumulate(skipped.cumsum()[::-1])[::-1]
    if lasting[-1] < 1:
        return None
    first = int((lasting > 0).argmax()) + 1
    misplaced = np.flatnonzero(times[:first] != ordered[:first])
    return int(misplaced[misplaced >= first - _REORDER_DEPTH].min(initial=first)), int(lasting[-1])
