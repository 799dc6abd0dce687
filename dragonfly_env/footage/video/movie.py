"""Video files, through OpenCV. Seeking is inexact, so frames are always decoded in order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import cv2
import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.video.source import Frames, Source

# FFmpeg "decodes" a text file, by drawing it.
_TEXT_CODEC = int.from_bytes(b"ansi", "little")
_GRAY_16_BITS = int.from_bytes(b"Y1\x00\x10", "little")


class Movie(Source):
    """Whatever OpenCV decodes, turned upright."""

    def survey(self) -> None:
        with self._capture() as capture:
            promised, fps = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
            milliseconds = []
            while capture.grab():
                milliseconds.append(capture.get(cv2.CAP_PROP_POS_MSEC))
        self.count = len(milliseconds)
        if not self.count:
            raise InputError(f"no frame of {self.path} decodes. Convert it to H.264 in an MP4.")
        self.fps = fps if 0 < fps < float("inf") else None
        times = (np.array(milliseconds) - milliseconds[0]) / 1000
        # Some containers give no times, and others round them to a millisecond.
        is_timed = self.fps and (np.diff(times) > 0).all()
        if is_timed and np.abs(times - np.arange(self.count) / fps).max() > 1e-3:
            self.times = times
        if promised > self.count:
            self.fall_short_of(round(promised))
        self.survey_pixels()

    def decode(self, numbers: Iterable[int]) -> Frames:
        with self._capture() as capture:
            grabbed = 0
            for number in numbers:
                while grabbed <= number and capture.grab():
                    grabbed += 1
                is_decoded, frame = capture.retrieve()
                if grabbed <= number or not is_decoded:
                    raise InputError(f"frame {number} of {self.path} doesn't decode")
                yield frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    @contextmanager
    def _capture(self) -> Iterator[cv2.VideoCapture]:
        capture = cv2.VideoCapture(str(self.path), cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened() or capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
                raise InputError(self._why_unreadable())
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            if capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GRAY_16_BITS:
                capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
            yield capture
        finally:
            capture.release()

    def _why_unreadable(self) -> str:
        with self.path.open("rb") as stream:
            head = stream.read(8)
        if not head:
            return f"{self.path} is empty"
        if head[4:] == b"ftyp":
            return (
                f"{self.path} has no index that can be read. An MP4 or MOV file keeps its index "
                "at the end, so this one was probably cut short. Copy or export it again."
            )
        return (
            f"{self.path} is not a video that OpenCV can decode. Give a video file, a folder of "
            "images, a TIFF stack or a .npy array."
        )
