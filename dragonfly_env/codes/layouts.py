"""The ways in which a model's output may hold a feature map, and the test that tells them apart.

Shapes alone can't: 9 tokens may be 3×3 patches, or 2×2 after a class token and four registers.
So a spot visits each ninth of a test picture, and the right layout is the one that follows it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

Shape = tuple[int, int]
"""Rows and columns."""

_SPOTS_A_SIDE = 3
_GRAINS = (1, 3, 9, 27)
_LEAST_HITS = 0.7
_MOST_EXTRA_TOKENS = 320  # A detector may have 300 queries.
_LEAST_MATCH = 0.5
_TINY = 1e-300


@dataclass(frozen=True)
class Layout:
    """Where the channels and the cells of a map lie in an output."""

    grid: Shape
    channels_last: bool = False
    first_token: int = 0

    @property
    def cells(self) -> int:
        """The number of cells. A vector is a map of one cell."""
        return math.prod(self.grid)

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs for n pictures as maps `(n, channels, rows, columns)`."""
        if self.channels_last:
            tokens = outputs.reshape(len(outputs), -1, outputs.shape[-1])
            outputs = tokens[:, self.first_token : self.first_token + self.cells].swapaxes(1, 2)
        return outputs.reshape(len(outputs), -1, *self.grid)


def possible_layouts(output: tuple[int, ...], picture: Shape, *, hwc: bool = False) -> list[Layout]:
    """Each layout that fits one picture's output of this shape, the more usual first.

    With `hwc`, channels usually come last, as they do in NumPy's pictures.
    """
    if not math.prod(output) or not 1 <= len(output) <= 3:
        return []
    if len(output) == 1:
        return [Layout((1, 1))]
    maps = [Layout((output[-2], output[-1]))]
    if len(output) == 3:
        maps.insert(0 if hwc else 1, Layout((output[0], output[1]), channels_last=True))
    maps = [layout for layout in maps if _is_in_proportion(layout.grid, picture)]
    return maps if len(output) == 3 or hwc else [*_token_layouts(output[0], picture), *maps]


def _is_in_proportion(grid: Shape, picture: Shape) -> bool:
    if picture[0] == picture[1]:
        return grid[0] == grid[1]
    rows, columns = grid
    return abs(rows * picture[1] - columns * picture[0]) <= 0.1 * columns * picture[0] + max(
        picture
    )


def _token_layouts(tokens: int, picture: Shape) -> Iterator[Layout]:
    """Patches in row order, among class tokens, registers or a detector's queries."""
    grids = {
        (whole(picture[0] / stride), whole(picture[1] / stride))
        for stride in range(1, max(picture) + 1)
        for whole in (math.floor, math.ceil)
    }
    # Where patches account for every token, some of them mustn't pass for a coarser map.
    exact = {g for g in grids if math.prod(g) == tokens and not np.mod(picture, g).any()}
    for grid in sorted(exact or grids, reverse=True):
        extra = tokens - math.prod(grid)
        if 0 <= extra <= _MOST_EXTRA_TOKENS and (min(grid) > 1 or (tokens < 4 and grid == (1, 1))):
            for first in dict.fromkeys([extra, *range(min(extra, 3))]):
                yield Layout(grid, channels_last=True, first_token=first)


def spot_pictures(channels: int, shape: Shape) -> np.ndarray:
    """A texture, and then a copy for each place of the spot.

    The spot is another texture of the same kind. One that stood out would be an object to a
    pretrained transformer, and change all of its tokens.
    """
    rng, (rows, columns) = np.random.default_rng(0), np.indices(shape)
    layers = rng.random((len(_GRAINS), 2, channels, *shape), np.float32)
    blocks = [layer[..., rows // g, columns // g] for layer, g in zip(layers, _GRAINS, strict=True)]
    plain, other = np.mean(blocks, axis=0)
    spots = _coverage(shape).reshape(-1, 1, *shape) > 0.5
    return np.ascontiguousarray([plain, *np.where(spots, other, plain)])


def layout_that_follows(outputs: np.ndarray, layouts: list[Layout]) -> Layout | None:
    """The layout whose cells best follow the spot, given the outputs for `spot_pictures`.

    It is None if, in each layout, many cells change most when the spot is somewhere else.
    """
    squares = (outputs[1:] - outputs[0]).astype(float) ** 2
    if not squares.any():  # A detector of one color, say. Only tokens need the test's word.
        return next((each for each in layouts if outputs.ndim != 3 or not each.channels_last), None)
    matches = {}
    for layout in layouts:
        hits, match = _evidence(layout(squares).sum(axis=1))
        has_extras = outputs.ndim == 3 and outputs.shape[1] > layout.cells + 1
        # In a deep network, each cell of so coarse a map sees the whole picture alike.
        is_coarse = outputs.ndim == 4 and len(layouts) == 1 and layout.cells < len(squares)
        # Among many tokens a few might pass by chance, so they must match well too.
        if is_coarse or (hits > _LEAST_HITS and (match > _LEAST_MATCH or not has_extras)):
            matches[layout] = match
    return max(matches, key=matches.__getitem__, default=None)


def _evidence(change: np.ndarray) -> tuple[float, float]:
    """The share of cells that change most when the spot is on them, and a correlation with that.

    `change` is `(spots, rows, columns)`.
    """
    grid, change = (change.shape[1], change.shape[2]), change.reshape(len(change), -1)
    changed = np.flatnonzero(change.any(axis=0))
    if not len(changed):
        return 0, 0
    # Some spots change everything more than others do, and some cells change more than others.
    change = change[:, changed] / (change.sum(axis=1, keepdims=True) + _TINY)
    change /= change.sum(axis=0)
    # A padded convolution centers a cell on its corner, so a spot that only touches it counts.
    hits = _coverage(grid, margin=0.01)[change.argmax(axis=0), changed] > 0
    found, wanted = (each - 1 / len(change) for each in (change, _coverage(grid)[:, changed]))
    scale = np.linalg.norm(found) * np.linalg.norm(wanted) + _TINY
    return hits.mean(), np.vdot(found, wanted) / scale


def _coverage(grid: Shape, margin: float = 0.0) -> np.ndarray:
    """`(spots, cells)`: the share of each cell of this grid that each spot covers."""
    along = []
    for count in grid:
        edges = np.linspace(0, count, _SPOTS_A_SIDE + 1)[:, np.newaxis] - np.arange(count)
        along.append((edges[1:] + margin).clip(0, 1) - (edges[:-1] - margin).clip(0, 1))
    return np.array([np.outer(down, across).ravel() for down, across in product(*along)])
