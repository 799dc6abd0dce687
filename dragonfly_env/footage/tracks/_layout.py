"""From a table, and the knowledge of which column holds what, to the table's objects."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks._absence import without_flagged
from dragonfly_env.footage.tracks._advice import spell
from dragonfly_env.footage.tracks._owners import Crowd, number_names
from dragonfly_env.footage.tracks._plausibility import move_apart
from dragonfly_env.footage.tracks._selection import Spare, listing
from dragonfly_env.footage.tracks.cells import is_missing, readings
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.headings import Headings, Position
from dragonfly_env.footage.tracks.record import Objects, Track, group_rows, object_name
from dragonfly_env.footage.tracks.table import Row

# ImageJ calls a frame a slice.
_COUNTS_FROM_1 = re.compile(r"slice|\b(1|one)\W?(based|indexed)|from 1\b", re.IGNORECASE)
_MOST_COLUMNS_SEARCHED = 40


@dataclass(frozen=True)
class Layout:
    """Which columns hold what. Columns are given by their places.

    Attributes:
        positions: the columns of each object or body part.
        frames: the columns of frame numbers, which must agree.
        clocks: the columns that must not go backward where there are no frame numbers.
        owners: the columns that say whose each row is, or None if they are to be found.
        spares: further positions, which are read only if they are selected.
    """

    header: Row
    positions: dict[str, Position]
    frames: list[int]
    clocks: list[int]
    owners: list[int] | None = None
    spares: dict[str, Position] = field(default_factory=dict)


def read_objects(file: TrackFile, layout: Layout) -> Objects:
    """An object for each position of each owner."""
    return _Reader(file, layout).objects()


class _Reader:
    def __init__(self, file: TrackFile, layout: Layout) -> None:
        self._file, self._layout, self._header = file, layout, layout.header
        self._headings = headings = Headings(layout.header.cells)
        self._first = next(iter(layout.positions.values()))
        names = layout.owners
        if names is None:
            names = headings.owners + headings.likely_owners + headings.labels
        order = layout.frames or layout.clocks
        self._columns = self._read([*self._places(self._first), *order, *names])
        self._frames = self._frame_numbers()
        self._parsed: tuple[Position, Track] | None = None

    def objects(self) -> Objects:
        layout = self._layout
        owners, merged = self._find_owners() if layout.owners is None else (layout.owners, [])
        groups, spare_groups = self._groups(owners), self._groups(merged) if merged else {}
        positions = layout.positions | layout.spares
        count = (len(groups) + len(spare_groups)) * len(positions)
        self._file.check_limit(count, MAX_ROWS, "objects")
        doubt = ""
        if len(spare_groups) > 1:
            doubt = (
                f"The rows of {self._file.path} were read as one object, though "
                f"{self._name(merged[0])!r} has the values {listing(list(spare_groups))}. If those "
                "are different objects, pick one with select=."
            )
        objects: Objects = {}
        for part, position in positions.items():
            for owner, rows in spare_groups.items():
                objects[object_name(owner, part)] = Spare(partial(self._track, position, rows))
        for owner, rows in groups.items():
            for part, position in positions.items():
                get: Callable[[], Track] = partial(self._track, position, rows, doubt)
                name = object_name(owner, part)
                objects[name] = Spare(get) if part in layout.spares else get
        return objects

    def _find_owners(self) -> tuple[list[int], list[int]]:
        """The columns that split the rows into objects, and those that do so only on request."""
        headings, columns, moments = self._headings, self._columns, self._moments()
        is_crowded = moments is not None and len(np.unique(moments)) < len(moments)
        frames_repeat = is_crowded and self._frames is not None
        # An `id` that never repeats numbers the rows, and a `label` may be a mere remark.
        owners = [place for place in headings.owners if frames_repeat or self._repeats(place)]
        if not owners and frames_repeat:
            owners = headings.labels
        if moments is not None and is_crowded:
            crowd = Crowd(headings, moments, columns.numbers(*self._first.point))
            owners = crowd.owners(columns, owners, self._read_other_columns)
        has_parts = "" not in self._layout.positions
        if has_parts and (len(self._groups(owners)) == 1 or not (moments is None or is_crowded)):
            return [], owners
        likely = [place for place in headings.likely_owners if self._repeats(place)]
        return owners, [] if owners else likely[:1]

    def _moments(self) -> np.ndarray | None:
        """Each row's frame, or else a number for its time."""
        if self._frames is not None or not self._layout.clocks:
            return self._frames
        return number_names(self._columns.text(self._layout.clocks[-1]))

    def _repeats(self, place: int) -> bool:
        ids = self._columns.ids(place)
        return len(set(ids)) < len(ids)

    def _read_other_columns(self) -> Columns:
        layout, headings = self._layout, self._headings
        places = headings.likely_owners
        if self._frames is not None:
            positions = (layout.positions | layout.spares).values()
            used = {
                *layout.frames,
                *layout.clocks,
                *(i for p in positions for i in self._places(p)),
            }
            others = [place for place in range(len(self._header.cells)) if place not in used]
            places = places + headings.labels + others[:_MOST_COLUMNS_SEARCHED]
        found = self._read(places, ragged=True)
        self._columns = replace(self._columns, cells=self._columns.cells | found.cells)
        return found

    def _groups(self, owners: list[int]) -> dict[str, np.ndarray | None]:
        if not owners:
            return {"": None}
        ids = zip(*map(self._columns.ids, owners), strict=True)
        names = np.array([object_name(*parts) for parts in ids], dtype=object)
        rows = np.flatnonzero(~self._columns.is_blank)
        return {name: rows[own] for name, own in group_rows(names[rows].tolist()).items()}

    def _frame_numbers(self) -> np.ndarray | None:
        numbers = [self._columns.frames(place) for place in self._layout.frames]
        if any((other != numbers[0]).any() for other in numbers[1:]):
            best = max(range(len(numbers)), key=lambda i: len(np.unique(numbers[i])))
            raise InputError(
                f"{self._file.path}, line {self._header.line}: the header must name the frame at "
                f"most once, and {listing([self._name(i) for i in self._layout.frames])} differ. "
                f"Say which to use: {spell({'frame': self._layout.frames[best]}, self._header)}"
            )
        return numbers[0] if numbers else None

    def _track(self, position: Position, rows: np.ndarray | None, doubt: str = "") -> Track:
        if self._parsed is None or self._parsed[0] is not position:
            self._parsed = position, self._all_rows(position)
        track = self._parsed[1]
        track = self._in_order(track if rows is None else track.take(rows), rows)
        if position is self._first and self._layout.spares:
            track = self._mention_spares(track)
        return track.doubting(doubt) if doubt else track

    def _all_rows(self, position: Position) -> Track:
        places, columns = self._places(position), self._columns
        if not set(places) <= set(columns.cells):
            columns = self._read(places)
        point, size, far_corner = position.point, position.size, position.far_corner
        values = columns.numbers(*point, *size, *far_corner)
        is_absent = (values[:, :2] == -1).all(axis=1)
        if far_corner:
            values[:, 2:] -= values[:, :2]
        elif size and position.is_center:
            values[:, :2] -= values[:, 2:] / 2
        first = 0
        if self._frames is not None and self._frames.min() > 0:
            first = int(bool(_COUNTS_FROM_1.search(self._name(self._layout.frames[0]))))
        track = replace(
            Track.of_boxes(values) if size or far_corner else Track(values),
            frames=None if self._frames is None else self._frames - first,
            confidence=columns.numbers(*position.confidence)[:, 0] if position.confidence else None,
            is_blank=columns.is_blank,
            may_count_from_1=not first,
            unit=self._file.table.unit(self._header, point[0]),
            gives_corner=not position.is_center,
            advice=spell({"x": point[0], "y": point[1]}, self._header),
        ).without(is_absent)
        for place in position.visibility:
            track = without_flagged(track, columns, place, self._name(place))
        if far_corner:
            self._check_corners((values[:, 2:] < 0).any(axis=1) & ~is_absent, track)
        return track

    def _check_corners(self, is_inverted: np.ndarray, track: Track) -> None:
        if is_inverted.any():
            raise InputError(
                f"{self._file.path}, line {self._columns.lines[int(is_inverted.argmax())]}: the "
                "box's second corner lies left of or above its first. If these are two objects, "
                f"pick one{' with select=1 or select=2, or' if self._is_pair else ''} by its "
                f"columns: {track.advice}"
            )

    @property
    def _is_pair(self) -> bool:
        """Whether the box's two corners, x1,y1 and x2,y2, may be two objects instead."""
        spares = [spare.point for spare in self._layout.spares.values()]
        return self._first.point in spares and self._first.far_corner in spares

    def _mention_spares(self, track: Track) -> Track:
        path, names = self._file.path, list(self._layout.spares)
        if self._is_pair and track.sizes is not None:
            names = [name for name in names if name not in ("1", "2")]
            if move_apart(track.points[track.is_labeled], track.sizes[track.is_labeled]):
                corners = [*self._first.point, *self._first.far_corner]
                box = spell(dict(zip(("x", "y", "x2", "y2"), corners, strict=True)), self._header)
                track = track.doubting(
                    f"x1,y1,x2,y2 in {path} were read as one box, but its corners move apart, so "
                    "they may be two objects. Pick one with select=1 or select=2, or confirm the "
                    f"box with {box}"
                )
        if not names:
            return track
        sentence = f"{path} also has x and y columns for {listing(names)}. select= picks those."
        return track.doubting(sentence) if any(map(str.isdigit, names)) else track.noting(sentence)

    def _in_order(self, track: Track, rows: np.ndarray | None) -> Track:
        """With no frame numbers, nothing may contradict the order of the rows."""
        for place in self._layout.clocks if track.frames is None else ():
            name, cells = repr(self._name(place)[:80] or "column 1"), self._columns.text(place)
            own = range(len(cells)) if rows is None else rows.tolist()
            filled = [row for row in own if not is_missing(cells[row])]
            for (_, earlier), (row, later) in pairwise((row, _time(cells[row])) for row in filled):
                if later < earlier:
                    raise InputError(
                        f"{self._file.path}, line {self._columns.lines[row]}: {name} goes "
                        "backward, and no column is named frame. Add one with the frame numbers, "
                        "or sort the rows. If each row is the next frame as it stands, give "
                        "columns={'frame': None}"
                    )
            if filled:
                note = f"With no column named frame, each row is one. {name} is ignored."
                track = track.noting(note)
        return track

    def _read(self, places: list[int], *, ragged: bool = False) -> Columns:
        keep_blank = not self._layout.frames
        return self._file.table.below(self._header, places, keep_blank=keep_blank, ragged=ragged)

    def _name(self, place: int) -> str:
        return self._header.cells[place].strip()

    @staticmethod
    def _places(own: Position) -> list[int]:
        return [*own.point, *own.size, *own.far_corner, *own.confidence, *own.visibility]


def _time(cell: str) -> list[float]:
    """A number, or the numbers in a time of day, a date or a file's name."""
    if number := readings(cell):
        return [number.get("," if "," in cell else ".", max(number.values()))]
    return [float(part) for part in re.findall(r"\d+(?:\.\d+)?", cell)]
