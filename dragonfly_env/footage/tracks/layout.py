"""A plain table's objects, from its header and from any roles that the user gave its columns."""

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, combinations, pairwise, product
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks import cells
from dragonfly_env.footage.tracks.file import MAX_ROWS, MOST_COLUMNS_SHOWN, Row, Table, TrackFile
from dragonfly_env.footage.tracks.headings import Headings, Position
from dragonfly_env.footage.tracks.track import Objects, OnRequest, Track, group_rows, object_name
from dragonfly_env.utils.errors import InputError

Roles = dict[str, str | int | None]
"""Each role's column, by name or number. None says that no column has the role."""

_SHAPES = ("x y", "x y w h", "x y x2 y2", "cx cy", "cx cy w h")
_GEOMETRY = frozenset(" ".join(_SHAPES).split())
_ROLES = {*_GEOMETRY, "frame", "id", "confidence", "visible", "hidden"}
_ALIASES = {"width": "w", "height": "h", "x1": "x", "y1": "y"}
_EXAMPLE = "columns={'frame': 0, 'x': 'east', 'y': 'north'}"
# How many rows, of the busiest frames, decide which columns tell objects apart.
_ROWS_JUDGED = 20_000
# ImageJ calls a frame a slice.
_COUNTS_FROM_1 = re.compile(r"slice|\b(1|one)\W?(based|indexed)|from 1\b", re.IGNORECASE)
_TWO_OBJECTS = "If x1,y1,x2,y2 are two objects, pick one with select=1 or select=2"
_KINOVEA = (
    "is Kinovea's text export, which is in centimeters unless it was saved in pixels. Give scale=, "
    "the number of pixels in one unit (1 for pixels), y_axis= ('up' is usual) and origin=, the "
    "pixel at which its (0, 0) lies, which may be the path's first point."
)


def check_roles(columns: Any) -> Roles:
    """Return the option as a dict, or refuse it. As text it is `frame=0,x=east,y=north`."""
    given = _parse(columns) if isinstance(columns, str) else columns
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"columns can't be {columns!r}. Give a column for each role: {_EXAMPLE}")
    roles: Roles = {}
    for key, column in given.items():
        role = _ALIASES.get(name := str(key).strip().casefold(), name)
        is_place = isinstance(column, int | np.integer) and type(column) is not bool and column >= 0
        if role not in _ROLES or role in roles or not (is_place or isinstance(column, str | None)):
            raise InputError(
                f"columns can't have {key!r}: {column!r}. Give each role once, with a name or a "
                f"number from 0: {_EXAMPLE}. The roles are {', '.join(sorted(_ROLES))}."
            )
        roles[role] = int(column) if is_place else column
    shape = {role for role in _GEOMETRY if roles.get(role) is not None}
    if _GEOMETRY & set(roles) and shape not in [set(own.split()) for own in _SHAPES]:
        raise InputError(
            f"columns gives {', '.join(sorted(shape)) or 'no position'}, and a position is one of: "
            f"{'; '.join(own.replace(' ', ', ') for own in _SHAPES)}. For example, {_EXAMPLE}"
        )
    return roles


def _parse(text: str) -> Any:
    text = text.strip().removeprefix("columns=")
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if text.startswith("{"):
            return ast.literal_eval(text)
        # A comma parts two roles only before the next `role=`, so a name may hold one.
        pairs = [map(str.strip, own.split("=", 1)) for own in re.split(r"[,;](?=\s*\w+\s*=)", text)]
        return {role: int(c) if c.isdecimal() else None if c == "None" else c for role, c in pairs}
    return None


def read_table(file: TrackFile, roles: Roles) -> Objects:
    """An object for each position of each owner. The header supplies what `roles` leaves out."""
    layout = _Layout(file.table, roles)
    groups, parts = layout.groups(), layout.positions | layout.others
    file.check_limit(len(groups) * len(parts), MAX_ROWS, "objects")
    objects: Objects = {}
    for (owner, rows), part in product(groups.items(), parts):
        kind = OnRequest if part in layout.others else partial
        objects[object_name(owner, part)] = kind(layout.track, part, rows)
    return objects


