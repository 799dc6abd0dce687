"""The one check of any image model, which finds out how to read its feature map.

Shapes alone can't tell: 9 tokens may be 3×3 patches, or 2×2 after a class token and four registers.
So a spot visits each ninth of a test picture, and the right layout is the one that follows it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from dragonfly_env.codes.image_models import FunctionModel, ImageModel, Shape, TorchModel
from dragonfly_env.codes.motion import LUMA
from dragonfly_env.utils.errors import InputError

_SPOTS_A_SIDE = 3
_GRAINS = (1, 3, 9, 27)
_LEAST_HITS = 0.7
_MOST_EXTRA_TOKENS = 320  # A detector may have 300 queries.
_LEAST_MATCH = 0.5
_LAYERS_TRIED = 6
_TINY = 1e-300
# Half precision alone makes a picture's output depend a little on its batch.
_MOST_NOISE = 0.15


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


@dataclass(frozen=True)
class Reader:
    """A model, the pictures that it takes, and where its map lies in the outputs of which layer."""

    model: ImageModel
    channels: int
    shape: Shape
    layer: str | None
    output: int = 0
    layout: Layout = Layout((1, 1))

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Maps `(n, channels, rows, columns)`, of gray or RGB pictures in the same layout."""
        if pictures.shape[1] > self.channels:
            pictures = np.einsum("ncyx,c->nyx", pictures, LUMA)[:, np.newaxis]
        pictures = resize(pictures, self.shape)
        if pictures.shape[1] < self.channels:
            pictures = pictures.repeat(3, axis=1)
        return self.layout(self.model(pictures, self.layer)[self.output])


def resize(pictures: np.ndarray, shape: Shape) -> np.ndarray:
    """Pictures or maps `(n, channels, rows, columns)` at another shape."""
    if pictures.shape[2:] == shape:
        return pictures
    import cv2

    method = cv2.INTER_AREA if shape[1] < pictures.shape[-1] else cv2.INTER_LINEAR
    planes = pictures.reshape(-1, *pictures.shape[2:])
    resized = [cv2.resize(plane, shape[::-1], interpolation=method) for plane in planes]
    return np.reshape(resized, (*pictures.shape[:2], *shape))


def check_model(
    model: ImageModel, channels: int, shapes: Sequence[Shape], cell: int, trusts: bool
) -> Reader:
    """Find the model's map by what it does to test pictures, or raise an error that names the fix.

    Args:
        shapes: the first that the model can run on is taken.
        cell: in pixels. Of a whole network whose last map is coarser, or that gives only a vector,
            take the last block whose map is as fine as this.
        trusts: take a function's output as it is, if its shape is that of a map.
    """
    errors = []
    for shape in shapes:
        pictures = _spot_pictures(channels, shape)
        try:
            outputs = model(pictures, model.layer)
            break
        except InputError:
            raise
        except Exception as error:  # Each library has its own way to refuse a picture.
            errors.append(error)
    else:
        sizes = " or ".join(f"{columns}×{rows}" for rows, columns in shapes)
        said = str(errors[0]).strip().rpartition("\n")[2]
        raise InputError(
            f"the model fails on {'RGB' if channels == 3 else 'gray'} pictures of {sizes} "
            f"({type(errors[0]).__name__}: {said}). Give ImageEncoder the size= and rgb= that it "
            "takes. If it needs more than pictures, give the part or the method that encodes them."
        ) from errors[0]
    untried = Reader(model, channels, shape, model.layer)
    layouts = _layouts(outputs[0].shape[1:], shape, hwc=True)
    if trusts and layouts and isinstance(model, FunctionModel):
        return replace(untried, layout=layouts[0])
    reader = _read(untried, pictures, outputs)
    if isinstance(model, TorchModel) and model.is_whole:
        least = math.prod(side // cell for side in shape) if cell else 0
        cells = reader.layout.cells if reader else 0
        if cells == 1 or cells < least:
            for layer in _inner_layers(model, pictures, least, is_vector=cells == 1):
                if inner := _read(replace(untried, layer=layer), pictures, model(pictures, layer)):
                    return inner
    if reader is None:
        raise InputError(
            f"the model's output of shape {outputs[0].shape[1:]} is not a vector, or a feature map "
            "in the picture's proportions that follows a spot as it moves. Return a map (channels, "
            "rows, columns) for each picture, or name another layer as ImageEncoder's layer=."
        )
    return reader


def _read(reader: Reader, pictures: np.ndarray, outputs: list[np.ndarray]) -> Reader | None:
    """The reader of the first output that follows the spot, if one does."""
    first, again = outputs[0], reader.model(pictures[:1], reader.layer)[0]
    if not np.isfinite(first).all():
        raise InputError("the model's output isn't finite: check its weights, mean= and std=.")
    change = np.linalg.norm(first[1:] - first[0]) / math.sqrt(len(first) - 1)
    if again.shape != first[:1].shape or np.linalg.norm(again - first[0]) > _MOST_NOISE * change:
        raise InputError(
            "the model gives the same picture two different outputs. Turn off what is random in it "
            "or depends on the batch, such as masking or dropout. Trace TorchScript after eval()."
        )
    for index, output in enumerate(outputs):
        layouts = _layouts(output.shape[1:], reader.shape, isinstance(reader.model, FunctionModel))
        # A pooled vector beside a map that fails is no stand-in for it.
        if (layout := _layout_that_follows(output, layouts)) and (layout.cells > 1 or not index):
            return replace(reader, output=index, layout=layout)
    return None


def _inner_layers(
    model: TorchModel, pictures: np.ndarray, least: int, *, is_vector: bool
) -> Iterator[str]:
    """Layers to try: the last block with `least` cells or more, then a classifier's last maps."""
    from torch import nn

    trace, layers = model.trace(pictures[:2]), dict(model.module.named_modules())
    if is_vector and not trace and len(layers) > 1:
        raise InputError(
            "the model gives a vector, and TorchScript hides the maps before it. If these are "
            "class scores, script only its backbone. To use the vector, give model.forward."
        )
    layouts = {name: _layouts(trace[name][1], pictures.shape[2:]) for name in reversed(trace)}
    cells = {name: each[0].cells for name, each in layouts.items() if each and each[0].cells > 1}
    fine = sorted({count for count in cells.values() if 0 < least <= count})
    # A residual block keeps its input's shape, unlike the first layers of the next stage.
    blocks = {name for name, (i, o) in trace.items() if i == o and [*layers[name].children()]}
    stages = ([name for name in cells if cells[name] == n] for n in fine if n < 2 * fine[0])
    yield from (max(stage, key=blocks.__contains__) for stage in stages)
    if is_vector and (last := next(iter(cells), None)):
        later = [layers[name] for name in list(trace)[list(trace).index(last) + 1 :]]
        heads = [layer.in_features for layer in later if isinstance(layer, nn.Linear)]
        # A classifier's head takes fewer numbers than its last map has, since that was pooled.
        if least or (heads and heads[0] < math.prod(trace[last][1])):
            yield from list(cells)[:_LAYERS_TRIED]
            raise InputError("the model gives class scores: name a map as ImageEncoder's layer=")


def _layouts(output: tuple[int, ...], picture: Shape, hwc: bool = False) -> list[Layout]:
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
    down, across = grid[0] * picture[1], grid[1] * picture[0]
    return abs(down - across) <= 0.1 * across + max(picture)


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


def _spot_pictures(channels: int, shape: Shape) -> np.ndarray:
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


def _layout_that_follows(outputs: np.ndarray, layouts: list[Layout]) -> Layout | None:
    """The layout whose cells best follow the spot, given the outputs for `_spot_pictures`.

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
