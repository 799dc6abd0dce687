"""The `columns=` option, with which the user says which column of any table holds what."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from dragonfly_env.errors import InputError
from dragonfly_env.footage.tracks._advice import advise
from dragonfly_env.footage.tracks._layout import Layout
from dragonfly_env.footage.tracks.cells import is_missing, is_number, plain_name
from dragonfly_env.footage.tracks.headings import Headings, Position
from dragonfly_env.footage.tracks.table import Row, Table

Roles = dict[str, str | int | None]
"""Each role's column, by name or number. None says that no column has the role."""

_SHAPES = ("x y", "x y w h", "x y x2 y2", "cx cy", "cx cy w h")
_ROLES = ("frame", "id", "x", "y", "w", "h", "x2", "y2", "cx", "cy", "confidence", "visible")
_GEOMETRY = frozenset(" ".join(_SHAPES).split())
_ALIASES = {"width": "w", "height": "h", "x1": "x", "y1": "y"}
_EXAMPLE = "columns={'frame': 0, 'x': 'east', 'y': 'north'}"


def check_roles(columns: Any) -> Roles:
    """Return the option as a dict, or refuse it. As text it is `frame=0,x=east,y=north`."""
    given = _parse(columns) if isinstance(columns, str) else columns
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"columns can't be {columns!r}. Give a column for each role: {_EXAMPLE}")
    roles: Roles = {}
    for key, column in given.items():
        role = _ALIASES.get(name := str(key).strip().casefold(), name)
        if role not in _ROLES or role in roles:
            raise InputError(
                f"columns has {'a second' if role in roles else 'no'} role {key!r}. The roles are "
                f"{', '.join(_ROLES)}, as in {_EXAMPLE}"
            )
        is_place = (
            isinstance(column, Integral) and not isinstance(column, bool) and int(column) >= 0
        )
        if not (is_place or column is None or isinstance(column, str)):
            raise InputError(
                f"columns gives {column!r} for {role}. Give a name or a number from 0: {_EXAMPLE}"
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
    if text.startswith("{"):
        try:
            return ast.literal_eval(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return None
    # A comma parts two roles only before the next `role=`, so a name may hold one.
    pairs = [item.partition("=") for item in re.split(r"[,;]\s*(?=\w+\s*=)", text)]
    cells = {role: cell.strip() for role, equals, cell in pairs if equals}
    if len(cells) < len(pairs):
        return None
    return {
        role: int(cell) if re.fullmatch(r"\d{1,9}", cell) else None if cell == "None" else cell
        for role, cell in cells.items()
    }


def layout_from(table: Table, roles: Roles) -> Layout:
    """The layout that `roles` describes. The header supplies the roles that it leaves out."""
    header = _header(table, roles)
    places = {role: _place(table, header, column) for role, column in roles.items()}
    taken = [place for own in places.values() for place in own]
    if len(set(taken)) < len(taken):
        raise InputError(
            f"columns gives one column of {table.path} two roles. {advise(table, header)}"
        )
    headings = Headings(header.cells)

    def role(name: str, usual: list[int]) -> list[int]:
        return places.get(name, [place for place in usual if place not in taken])

    def pair(*names: str) -> list[int]:
        return [place for name in names for place in places.get(name, [])]

    positions, spares = headings.positions(), headings.spare_positions()
    if point := pair("x", "y", "cx", "cy"):
        known = [own for own in (positions | spares).values() if own.point == point]
        own = known[-1] if known else headings.position_at(point)
        shape = {"size": pair("w", "h"), "far_corner": pair("x2", "y2")}
        positions = {"": replace(own, is_center=bool(pair("cx")), **shape)}
        spares = {}
    if not positions:
        raise InputError(f"{table.path} has no columns named x and y. {advise(table, header)}")

    def completed(found: dict[str, Position]) -> dict[str, Position]:
        return {
            name: replace(
                own,
                confidence=role("confidence", own.confidence),
                visibility=role("visible", own.visibility),
            )
            for name, own in found.items()
        }

    clocks = role("frame", headings.clocks) if header.filled and "frame" not in places else []
    frames, owners = role("frame", headings.frames), places.get("id")
    if owners is None and set(headings.owners) & set(taken):
        owners = role("id", headings.owners)
    return Layout(header, completed(positions), frames, clocks, owners, completed(spares))


def _header(table: Table, roles: Roles) -> Row:
    """The row that holds the given names, or else the one above the numbers, or a made-up one."""
    names = [column for column in roles.values() if isinstance(column, str)]
    if names:
        best = max(
            table.head, key=lambda row: sum(bool(_find(row, n)) for n in names), default=None
        )
        if best and any(_find(best, name) for name in names):
            return best
    if table.usual_header:
        return table.usual_header
    numbered = [column for role, column in roles.items() if role in _GEOMETRY]
    rows = [row for row in table.head if not table.is_comment(row)]

    def is_data(row: Row) -> bool:
        cells = [row.cells[i : i + 1] for i in numbered if isinstance(i, int)]
        if not cells:
            return row.is_data
        fits = all(own and (is_number(own[0]) or is_missing(own[0])) for own in cells)
        return fits and (row.is_data or any(own[0].strip() for own in cells))

    start = next((i for i, row in enumerate(rows) if is_data(row)), None)
    if start is None:
        raise InputError(f"{table.path} has no numbers in the given columns. {advise(table)}")
    width = max(len(row.cells) for row in rows[start:])
    if start and len(rows[start - 1].filled) >= max(2, len(rows[start].filled) - 1):
        return rows[start - 1]
    above = max((row.line for row in table.head if row.line < rows[start].line), default=0)
    return Row(above, [""] * width)


def _find(header: Row, name: str) -> list[int]:
    """The columns with exactly this name, or else with it in another case or without its unit."""
    exact = [i for i, cell in enumerate(header.cells) if cell.strip() == name.strip() != ""]
    return exact or [i for i, own in enumerate(header.names) if own == plain_name(name) != ""]


def _place(table: Table, header: Row, column: str | int | None) -> list[int]:
    if column is None:
        return []
    found = _find(header, column) if isinstance(column, str) else [column]
    if len(found) == 1 and found[0] < len(header.cells):
        return found
    count = f"{len(found)} columns named" if len(found) > 1 else "no column"
    listed = (
        f"Its header is {', '.join(header.filled)[:200]!r}" if header.filled else "It has no header"
    )
    raise InputError(f"{table.path} has {count} {column!r}. {listed}. {advise(table, header)}")
