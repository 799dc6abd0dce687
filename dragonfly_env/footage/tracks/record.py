"""The record that every reader yields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

_PER_ROW = ("points", "frames", "sizes", "confidence", "is_blank")


@dataclass(frozen=True)
class Track:
    """One object's rows, as its file gives them.

    Attributes:
        points: `(n, 2)`, each row's position or its box's center. NaN where there is none.
        frames: `(n,)`, counted from 0. None where rows simply follow one another.
        sizes: `(n, 2)`, each box's width and height.
        confidence: `(n,)`. NaN where a person placed the point.
        is_blank: `(n,)`, the rows of bare separators, which may be spacing or missing frames.
        images: the file name of the image that each row labels.
        is_complete: whether there is a row for each frame, though `frames` numbers them.
        may_count_from_1: whether the format leaves the first frame's number open.
        y_axis: `"down"` or `"up"`, or None where the format leaves it open.
        unit: of the coordinates, where the file names one that isn't the pixel.
        resolution: the width and height of the video that was labeled, where the file says.
        notes: what the reader chose for the user.
        doubts: what the file leaves open. Each is a warning, and the option that settles it.
        default_offset: the `frame_offset` that the file implies, and the reason for it.
        gives_corner: whether the file gives a box's top left corner, and not its center.
        is_guess: whether the columns' meaning was guessed from their numbers.
        advice: how a refusal about the columns ends, which for a guess is any refusal.
    """

    points: np.ndarray
    frames: np.ndarray | None = None
    sizes: np.ndarray | None = None
    confidence: np.ndarray | None = None
    is_blank: np.ndarray | None = None
    images: Sequence[str] = ()
    is_complete: bool = False
    may_count_from_1: bool = False
    y_axis: str | None = "down"
    unit: str = ""
    resolution: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[tuple[str, str], ...] = ()
    default_offset: tuple[int, str] | None = None
    gives_corner: bool = False
    is_guess: bool = False
    advice: str = ""

    @classmethod
    def of_boxes(cls, boxes: np.ndarray, **fields: Any) -> "Track":
        """From rows of `left, top, width, height`. A box with no area marks an absence."""
        is_box = (boxes[:, 2:] > 0).all(axis=1) & np.isfinite(boxes).all(axis=1)
        boxes = np.where(is_box[:, np.newaxis], boxes, np.nan)
        fields.setdefault("gives_corner", True)
        return cls(boxes[:, :2] + boxes[:, 2:] / 2, sizes=boxes[:, 2:], **fields)

    @property
    def is_labeled(self) -> np.ndarray:
        """Which rows have a position."""
        return ~np.isnan(self.points).any(axis=1)

    def take(self, rows: Any) -> "Track":
        """The track with only these rows."""
        arrays = {name: getattr(self, name) for name in _PER_ROW}
        taken: dict[str, Any] = {name: a[rows] for name, a in arrays.items() if a is not None}
        return replace(self, **taken)

    def without(self, is_absent: np.ndarray) -> "Track":
        """The same rows, with no position where `is_absent`."""
        return replace(self, points=np.where(is_absent[:, np.newaxis], np.nan, self.points))

    def noting(self, note: str) -> "Track":
        """The same track, with one more note."""
        return replace(self, notes=(*self.notes, note))

    def doubting(self, warning: str, *, unless: str = "") -> "Track":
        """The same track, with any `warning`, to be given `unless` the user gives that option."""
        return replace(self, doubts=(*self.doubts, (warning, unless))) if warning else self

    def split(self, owners: Sequence[str]) -> "Objects":
        """An object for each name in `owners`, which says whose each row is."""
        return {name: partial(self.take, rows) for name, rows in group_rows(owners).items()}


Objects = dict[str, Callable[[], Track]]
"""A file's objects by name. Only the one that the user selects is ever read in full."""


def group_rows(owners: Sequence[str]) -> dict[str, list[int]]:
    """The rows of each name, in the order that names first appear."""
    rows: dict[str, list[int]] = {}
    for row, owner in enumerate(owners):
        rows.setdefault(owner, []).append(row)
    return rows


def object_name(*parts: str) -> str:
    """Such as `mouse1/snout`. `select=` takes the whole, or any part that only one object has."""
    return "/".join(part for part in parts if part)
