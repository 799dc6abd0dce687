"""Find the character that separates a text's cells, and split lines on it."""

import csv
from collections.abc import Iterable
from typing import Any

from dragonfly_env.footage.tracks.cells import is_number

# In order of preference. The last stands for any run of spaces and tabs.
_SEPARATORS = ("\t", ";", ",", "|", " ")


def split(lines: Iterable[str], separator: str) -> Any:
    """A `csv.reader` of `lines`."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def find_separator(lines: list[str]) -> str:
    """The separator that leaves the most text in numbers: `1,5;2,5` is two, and not three cells."""

    def fit(separator: str) -> tuple[int, bool]:
        in_numbers = sum(_characters_in_numbers(line, separator) for line in lines)
        return in_numbers, separator != " " and any(separator in line for line in lines)

    return max(_SEPARATORS, key=fit)


def _characters_in_numbers(line: str, separator: str) -> int:
    try:
        cells: list[str] = next(split([line], separator), [])
    except csv.Error:
        return 0
    numbers = [cell.strip() for cell in cells if is_number(cell)] if len(cells) > 1 else []
    # Spaces also part the words of a remark, in a row that has another separator.
    is_remark = separator == " " and len(numbers) < len(cells) and set(line) & set(_SEPARATORS[:-1])
    return sum(map(len, numbers)) if len(numbers) > 1 and not is_remark else 0