class _Layout:
    """Which columns hold what. Columns are given by their places.

    Attributes:
        positions: the columns of each object or body part.
        others: further positions, which are read only if they are selected.
    """

    def __init__(self, table: Table, roles: Roles) -> None:
        self._table, self._roles = table, roles
        self._header = header = _find_header(table, roles)
        self._given = {role: self._find_column(column) for role, column in roles.items()}
        self._taken = [place for own in self._given.values() for place in own]
        if len(set(self._taken)) < len(self._taken):
            raise table.refusal("columns gives one of its columns two roles", header)
        start = table.title_rows(header)[-1].line
        rows = [row.cells for row in table.body if row.line > start]
        self._headings = headings = Headings(header.cells, rows)
        self.positions, self.others = self._find_positions()
        self._first = next(iter(self.positions.values()))
        self._frame_places = self._role("frame", headings.frames)
        has_clocks = header.filled and not self._frame_places and "frame" not in roles
        self._clocks = self._role("frame", headings.clocks) if has_clocks else []
        self._ids = self._role("id", headings.owners)
        starts = header.places("startframe")[:1]
        names = [*self._ids, *headings.likely_owners, *headings.labels]
        order = self._frame_places + self._clocks + starts
        self._columns = self._read([*self._first.places, *order, *names, *self._taken])
        self._frames, self._offset = self._frame_numbers(starts)
        self._all_rows, self._unused = cache(self._parse), cache(self._read_unused)

    def groups(self) -> dict[str, np.ndarray]:
        """The rows of each owner."""
        owners = self._ids if "id" in self._roles else self._find_owners()
        if not owners:
            return {"": np.arange(len(self._columns.lines))}
        names = [object_name(*ids) for ids in zip(*map(self._columns.ids, owners), strict=True)]
        rows = np.flatnonzero(~self._columns.is_blank)
        return {name: rows[own] for name, own in group_rows([names[i] for i in rows]).items()}

    def track(self, part: str, rows: np.ndarray) -> Track:
        """One owner's `rows` of one position."""
        track = self._all_rows(part).take(rows)
        for place in self._clocks:
            track = self._check_order(track, rows, place)
        return track if part or not self.others else self._check_one_object(track)

    def _role(self, role: str, usual: Sequence[int]) -> list[int]:
        return self._given.get(role, [place for place in usual if place not in self._taken])

    def _find_column(self, column: str | int | None) -> list[int]:
        """The place of the column with this name or number, or no place for None."""
        if column is None:
            return []
        found = _named(self._header, column) if isinstance(column, str) else [column]
        if len(found) == 1 and found[0] < len(self._header.cells):
            return found
        count = f"{len(found)} columns named" if len(found) > 1 else "no column"
        raise self._table.refusal(f"it has {count} {column!r}", self._header)

    def _find_positions(self) -> list[dict[str, Position]]:
        names, (positions, others) = self._headings.names, self._headings.positions()

        def given(*roles: str) -> list[int]:
            return [place for role in roles for place in self._given.get(role, [])]

        def with_flags(own: Position) -> Position:
            own = own._replace(confidence=self._role("confidence", own.confidence))
            return own._replace(visibility=self._role("visible", own.visibility))

        if point := given("x", "y", "cx", "cy"):
            known = [own for own in (positions | others).values() if own.point == point]
            own = known[-1] if known else self._headings.position_at(point)
            own = own._replace(size=given("w", "h"), far_corner=given("x2", "y2"))
            return [{"": with_flags(own._replace(is_center=bool(given("cx"))))}, {}]
        if not positions:
            raise self._table.refusal("no columns are named x and y", self._header)
        for own in positions.values():
            if len(own.size) not in (0, 2) or any(names.count(names[i]) > 1 for i in own.point):
                problem = "it must name x and y at most once each, and both w and h or neither"
                raise self._table.refusal(problem, self._header)
        return [{n: with_flags(own) for n, own in each.items()} for each in (positions, others)]

    def _frame_numbers(self, starts: list[int]) -> tuple[np.ndarray | None, tuple[int, str] | None]:
        """Each row's frame, and the offset of frames that count from a start, as ezTrack's do."""
        if not self._frame_places:
            return None, None
        frames, *others = map(self._columns.frames, self._frame_places)
        if any((other != frames).any() for other in others):
            names = cells.listing([self._name(place) for place in self._frame_places])
            problem = f"the header must name the frame at most once, and {names} differ"
            raise self._table.refusal(problem, self._header)
        if not (starts and (frames < cells.truths(self._columns.cells[starts[0]])).any()):
            return frames, None
        firsts = self._columns.frames(starts[0])
        reason = f"the frames count from {self._name(starts[0])!r}"
        return frames + firsts - firsts.min(), (int(firsts.min()), reason)

    def _find_owners(self) -> list[int]:
        """The columns that split the rows into objects: those named so, or others that do."""
        headings, columns, ids = self._headings, self._columns, cache(self._columns.ids)
        moments: Sequence[Any] = columns.text(self._clocks[-1]) if self._clocks else []
        if self._frames is not None:
            moments = self._frames.tolist()

        def repeating(places: list[int]) -> list[int]:
            # An `id` that never repeats numbers the rows.
            return [place for place in places if len(set(ids(place))) < len(columns.lines)]

        if len(busy := Counter(moments)) == len(moments):
            return repeating(self._ids) or repeating(self._role("id", headings.likely_owners))[:1]
        points = columns.numbers(*self._first.point)
        rows = np.flatnonzero(~np.isnan(points).any(axis=1)).tolist()
        rows = sorted(rows, key=lambda row: (-busy[moments[row]], moments[row]))[:_ROWS_JUDGED]

        def count(*places: int) -> int:
            return len({tuple(ids(place)[row] for place in places) for row in rows})

        def fits(places: Sequence[int], most_names: float, clashing_share: float) -> bool:
            """Whether the names come back, and few of them have two positions in one frame."""
            seen: dict[tuple, list[float]] = {}
            clashing = set()
            for row, point in zip(rows, points[rows].tolist(), strict=True):
                name = tuple(ids(place)[row] for place in places)
                if seen.setdefault((name, moments[row]), point) != point:
                    clashing.add(name)
            return count(*places) <= most_names and len(clashing) <= clashing_share * count(*places)

        named = repeating(self._ids) if self._clocks else self._ids or headings.labels
        # Beside a `track` that tells rows apart, an `id` that cuts it up counts detections.
        tracks = [place for place in named if headings.names[place] != "id"]
        is_whole = any(not headings.names[i].startswith(("bodypart", "keypoint")) for i in tracks)
        if is_whole and fits(tracks, count(*named) - 1, 1 / 2):
            return tracks
        if not rows or fits(named, len(rows) - 1, 1 / 2):
            return named
        usual = headings.likely_owners + ([] if self._clocks else headings.labels)
        # Names are words or whole numbers, and not measurements.
        others = self._unused_places() if not self._clocks and self._unused() else []
        others = [i for i in others if not (cells.truths(columns.cells[i][:200]) % 1 > 0).any()]
        places = [place for place in dict.fromkeys(named + usual + others) if count(place) > 1]
        places = sorted(places, key=lambda place: (place not in usual, count(place)))[:8]
        for chosen in (*combinations(places, 1), *combinations(places, 2)):
            if fits(chosen, len(rows) - 1 if set(chosen) <= set(usual) else len(rows) / 2, 0):
                return sorted(chosen)
        return named

    def _unused_places(self) -> list[int]:
        used = {place for own in (self.positions | self.others).values() for place in own.places}
        used |= {*self._frame_places, *self._taken}
        return [i for i in range(len(self._header.cells)) if i not in used][:MOST_COLUMNS_SHOWN]

    def _read_unused(self) -> dict[str | int, np.ndarray]:
        if places := self._unused_places():
            self._columns.cells.update(self._read(places, is_ragged=True).cells)
        return {self._name(i) or i: np.array(self._columns.text(i), object) for i in places}

    def _parse(self, part: str) -> Track:
        """A position in all rows, whoever owns them."""
        position, table, columns = (self.positions | self.others)[part], self._table, self._columns
        if not set(position.places) <= set(columns.cells):
            columns.cells.update(self._read(position.places).cells)
        values = columns.numbers(*position.point, *position.size, *position.far_corner)
        is_absent = (values[:, :2] == -1).all(axis=1)
        if position.far_corner:
            values[:, 2:] -= values[:, :2]
            if (is_inverted := (values[:, 2:] < 0).any(axis=1) & ~is_absent).any():
                line = columns.lines[int(is_inverted.argmax())]
                problem = f"line {line}: the box's second corner lies left of or above its first"
                raise table.refusal(f"{problem}. {_TWO_OBJECTS}", self._header)
        elif position.size and position.is_center:
            values[:, :2] -= values[:, 2:] / 2
        frames = self._frames
        name = self._name(self._frame_places[0]) if frames is not None and frames.min() > 0 else ""
        first = int(bool(_COUNTS_FROM_1.search(name)))
        track = replace(
            Track.of_boxes(values) if values.shape[1] > 2 else Track(values),
            frames=None if frames is None else frames - first,
            confidence=columns.numbers(*position.confidence)[:, 0] if position.confidence else None,
            is_blank=columns.is_blank,
            may_count_from_1=not first,
            gives_corner=not position.is_center,
            default_offset=self._offset,
            roles=self._roles,
            read_unused=self._unused,
            rows=np.arange(len(values)),
        ).without(is_absent)
        hidden = self._given.get("hidden", [])
        for place in (*position.visibility, *hidden):
            track = track.without_flagged(columns.cells[place], self._name(place), place in hidden)
        heading = table.heading(self._header, position.point[0])
        if unit := next(filter(None, map(cells.foreign_unit, heading)), ""):
            return track.in_unit(unit, "y_axis")
        is_kinoveas = any("kinoveatrajectory" in "".join(row.names) for row in table.head[:9])
        return track.asking(_KINOVEA, "scale", "y_axis", "origin") if is_kinoveas else track

    def _check_one_object(self, track: Track) -> Track:
        """Refuse numbered pairs of x and y that may be a box or several objects."""
        box, path = self._first, self._table.path
        corners = [n for n, own in self.others.items() if own.point in (box.point, box.far_corner)]
        names = [name for name in self.others if name not in corners]
        roles = dict(zip(("x", "y", "x2", "y2"), [*box.point, *box.far_corner], strict=False))
        if len(corners) == 2 and _corners_move_apart(track):
            advice = f"{_TWO_OBJECTS}. If they are one box, give columns={self._roles | roles}."
            raise InputError(f"the corners in {path} move apart, so may be two objects. {advice}")
        also = f"{path} also has x and y columns for {cells.listing(names)}. select= picks those."
        if any(map(str.isdigit, names)):
            advice = f"For the pair with no number, give columns={self._roles | roles}."
            raise InputError(f"{also} {advice}{self._table.advice(self._header)}")
        return track.noting(also) if names else track

    def _check_order(self, track: Track, rows: np.ndarray, place: int) -> Track:
        """With no frame numbers each row is the next frame, so every clock must advance."""
        name, texts = self._name(place), self._columns.cells[place]
        times = {row: cells.time_of(texts[row]) for row in rows.tolist()}
        times = {row: time for row, time in times.items() if time}
        # A column that never changes, such as the video's name, is no clock.
        for earlier, row in pairwise(times if len(set(texts)) > 1 else ()):
            if times[row] <= times[earlier]:
                fault = "repeats" if times[row] == times[earlier] else "goes backward"
                raise InputError(
                    f"{self._table.path}, line {self._columns.lines[row]}: {name or 'column 1'!r} "
                    f"{fault}, and no column is named frame. If the rows are of several objects, "
                    "add a column named id. If they are out of order, add one named frame. If "
                    f"each is the next frame as it stands, give {track.option('frame', None)}."
                )
        note = f"With no column named frame, each row is one. {name or 'column 1'!r} is ignored."
        return track.noting(note) if times else track

    def _read(self, places: list[int], *, is_ragged: bool = False) -> cells.Columns:
        keys = self._frame_places + self._ids if self._roles else [] if is_ragged else None
        keep_blank = not self._frame_places
        return self._table.below(self._header, places, keep_blank=keep_blank, keys=keys)

    def _name(self, place: int) -> str:
        return self._header.cells[place].strip()[:80]


