"""How a refusal about columns ends: with the first row, and a `columns=` that can be copied."""

from typing import TYPE_CHECKING

import numpy as np

from dragonfly_env.footage.tracks.headings import Headings

if TYPE_CHECKING:
    from dragonfly_env.footage.tracks.table import Row, Table


def spell(roles: dict[str, int], header: "Row | None" = None) -> str:
    """Such as `columns={'x': 'east', 'y': 4}`, with names wherever they are unique."""
    names = [cell.strip() for cell in header.cells] if header else []

    def label(place: int) -> str | int:
        name = names[place] if place < len(names) else ""
        is_usable = name and len(name) < 80 and names.count(name) == 1
        return name if is_usable else place

    return f"columns={ {role: label(place) for role, place in roles.items()} }"


def advise(table: "Table", header: "Row | None" = None, roles: dict[str, int] | None = None) -> str:
    """Show the first row of numbers, and suggest `roles`, or else a guess at them."""
    first = ", ".join(cell.strip() for row in table.bare_rows[:1] for cell in row.filled)
    shown = f"Its first row of numbers is {first[:200]!r}. " if first else ""
    return (
        f"{shown}Say which column is which, by name or by number from 0. Check this guess before "
        f"you use it: {spell(roles or _guess(table, header), header)}"
    )


def corner_roles(table: "Table", *leading: str) -> dict[str, int]:
    """The roles of a file with no header, where two corners follow the `leading` roles."""
    return dict(zip((*leading, "x", "y", "x2", "y2"), table.bare_columns, strict=False))


def _guess(table: "Table", header: "Row | None") -> dict[str, int]:
    if len(table.bare_columns) < 2:
        return {"x": 0, "y": 1}
    headings = Headings(header.cells) if header else None
    values = dict(zip(table.bare_columns, table.bare_sample.T, strict=False))
    whole = [place for place, own in values.items() if (own == np.floor(own)).all()]
    rising = [place for place in whole if _rises_by_ones(values[place]) and len(values) > 2]
    frame = ((headings.frames if headings else []) or rising)[:1]
    roles = dict(zip(["frame"], frame, strict=False))
    if frame and frame[0] in values and len(set(frames := values[frame[0]])) < len(frames):
        for place in whole:
            if len(set(zip(frames, values[place], strict=True))) == len(frames):
                roles.setdefault("id", place)
    taken = {*roles.values(), *(headings.clocks + headings.frames if headings else ())}

    def unlikeliness(place: int) -> tuple[bool, bool, bool]:
        known = values[place][~np.isnan(values[place])]
        return place in taken, not (np.abs(known) > 4).any(), len(set(known)) < 2

    x, y = sorted(sorted(values, key=unlikeliness)[:2])
    if headings and headings.names[x : x + 1] == ["row"]:
        x, y = y, x
    return {role: place for role, place in roles.items() if place not in (x, y)} | {"x": x, "y": y}


def _rises_by_ones(column: np.ndarray) -> bool:
    steps = np.diff(column)
    return bool((steps >= 0).all() and (steps == 1).sum() > (steps > 1).sum())
