"""The record that every reader yields, and the objects of a file, of which the user picks one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import truths
from dragonfly_env.footage.tracks.headings import is_true_if_seen

_PER_ROW = ("points", "frames", "sizes", "confidence", "is_blank", "rows")
GIVE_SCALE = (
    "give scale=, the number of the video's pixels in one unit (scale=1 takes them as written). "
    "Such positions may have axes of their own, so give y_axis= too ('up', as in EthoVision, or "
    "'down', as in an image), and origin= if their (0, 0) is not a corner of the frame."
)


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
        gives_corner: whether the file gives a box's top left corner, and not its center.
        resolution: the width and height of the video that was labeled, where the file says.
        default_offset: the `frame_offset` that the file implies, and the reason for it.
        notes: what the reader chose for the user.
        questions: each option that the file needs, with the refusal to give if it is left out.
        roles: the `columns=` that a plain table was read with.
        read_unused: reads a plain table's other columns, by name or number, for all objects.
        rows: `(n,)`, each row's place in those columns.
    """

    points: np.ndarray
    frames: np.ndarray | None = None
    sizes: np.ndarray | None = None
    confidence: np.ndarray | None = None
    is_blank: np.ndarray | None = None
    images: Sequence[str] = ()
    is_complete: bool = False
    may_count_from_1: bool = False
    gives_corner: bool = False
    resolution: tuple[float, float] | None = None
    default_offset: tuple[int, str] | None = None
    notes: tuple[str, ...] = ()
    questions: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, Any] = field(default_factory=dict)
    read_unused: Callable[[], dict[str | int, np.ndarray]] = dict
    rows: np.ndarray | None = None

    @classmethod
    def of_boxes(cls, boxes: np.ndarray, **fields: Any) -> "Track":
        """From rows of `left, top, width, height`. A box with no area marks an absence."""
        is_box = (boxes[:, 2:] > 0).all(axis=1) & np.isfinite(boxes).all(axis=1)
        boxes = np.where(is_box[:, np.newaxis], boxes, np.nan)
        return cls(boxes[:, :2] + boxes[:, 2:] / 2, sizes=boxes[:, 2:], gives_corner=True, **fields)

    @property
    def is_labeled(self) -> np.ndarray:
        """Which rows have a position."""
        return ~np.isnan(self.points).any(axis=1)

    @property
    def written(self) -> np.ndarray:
        """The positions as the file writes them, which for most boxes is their top left corner."""
        if self.gives_corner and self.sizes is not None:
            return (self.points - np.nan_to_num(self.sizes) / 2).round(9)
        return self.points.round(9)

    def unused_columns(self) -> dict[str | int, list[str]]:
        """The cells of this track's rows in the columns that were given no role."""
        return {name: cells[self.rows].tolist() for name, cells in self.read_unused().items()}

    def option(self, role: str, column: str | int | None) -> str:
        """The `columns=` that gives `column` this role, beside the roles that were given."""
        return f"columns={ {**self.roles, role: column} }"

    def take(self, rows: Any) -> "Track":
        """The track with only these rows."""
        arrays = {name: getattr(self, name) for name in _PER_ROW}
        taken: dict[str, Any] = {name: a[rows] for name, a in arrays.items() if a is not None}
        return replace(self, **taken)

    def without(self, is_absent: Any) -> "Track":
        """The same rows, with no position where `is_absent`."""
        return replace(self, points=np.where(is_absent[:, np.newaxis], np.nan, self.points))

    def without_markers(self, marker: tuple[float, float] | str | None) -> "Track":
        """Remove the positions that are infinite, that are (-1, -1), or that are `marker`."""
        is_marked = (self.written == -1).all(axis=1)
        # A box that slides over the frame's corner may really start at (-1, -1).
        if (~is_marked & (np.abs(self.written + 1) < 8).all(axis=1)).any():
            is_marked = (self.points == -1).all(axis=1)
        track = self.without(is_marked | np.isinf(self.points).any(axis=1))
        if not isinstance(marker, tuple):
            return track
        is_marked = np.isclose(track.written, marker, rtol=1e-9, atol=1e-9).all(axis=1)
        note = f"Positions at ({marker[0]:g}, {marker[1]:g}) count as not seen: {is_marked.sum()}."
        return track.without(is_marked).noting(note)

    def without_flagged(self, cells: list[str], name: str, hides: bool = False) -> "Track":
        """Remove the rows that a flag marks as not seen. It `hides` them, or its name says how."""
        values = truths(cells)
        if ((values > 0) & (values < 1)).any() or np.isnan(values).all():
            # MOT's visibility is the share that shows, and a hidden object's box is still right.
            return self.noting(f"{name[:80]!r} is not true or false, so it makes no gaps.")
        is_unseen = values == 0 if is_true_if_seen(name) and not hides else values > 0
        note = f"Rows that {name[:80]!r} marks as not seen are gaps."
        return self.without(is_unseen).noting(note) if is_unseen.any() else self

    def noting(self, note: str) -> "Track":
        """The same track, with one more note."""
        return replace(self, notes=(*self.notes, note))

    def asking(self, refusal: str, *options: str) -> "Track":
        """The same track, which is refused in these words unless all of `options` are given."""
        return replace(self, questions={**self.questions, **dict.fromkeys(options, refusal)})

    def in_unit(self, unit: str, *options: str) -> "Track":
        """The same track, which needs a scale and `options` if its `unit` is not the pixel."""
        refusal = f"gives positions in {unit!r}, not in pixels. To convert them, {GIVE_SCALE}"
        return self.asking(refusal, "scale", *options) if unit else self

    def split(self, owners: Sequence[str]) -> "Objects":
        """An object for each name in `owners`, which says whose each row is."""
        return {name: partial(self.take, rows) for name, rows in group_rows(owners).items()}


Objects = dict[str, Callable[[], Track]]
"""A file's objects by name. Only the one that the user selects is ever read in full."""


class OnRequest(partial[Track]):
    """An object that is read only if it is selected, such as `head_x, head_y` beside `x, y`."""


def group_rows(owners: Sequence[str]) -> dict[str, list[int]]:
    """The rows of each name, in the order that names first appear."""
    rows: dict[str, list[int]] = {}
    for row, owner in enumerate(owners):
        rows.setdefault(owner, []).append(row)
    return rows


def object_name(*parts: str) -> str:
    """Such as `mouse1/snout`. `select=` takes the whole, or any part that only one object has."""
    return "/".join(part for part in parts if part)