def _find_header(table: Table, roles: Roles) -> Row:
    """The row that holds the given names, or else the one above the numbers, or a made-up one."""
    names = [column for column in roles.values() if isinstance(column, str)]
    counts = [sum(bool(_named(row, name)) for name in names) for row in table.head]
    if any(counts):
        return table.head[counts.index(max(counts))]
    if table.usual_header:
        return table.usual_header
    numbered = [i for role, i in roles.items() if role in _GEOMETRY and isinstance(i, int)]
    rows = table.body

    def is_data(row: Row) -> bool:
        own = [row.cells[i].strip() if i < len(row.cells) else "no cell" for i in numbered]
        fits = all(cells.is_number(cell) or cells.is_missing(cell) for cell in own)
        return fits and (row.is_data or any(own))

    first = next(filter(is_data, chain(rows, table.rows(0))), None)
    if first is None:
        raise InputError(f"{table.path} has no numbers in the given columns.{table.advice()}")
    width = max(len(row.cells) for row in [first, *rows] if row.line >= first.line)
    above, lengths = [r for r in rows if r.line < first.line], Counter(len(r.filled) for r in rows)
    fewest_names = max(2, len(first.filled) - 1)
    # The first frames may be short rows, but numbers on a line unlike any other are a title.
    while above and above[-1].is_data and lengths[len(above[-1].filled)] > 1:
        first = above.pop()
    is_named = above and len(above[-1].filled) >= fewest_names
    return above[-1] if is_named else table.blank_header(first, width)


def _named(header: Row, name: str) -> list[int]:
    """The columns with exactly this name, or else with it in another case or without its unit."""
    exact = [i for i, cell in enumerate(header.cells) if cell.strip() == name.strip() != ""]
    return exact or [i for i, own in enumerate(header.names) if own == cells.plain_name(name) != ""]


def _corners_move_apart(track: Track) -> bool:
    """Whether a box changes its shape more than its place, as one between two animals does."""
    if track.sizes is None or track.is_labeled.sum() < 4:
        return False
    centers, sides = track.points[track.is_labeled], track.sizes[track.is_labeled]
    width, height = sides.mean(axis=0)
    diagonal = np.hypot(width, height)
    # A box that only grows or shrinks keeps the direction of its diagonal.
    distortion = (sides @ (height, -width)).std() / diagonal
    is_restless = sides.std(axis=0).sum() > centers.std(axis=0).sum()
    return bool(is_restless and distortion > max(3, diagonal / 50))
