"""The positions that a tracker can take."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dragonfly_env.utils.errors import InputError

MAX_POINTS = 2_000_000


@dataclass(frozen=True)
class Lattice:
    """The grid of positions that the tracker can take.

    These are the start plus all multiples of `spacing` whose region lies inside the frame. They are
    numbered in row order, and those numbers are the tracking model's states.
    """

    start: tuple[int, int]
    spacing: int
    origin: tuple[int, int]
    columns: int
    rows: int

    @classmethod
    def through(cls, point: Any, *, region_size: int, width: int, height: int) -> "Lattice":
        """Make the lattice whose start is nearest to `point`, with its region in the frame."""
        if region_size > min(width, height):
            raise InputError(
                f"region_size {region_size} is larger than the {width}×{height} frame. "
                f"Give at most {min(width, height)}."
            )
        lowest = region_size // 2
        highest = np.array([width, height]) - region_size + lowest
        start = np.clip(point, lowest, highest).astype(np.int64)
        origin = lowest + (start - lowest) % region_size
        columns, rows = ((highest - origin) // region_size + 1).tolist()
        if columns * rows > MAX_POINTS:
            raise InputError(
                f"region_size {region_size} gives {columns * rows:,} lattice points, and the "
                f"limit is {MAX_POINTS:,}. Give a larger region_size."
            )
        return cls(tuple(start.tolist()), region_size, tuple(origin.tolist()), columns, rows)

    def __len__(self) -> int:
        return self.columns * self.rows

    @property
    def xs(self) -> np.ndarray:
        """Each column's x."""
        return self.origin[0] + self.spacing * np.arange(self.columns)

    @property
    def ys(self) -> np.ndarray:
        """Each row's y."""
        return self.origin[1] + self.spacing * np.arange(self.rows)

    @property
    def positions(self) -> np.ndarray:
        """Each point's `(x, y)`."""
        return np.column_stack([np.tile(self.xs, self.rows), np.repeat(self.ys, self.columns)])

    def state_at(self, position: Any) -> int:
        """The number of the point at `position`."""
        point = np.asarray(position)
        if point.shape == (2,) and point.dtype.kind in "iuf":
            columns, rows = np.flatnonzero(self.xs == point[0]), np.flatnonzero(self.ys == point[1])
            if len(columns) and len(rows):
                return int(rows[0] * self.columns + columns[0])
        raise InputError(
            f"position {position!r} is not on the lattice: x runs from {self.xs[0]} to "
            f"{self.xs[-1]} and y from {self.ys[0]} to {self.ys[-1]}, in steps of {self.spacing}"
        )
