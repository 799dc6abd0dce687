"""From a table, and the knowledge of which column holds what, to the table's objects."""

import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product

import numpy as np

from dragonfly_env.footage.tracks.absence import unseen_value, without_flagged
from dragonfly_env.footage.tracks.cells import is_missing, readings, rough_number
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.file import MAX_ROWS, TrackFile
from dragonfly_env.footage.tracks.headings import Position
from dragonfly_env.footage.tracks.owners import Crowd, number_names
from dragonfly_env.footage.tracks.plausibility import move_apart
from dragonfly_env.footage.tracks.record import Objects, Track, group_rows, object_name
from dragonfly_env.footage.tracks.selection import Spare, listing
from dragonfly_env.footage.tracks.table import Row
from dragonfly_env.utils.errors import InputError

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
        spares: further positions, which are read only if they are selected.
        owners: the columns that say whose each row is, or None if they are to be found.
        is_ragged: whether rows may differ in length. A short one is then a gap.
    """

    header: Row
    positions: dict[str, Position]
    frames: list[int]
    clocks: list[int]
    spares: dict[str, Position]
    owners: list[int] | None = None
    is_ragged: bool = False

    @property
    def position_places(self) -> set[int]:
        """The columns of all the positions."""
        return {i for own in (self.positions | self.spares).values() for i in own._places}


def read_objects(file: TrackFile, layout: Layout) -> Objects:
    """An object for each position of each owner."""
    return _Reader(file, layout).objects()


class _Reader:
    def __init__(self, file: TrackFile, layout: Layout) -> None:
        self._file, self._layout, self._header = file, layout, layout.header
        self._headings = headings = file.table._headings(layout.header)
        self._first = next(iter(layout.positions.values()))
        names = layout.owners
        if names is None:
            names = headings.owners + headings.likely_owners + headings.labels
        order = layout.frames or layout.clocks
        starts = [i for i, name in enumerate(headings.names) if name == "startframe"][:1]
        self._columns = self._read([*self._first._places, *order, *names, *starts])
        self._frames = self._frame_numbers()
        self._offset = self._count_from(starts[0]) if starts else None
        self._unused_flags = [
            f"{self._name(place)[:80]!r} may say whether the target was seen, and was not used. "
            f"To use it, give columns={{'visible': {place}}}."
            for place in sorted(set(range(len(headings.names))) - layout.position_places)
            if unseen_value(self._name(place)) is not None
        ]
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
        for (owner, rows), (part, position) in product(spare_groups.items(), positions.items()):
            objects[object_name(owner, part)] = Spare(self._track, position, rows)
        for (owner, rows), (part, position) in product(groups.items(), positions.items()):
            kind = Spare if part in layout.spares else partial
            objects[object_name(owner, part)] = kind(self._track, position, rows, doubt)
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
            used = {*layout.frames, *layout.clocks, *layout.position_places}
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
            names = listing([self._name(place) for place in self._layout.frames])
            problem = f"the header must name the frame at most once, and {names} differ"
            raise self._file.table._refusal(problem, self._header)
        return numbers[0] if numbers else None

    def _count_from(self, place: int) -> tuple[int, str] | None:
        """Frames that come before their own start count from it, as ezTrack's do."""
        rough_starts = list(map(rough_number, self._columns.cells[place]))
        if self._frames is None or not (self._frames < rough_starts).any():
            return None
        starts = self._columns.frames(place)
        self._frames = self._frames + starts - starts.min()
        return int(starts.min()), f"the frames count from {self._name(place)[:80]!r}"

    def _track(self, position: Position, rows: np.ndarray | None, doubt: str = "") -> Track:
        if self._parsed is None or self._parsed[0] is not position:
            self._parsed = position, self._all_rows(position)
        track = self._parsed[1]
        track = self._in_order(track if rows is None else track.take(rows), rows)
        if position is self._first:
            track = self._mention_spares(track)
        return replace(track, notes=(*track.notes, *self._unused_flags)).doubting(doubt)

    def _all_rows(self, position: Position) -> Track:
        places, columns = position._places, self._columns
        if not set(places) <= set(columns.cells):
            columns = self._read(places)
        point, size, far_corner = position.point, position.size, position.far_corner
        values = columns.numbers(*point, *size, *far_corner)
        is_absent = (values[:, :2] == -1).all(axis=1)
        if far_corner:
            values[:, 2:] -= values[:, :2]
        elif size and position.is_center:
            values[:, :2] -= values[:, 2:] / 2
        frames, unit = self._frames, self._file.table.unit(self._header, point[0])
        name = self._name(self._layout.frames[0]) if frames is not None and frames.min() > 0 else ""
        first = int(bool(_COUNTS_FROM_1.search(name)))
        track = replace(
            Track.of_boxes(values) if size or far_corner else Track(values),
            frames=None if frames is None else frames - first,
            confidence=columns.numbers(*position.confidence)[:, 0] if position.confidence else None,
            is_blank=columns.is_blank,
            may_count_from_1=not first,
            unit=unit,
            y_axis=None if unit else "down",
            gives_corner=not position.is_center,
            default_offset=self._offset,
            advice=self._file.table._advice(self._header),
        ).without(is_absent)
        track = track.doubting(columns._uneven if self._header.filled else "")
        for place in position.visibility:
            track = without_flagged(track, columns, place, self._name(place))
        if far_corner and (is_inverted := (values[:, 2:] < 0).any(axis=1) & ~is_absent).any():
            raise InputError(
                f"{self._file.path}, line {columns.lines[int(is_inverted.argmax())]}: the box's "
                "second corner lies left of or above its first. If these are two objects, pick one "
                f"by its columns, or for x1,y1,x2,y2 with select=1 or select=2.{track.advice}"
            )
        return track

    def _mention_spares(self, track: Track) -> Track:
        path, spares, box = self._file.path, self._layout.spares, self._first
        corners = [name for name, own in spares.items() if own.point in (box.point, box.far_corner)]
        if len(corners) == 2 and move_apart(track):
            roles = dict(zip(("x", "y", "x2", "y2"), box.point + box.far_corner, strict=False))
            track = track.doubting(
                f"x1,y1,x2,y2 in {path} were read as one box, but its corners move apart, so they "
                "may be two objects. Pick one with select=1 or select=2, or confirm the box with "
                f"columns={roles}"
            )
        if not (names := [name for name in spares if name not in corners]):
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
        layout = self._layout
        owners = self._headings.owners if layout.owners is None else layout.owners
        return self._file.table.below(
            self._header,
            places,
            keep_blank=not layout.frames,
            ragged=ragged or layout.is_ragged,
            keys=layout.frames + owners if layout.is_ragged else (),
        )

    def _name(self, place: int) -> str:
        return self._header.cells[place].strip()


def _time(cell: str) -> list[float]:
    """A number, or the numbers in a time of day, a date or a file's name."""
    if number := readings(cell):
        return [number.get("," if "," in cell else ".", max(number.values()))]
    return [float(part) for part in re.findall(r"\d+(?:\.\d+)?", cell)]
