"""How a refusal about a table's layout ends. It suggests no columns, since a guess gets copied."""

from itertools import zip_longest

_MOST_COLUMNS, _MOST_CHARACTERS = 40, 24
_HOW_TO = (
    "If it is a track, say which column holds what, by number or by name: columns={'frame': …, "
    "'x': …, 'y': …}, or --columns frame=…,x=…,y=…. Leave frame out if each row is the next frame. "
    "For a box add w and h, or x2 and y2, and write cx and cy for its center. For several objects "
    "add id. Or name a known format with format=."
)


def advise(rows: list[list[str]]) -> str:
    """Lines that show `rows` under their column numbers, and say how to write `columns=`."""
    columns = [
        [str(number), *(repr(cell.strip())[1:-1][:_MOST_CHARACTERS] for cell in cells)]
        for number, cells in zip(range(_MOST_COLUMNS), zip_longest(*rows, fillvalue=""))  # noqa: B905
    ]
    padded = [[cell.ljust(max(map(len, cells))) for cell in cells] for cells in columns]
    lines = ["  ".join(["", *cells]).rstrip() for cells in zip(*padded, strict=True)]
    return "\n".join(["", "Its first rows, under their column numbers:", *lines, _HOW_TO])
