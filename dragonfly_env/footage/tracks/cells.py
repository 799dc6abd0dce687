"""Cells as people and spreadsheets write them: numbers, blanks and the names of columns."""

import math
import re
import unicodedata

_METERS = ("meter", "meters", "metre", "metres")
LENGTH_UNITS = frozenset(
    {"m", "cm", "mm", "um", "µm", "μm", "nm", "micron", "microns", "in", "inch", "inches"}
    | {prefix + name for prefix in ("", "centi", "milli", "micro") for name in _METERS}
)
PIXEL_UNITS = frozenset({"px", "pix", "pixel", "pixels"})
MIDDLES = ("center", "centre", "centroid", "mid", "middle")

_MISSING = frozenset(
    {"", "-", "--", "?", "#n/a", "<na>", "n/a", "na", "nan", "-nan", "none", "null"}
    | {sign + name for sign in ("", "+", "-", "−") for name in ("inf", "infinity", "∞")}
)
_TRUTHS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_PLACES = frozenset({*MIDDLES, "left", "top", "right", "bottom"})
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


def _truth(cell: str) -> float:
    """As `rough_number`, but true is 1 and false is 0."""
    return _TRUTHS.get(cell.strip().casefold(), rough_number(cell))


def plain_name(cell: str) -> str:
    """A column's name without its case, its punctuation or a unit in brackets."""
    name = _BRACKETED.sub("", unicodedata.normalize("NFKC", cell))
    return re.sub(r"[\W_]", "", name.casefold())


def words_of(cell: str) -> list[str]:
    """The words of a column's name, in lower case. Of those in brackets, only such as "center"."""
    name = unicodedata.normalize("NFKC", cell)
    bracketed = _split_words(" ".join(_BRACKETED.findall(name)))
    return _split_words(_BRACKETED.sub(" ", name)) + [word for word in bracketed if word in _PLACES]


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def is_unit(cell: str) -> bool:
    """Whether `cell` belongs in a row of units: `px`, `mm`, a dash, or anything in brackets."""
    cell = cell.strip().casefold()
    return cell in {"", "-", *PIXEL_UNITS, *LENGTH_UNITS} or bool(_BRACKETED.fullmatch(cell))


def foreign_unit(cell: str) -> str:
    """The unit in `cell`'s brackets or among its words, unless it is the pixel."""
    for unit in _BRACKETED.findall(cell.replace("（", "(").replace("）", ")")):
        unknown = set(_split_words(unit)) - PIXEL_UNITS - _PLACES - {"in"}
        if unknown or unit.strip() in ("%", "in"):
            return unit.strip()
    words = words_of(cell)
    # Before another word, "in" is no inch.
    units = [word for word in words if word in LENGTH_UNITS and (word != "in" or word == words[-1])]
    return units[-1] if units else ""
