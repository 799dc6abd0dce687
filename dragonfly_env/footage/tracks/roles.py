"""The `columns=` option, with which the user says which column of any table holds what."""

import ast
import re
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from dragonfly_env.footage.tracks.cells import is_missing, is_number, plain_name
from dragonfly_env.footage.tracks.table import Row, Table
from dragonfly_env.utils.errors import InputError

Roles = dict[str, str | int | None]
"""Each role's column, by name or number. None says that no column has the role."""

_SHAPES = ("x y", "x y w h", "x y x2 y2", "cx cy", "cx cy w h")
_GEOMETRY = frozenset(" ".join(_SHAPES).split())
_ROLES = {*_GEOMETRY, "frame", "id", "confidence", "visible", "hidden"}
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
                f"{', '.join(sorted(_ROLES))}, as in {_EXAMPLE}"
            )
        is_place = isinstance(column, int | np.integer) and type(column) is not bool and column >= 0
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


def find_header(table: Table, roles: Roles) -> Row:
    """The row that holds the given names, or else the one above the numbers, or a made-up one."""
    names = [column for column in roles.values() if isinstance(column, str)]
    counts = [sum(bool(_find(row, name)) for name in names) for row in table.head]
    if any(counts):
        return table.head[counts.index(max(counts))]
    if table.usual_header:
        return table.usual_header
    numbered = [i for role, i in roles.items() if role in _GEOMETRY and isinstance(i, int)]
    rows = table.body

    def is_data(row: Row) -> bool:
        cells = [row.cells[i].strip() if i < len(row.cells) else "no cell" for i in numbered]
        fits = all(is_number(cell) or is_missing(cell) for cell in cells)
        return fits and (row.is_data or any(cells))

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


def find_column(table: Table, header: Row, column: str | int | None) -> list[int]:
    """The place of the column with this name or number, or no place for None."""
    if column is None:
        return []
    found = _find(header, column) if isinstance(column, str) else [column]
    if len(found) == 1 and found[0] < len(header.cells):
        return found
    count = f"{len(found)} columns named" if len(found) > 1 else "no column"
    listed = f" Its header is {', '.join(header.filled)[:200]!r}." if header.filled else ""
    raise InputError(f"{table.path} has {count} {column!r}.{listed}{table.advice(header)}")


def _find(header: Row, name: str) -> list[int]:
    """The columns with exactly this name, or else with it in another case or without its unit."""
    exact = [i for i, cell in enumerate(header.cells) if cell.strip() == name.strip() != ""]
    return exact or [i for i, own in enumerate(header.names) if own == plain_name(name) != ""]
