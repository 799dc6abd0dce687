"""Which columns of a table say whose each row is."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from dragonfly_env.footage.tracks.cells import is_missing, rough_number
from dragonfly_env.footage.tracks.columns import Columns
from dragonfly_env.footage.tracks.headings import Headings

_MOST_CANDIDATES = 8


class Crowd:
    """The rows of a table in which some frames have several rows.

    Args:
        moments: each row's frame, or a number that stands for its time.
        points: each row's position.
    """

    def __init__(self, headings: Headings, moments: np.ndarray, points: np.ndarray) -> None:
        self._headings = headings
        self._rows = np.flatnonzero(~np.isnan(points).any(axis=1))
        self._moments, self._points = moments[self._rows], points[self._rows]

    def owners(
        self, columns: Columns, named: list[int], read_others: Callable[[], Columns]
    ) -> list[int]:
        """The `named` columns if they tell a frame's rows apart, or else others that do."""
        if not len(self._rows):
            return named
        codes = {place: self._codes(columns, place) for place in named}
        named = self._without_counter(codes)
        groups = self._groups([codes[place] for place in named])
        if self._persists(groups) and self._clashing(groups) <= (groups.max() + 1) / 2:
            return named
        others = read_others()
        places = [place for place in others.cells if _holds_names(others.cells[place])]
        codes |= {place: self._codes(others, place) for place in places}
        usual = {*self._headings.likely_owners, *self._headings.labels}
        places = [place for place in codes if codes[place].any()]
        places.sort(key=lambda place: (place not in usual, codes[place].max()))
        for count in (1, 2):
            for chosen in combinations(places[:_MOST_CANDIDATES], count):
                groups = self._groups([codes[place] for place in chosen])
                if self._persists(groups, usual >= set(chosen)) and not self._clashing(groups):
                    return sorted(chosen)
        return named

    def _without_counter(self, codes: dict[int, np.ndarray]) -> list[int]:
        """Beside a `track` that tells rows apart, an `id` that cuts it up counts detections."""
        names = self._headings.names
        others = [place for place in codes if names[place] != "id"]
        if any(not names[place].startswith(("bodypart", "keypoint")) for place in others):
            groups = self._groups([codes[place] for place in others])
            is_cut_up = self._groups(list(codes.values())).max() > groups.max()
            if is_cut_up and self._clashing(groups) <= (groups.max() + 1) / 2:
                return others
        return list(codes)

    def _codes(self, columns: Columns, place: int) -> np.ndarray:
        return self._groups([number_names(columns.ids(place))[self._rows]])

    def _groups(self, codes: list[np.ndarray]) -> np.ndarray:
        """A number from 0 for each combination of `codes`."""
        groups = np.zeros(len(self._rows), np.int64)
        for own in codes:
            groups = np.unique(groups * (own.max() + 1) + own, return_inverse=True)[1]
        return groups

    def _persists(self, groups: np.ndarray, is_usual: bool = True) -> bool:
        """Whether names come back in later frames, which a row's number or an area doesn't."""
        return bool(groups.max() + 1 <= (len(groups) - 1 if is_usual else len(groups) / 2))

    def _clashing(self, groups: np.ndarray) -> int:
        """How many of the groups have two positions in one frame."""
        order = np.lexsort((self._moments, groups))
        is_repeat = (np.diff(groups[order]) == 0) & (np.diff(self._moments[order]) == 0)
        moves = np.diff(self._points[order], axis=0).any(axis=1)
        return len(np.unique(groups[order][1:][is_repeat & moves]))


def number_names(names: list[str]) -> np.ndarray:
    """A number for each of `names`, the same for equal names."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def _holds_names(cells: list[str]) -> bool:
    """Whether a column starts with words or whole numbers, and not with measurements."""
    return not any(rough_number(cell) % 1 > 0 for cell in cells[:200] if not is_missing(cell))
