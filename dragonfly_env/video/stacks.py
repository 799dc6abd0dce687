"""Files that hold frames as an array: TIFF stacks and NumPy's .npy."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import reading
from dragonfly_env.video.source import Frames, Source

MAX_FRAME_PIXELS = 2**28


class ArrayFile(Source):
    """A .npy file of `(N, H, W)`, or `(N, H, W, C)` with gray, RGB or RGBA channels."""

    def survey(self) -> None:
        frames = self._map()
        has_channels = frames.ndim == 4 and frames.shape[3] <= 4
        is_stack = frames.ndim == 3 and frames.shape[2] > 4
        if frames.dtype.kind not in "buif" or not frames.size or not (is_stack or has_channels):
            raise InputError(
                f"{self.path} must hold numbers of shape (N, H, W) or (N, H, W, 3), "
                f"not {frames.dtype} of shape {frames.shape}"
            )
        self.count = len(frames)
        self.survey_pixels()

    def decode(self, numbers: Iterable[int]) -> Frames:
        for number in numbers:
            # A map for each frame, so that those already read don't stay resident.
            yield np.array(self._map()[number])

    def _map(self) -> np.ndarray:
        with reading(self.path, "an array of frames"):
            return np.load(self.path, mmap_mode="r", allow_pickle=False)


class TiffStack(Source):
    """A TIFF with a page a frame, or with one page that stands for all frames of a stack."""

    def survey(self) -> None:
        with self._open() as tiff:
            page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
            if page.size > MAX_FRAME_PIXELS:
                raise InputError(f"{self.path} has frames of over {MAX_FRAME_PIXELS:,} values")
            promised = self._promised_frames(tiff)
            self._offset = None
            has_one_page = imagej or self._only_series(tiff).is_truncated
            if promised > len(tiff.pages) and page.is_contiguous and has_one_page:
                self._offset = page.dataoffsets[0]
                self.count = min(promised, (tiff.filehandle.size - self._offset) // page.nbytes)
            else:
                last = tiff.pages[-1]
                is_cut = last.dataoffsets[-1] + last.databytecounts[-1] > tiff.filehandle.size
                self.count = len(tiff.pages) - is_cut
                promised = max(promised, len(tiff.pages))
            if self.count < promised:
                self.fall_short_of(promised)
            interval = imagej.get("finterval", 0)
            in_seconds = interval and imagej.get("tunit", "sec") in ("s", "sec")
            self.fps = 1 / interval if in_seconds else imagej.get("fps") or None
        self.survey_pixels()

    def decode(self, numbers: Iterable[int]) -> Frames:
        with self._open() as tiff:
            first = tiff.pages.first
            for number in numbers:
                if self._offset is not None:
                    tiff.filehandle.seek(self._offset + number * first.nbytes)
                    dtype = first.dtype.newbyteorder(tiff.byteorder)
                    frame = tiff.filehandle.read_array(dtype, first.size).reshape(first.shape)
                elif (page := tiff.pages[number]).shape == first.shape:
                    frame = page.asarray()
                else:
                    raise InputError(f"page {number} of {self.path} differs in size from the first")
                yield _displayed(frame, first)

    def _only_series(self, tiff: Any) -> Any:
        """The first series of pages, unless the others are recordings of their own."""
        stacks = [own for own in tiff.series if own.size > own.keyframe.size]
        if len(tiff.series) > 1 and stacks:
            if tiff.is_ome or any(own.is_truncated for own in stacks):
                raise InputError(
                    f"{self.path} holds {len(tiff.series)} series of images, such as the positions "
                    "of a microscope's stage. Save the one that you tracked as a file of its own."
                )
            # A recording that is written in batches has a series for each.
            self.notes += (f"The {len(tiff.series)} series of {self.path.name} were joined.",)
        return tiff.series[0]

    def _promised_frames(self, tiff: Any) -> int:
        if imagej := tiff.imagej_metadata:
            sizes = {axis: imagej.get(axis, 1) for axis in ("frames", "slices", "channels")}
        else:
            sizes = tiff.series[0].sizes
            sizes = {axis: sizes[axis] for axis in sizes.keys() - {"height", "width", "sample"}}
        if len(long := [f"{size} {axis}" for axis, size in sorted(sizes.items()) if size > 1]) > 1:
            raise InputError(
                f"{self.path} is a hyperstack ({' × '.join(long)}). Save one channel and one "
                "slice, or their projection."
            )
        return max(math.prod(sizes.values()), (imagej or {}).get("images", 1))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import tifffile

        with reading(self.path, "a TIFF stack"), tifffile.TiffFile(self.path) as tiff:
            try:
                yield tiff
            except (ValueError, ImportError) as error:
                if "imagecodecs" not in str(error):
                    raise
                extra = "needs an extra for its compression: pip install 'dragonfly-env[tiff]'"
                raise InputError(f"{self.path} {extra}") from error


def _displayed(frame: np.ndarray, page: Any) -> np.ndarray:
    """The frame as a viewer shows it, with channels last."""
    if page.axes[0] == "S":
        return np.moveaxis(frame, 0, -1)
    if page.photometric.name == "PALETTE" and frame.dtype == np.uint8:
        return (page.colormap.T >> 8).astype(np.uint8)[frame]
    if page.photometric.name == "MINISWHITE" and frame.dtype.kind in "bu":
        return ~frame
    return frame
