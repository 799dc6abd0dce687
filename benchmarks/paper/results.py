"""The numbers that an experiment measures, and their spread over the seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from agents.outputs import write_csv


@dataclass(frozen=True)
class Number:
    """One measurement. Those with an `x` are the points of a curve."""

    quantity: str
    recipe: str
    representation: str
    seed: int
    x: float | None
    value: float


class Results:
    """One experiment's numbers, which come in the order of their seeds."""

    def __init__(self, numbers: Iterable[Number]) -> None:
        self.numbers = list(numbers)
        self.representations = list(dict.fromkeys(n.representation for n in self.numbers))
        self._values: dict[tuple[str, str, str], dict[float | None, list[float]]] = {}
        for number in self.numbers:
            key = number.quantity, number.recipe, number.representation
            self._values.setdefault(key, defaultdict(list))[number.x].append(number.value)

    def median(
        self, quantity: str, recipe: str, representation: str, x: float | None = None
    ) -> float:
        """Over the seeds."""
        return spread(self._values[quantity, recipe, representation][x])[0]

    def median_seed(self, quantity: str, recipe: str, representation: str) -> int:
        """The seed whose value is the middle one."""
        values = self._values[quantity, recipe, representation][None]
        return int(np.argsort(values)[len(values) // 2])

    def curve(self, quantity: str, recipe: str, representation: str) -> np.ndarray:
        """Four rows: x, and there the seeds' median, least and most."""
        points = self._values.get((quantity, recipe, representation), {})
        return np.reshape([(x, *spread(values)) for x, values in points.items()], (-1, 4)).T

    def table(self) -> str:
        """All but the curves, in Markdown: the seeds' median, and their range where they differ."""
        rows = [["", "recipe", *self.representations], ["---"] * (2 + len(self.representations))]
        singles = [number for number in self.numbers if number.x is None]
        for quantity in dict.fromkeys(number.quantity for number in singles):
            for recipe in dict.fromkeys(n.recipe for n in singles if n.quantity == quantity):
                found = [self._values.get((quantity, recipe, r)) for r in self.representations]
                rows.append([quantity, recipe, *(_cell(f[None]) if f else "" for f in found)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def write(self, path: Path) -> None:
        """Every number, as CSV."""
        write_csv(path, [field.name for field in fields(Number)], map(asdict, self.numbers))


def spread(values: Iterable[float]) -> tuple[float, float, float]:
    """The median, the least and the most. An infinite value counts: it stands for "never"."""
    ordered = np.sort(list(values))
    return float(np.median(ordered)), float(ordered[0]), float(ordered[-1])


def _cell(values: list[float]) -> str:
    median, least, most = map(_rounded, spread(values))
    return median if least == most else f"{median} ({least} to {most})"


def _rounded(value: float) -> str:
    if not np.isfinite(value):
        return "∞" if value > 0 else "n/a"
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"
