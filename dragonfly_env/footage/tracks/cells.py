"""Cells as people and spreadsheets write them: numbers, blanks and the names of columns."""

import math
import re
import unicodedata

LENGTH_UNITS = ("m", "cm", "mm", "um", "µm", "μm", "micron", "nm", "in")

_MISSING = frozenset({"", "-", "--", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"})
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_PIXELS = frozenset({"", "px", "pix", "pixel", "pixels"})
_SYNTAX = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{mark}]\d+|\.)?(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Whether `cell` is one of the ways to write that there is no value."""
    return cell.strip().casefold() in _MISSING


def readings(cell: str) -> dict[str, float]:
    """The number in `cell` under each decimal mark that fits it. `1,234` has two readings."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    if text[:1] + text[-1:] == "()":
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    found = {}
    for mark, syntax in _SYNTAX.items():
        if syntax.fullmatch(text):
            digits = re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, ".")
            try:
                found[mark] = float(digits)
            except ValueError:
                return {}
    return found


def is_number(cell: str) -> bool:
    """Whether `cell` is a number, `nan` included, under either decimal mark."""
    try:
        float(cell)
    except ValueError:
        return bool(readings(cell))
    return True


def rough_number(cell: str) -> float:
    """A reading of `cell`, or NaN: good enough to tell formats apart."""
    return next(iter(readings(cell).values()), math.nan)


def plain_name(cell: str) -> str:
    """A column's name without its case, its punctuation or a unit in brackets."""
    name = _BRACKETED.sub("", unicodedata.normalize("NFKC", cell))
    return re.sub(r"[\W_]", "", name.casefold())


def is_unit(cell: str) -> bool:
    """Whether `cell` belongs in a row of units: `px`, `mm`, a dash, or anything in brackets."""
    cell = cell.strip().casefold()
    return cell in {"-", *_PIXELS, *LENGTH_UNITS} or bool(_BRACKETED.fullmatch(cell))


def foreign_unit(cell: str) -> str:
    """The unit in `cell`'s brackets, unless it is the pixel."""
    found = _BRACKETED.search(cell)
    unit = found[1].strip() if found else ""
    return "" if plain_name(unit) in _PIXELS else unit
