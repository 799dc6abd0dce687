"""The one check of any image model, which finds out how to read its feature map."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dragonfly_env.codes.image_models import FunctionModel, ImageModel, Step, TorchModel
from dragonfly_env.codes.layouts import (
    Layout,
    Shape,
    layout_that_follows,
    possible_layouts,
    spot_pictures,
)
from dragonfly_env.codes.motion_code import _LUMA
from dragonfly_env.utils.errors import InputError

# Half precision alone makes a picture's output depend a little on its batch.
_MOST_NOISE = 0.15
_LAYERS_TRIED = 6
_RETURN_A_MAP = "return a map (channels, rows, columns) for each picture."


@dataclass(frozen=True)
class Reader:
    """A model that has passed the check, with the pictures that it takes and where its map lies."""

    model: ImageModel
    channels: int
    shape: Shape
    output: int
    layout: Layout

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Maps `(n, channels, rows, columns)`, of gray or RGB pictures in the same layout."""
        if pictures.shape[1] > self.channels:
            pictures = np.einsum("ncyx,c->nyx", pictures, _LUMA)[:, np.newaxis]
        pictures = resize(pictures, self.shape)
        if pictures.shape[1] < self.channels:
            pictures = pictures.repeat(3, axis=1)
        return self.layout(self.model(pictures)[self.output])


def check_model(
    model: ImageModel,
    channels: int,
    shapes: Sequence[Shape],
    *,
    largest_cell: int | None = None,
    trusts_function: bool = False,
) -> Reader:
    """Find the model's map by what it does to test pictures, or raise an error that names the fix.

    The same picture must give the same output twice, and a spot that moves must change the map
    where the spot is.

    Args:
        shapes: the first that the model can run on is taken.
        largest_cell: in pixels. Of a whole network whose last map is coarser, or that gives only a
            vector, take the last block whose map is as fine as this.
        trusts_function: take a function's output as it is, if its shape is that of a map.
    """
    pictures, outputs = _first_that_runs(model, channels, shapes)
    if isinstance(model, FunctionModel):
        shape = _shape(pictures)
        layouts = possible_layouts(outputs[0].shape[1:], shape, hwc=True)
        if trusts_function and layouts:
            return Reader(model, channels, shape, 0, layouts[0])
        return _read(model, pictures, outputs)

    try:
        reader = _read(model, pictures, outputs)
    except _NoMapError as fault:
        if model.is_whole and (inner := _inner_map(model, pictures, None, largest_cell)):
            return inner
        raise InputError(f"{fault} {_advice(model, pictures)}") from None
    return (model.is_whole and _inner_map(model, pictures, reader, largest_cell)) or reader


class _NoMapError(InputError):
    """The output can't be read, though that of another layer might be."""


def _inner_map(
    model: TorchModel, pictures: np.ndarray, own: Reader | None, largest_cell: int | None
) -> Reader | None:
    """The reader of a layer that serves better than the whole model's `own` output, if one does."""
    shape, cells = _shape(pictures), own.layout.cells if own else 0
    least = math.prod(side // largest_cell for side in shape) if largest_cell else 0
    if cells != 1 and cells >= least:
        return None
    steps = model.trace(pictures[:2])
    if cells == 1 and not steps and any(True for _ in model.module.children()):
        raise InputError(
            "the model gives a vector, and TorchScript hides the maps before it. If these are "
            "class scores, script only its backbone. To use the vector, give model.forward."
        )
    maps = [step for step in steps if _cells(step, shape) > 1]
    fine = {size: end for size, end in _stage_ends(maps, shape).items() if least and size >= least}
    tried = [end for size, end in fine.items() if size < 2 * min(fine)]
    needs_map = cells == 1 and maps and (largest_cell or _pools_and_classifies(steps, maps[-1]))
    if needs_map:
        tried += maps[::-1][:_LAYERS_TRIED]
    found = next(_passing(model, tried, pictures), None)
    if needs_map and not found:
        raise InputError(f"the model gives class scores or a vector. {_advice(model, pictures)}")
    return found


def _advice(model: TorchModel, pictures: np.ndarray) -> str:
    """Names a layer that passes, from among the last ones at each size of map."""
    with suppress(Exception):  # The layers after the one that was named needn't be able to run.
        steps = model.at(None).trace(pictures[:2])
        tried = list(_stage_ends(steps, _shape(pictures)).values())[:_LAYERS_TRIED]
        for other in _passing(model, tried, pictures):
            return f"Its layer {other.model.layer!r} gives a map: name it as ImageEncoder's layer=."
    return f"Name another layer as ImageEncoder's layer=, or {_RETURN_A_MAP}"


def _first_that_runs(
    model: ImageModel, channels: int, shapes: Sequence[Shape]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The test pictures, and the model's outputs for them."""
    errors = []
    for shape in shapes:
        pictures = spot_pictures(channels, shape)
        try:
            return pictures, model(pictures)
        except InputError:
            raise
        except Exception as error:  # Each library has its own way to refuse a picture.
            errors.append(error)
    sizes = " or ".join(f"{columns}×{rows}" for rows, columns in shapes)
    said = str(errors[0]).strip().rpartition("\n")[2]
    raise InputError(
        f"the model fails on {'RGB' if channels == 3 else 'gray'} pictures of {sizes} "
        f"({type(errors[0]).__name__}: {said}). Give ImageEncoder the size= and rgb= that it "
        "takes. If it needs more than pictures, give the part or the method that encodes them."
    ) from errors[0]


def _read(model: ImageModel, pictures: np.ndarray, outputs: list[np.ndarray]) -> Reader:
    """The reader of the first output that follows the spot."""
    first, again = outputs[0], model(pictures[:1])[0]
    if not np.isfinite(first).all():
        raise _NoMapError("the model's output isn't finite: check its weights, mean= and std=.")
    change = np.linalg.norm(first[1:] - first[0]) / math.sqrt(len(first) - 1)
    if again.shape != first[:1].shape or np.linalg.norm(again - first[0]) > _MOST_NOISE * change:
        raise InputError(
            "the model gives the same picture two different outputs. Turn off what is random in it "
            "or depends on the batch, such as masking or dropout. Trace TorchScript after eval()."
        )
    shape, is_function = _shape(pictures), isinstance(model, FunctionModel)
    for index, output in enumerate(outputs):
        layouts = possible_layouts(output.shape[1:], shape, hwc=is_function)
        # A pooled vector beside a map that fails is no stand-in for it.
        if (layout := layout_that_follows(output, layouts)) and (layout.cells > 1 or not index):
            return Reader(model, pictures.shape[1], shape, index, layout)
    if possible_layouts(first.shape[1:], shape, hwc=is_function):
        fault = (
            f"the model's output of shape {first.shape[1:]} doesn't follow a spot that moves over "
            "the picture, whether it is read as a map or as tokens in row order."
        )
    else:
        fault = (
            "the model must give a vector or a feature map in the picture's proportions (a square "
            f"feature map for a square), and it gave shape {first.shape[1:]}."
        )
    raise _NoMapError(f"{fault} It should {_RETURN_A_MAP}" if is_function else fault)


def _passing(model: TorchModel, steps: list[Step], pictures: np.ndarray) -> Iterator[Reader]:
    """The readers of those of these layers that pass."""
    for step in steps:
        part = model.at(step.name)
        try:
            yield _read(part, pictures, part(pictures))
        except _NoMapError:
            continue


def _cells(step: Step, shape: Shape) -> int:
    layouts = possible_layouts(step.output, shape)
    return layouts[0].cells if layouts else 0


def _stage_ends(steps: list[Step], shape: Shape) -> dict[int, Step]:
    """For each number of cells in a map, from the fewest up, the last block that gives one."""
    by_cells: dict[int, list[Step]] = {}
    for step in steps[::-1]:
        by_cells.setdefault(_cells(step, shape), []).append(step)
    return {cells: max(by_cells[cells], key=_is_block) for cells in sorted(by_cells) if cells > 1}


def _shape(pictures: np.ndarray) -> Shape:
    return pictures.shape[2], pictures.shape[3]


def _is_block(step: Step) -> bool:
    """A residual block keeps its input's shape, unlike the first layers of the next stage."""
    return step.input == step.output and next(step.layer.children(), None) is not None


def _pools_and_classifies(steps: list[Step], last_map: Step) -> bool:
    from torch import nn

    later = steps[[step.name for step in steps].index(last_map.name) + 1 :]
    head = next((step.layer for step in later if isinstance(step.layer, nn.Linear)), None)
    return head is not None and head.in_features < math.prod(last_map.output)


def resize(pictures: np.ndarray, shape: Shape) -> np.ndarray:
    """Pictures or maps `(n, channels, rows, columns)` at another shape."""
    if pictures.shape[2:] == shape:
        return pictures
    import cv2

    method = cv2.INTER_AREA if shape[1] < pictures.shape[-1] else cv2.INTER_LINEAR
    planes = pictures.reshape(-1, *pictures.shape[2:])
    resized = [cv2.resize(plane, shape[::-1], interpolation=method) for plane in planes]
    return np.reshape(resized, (*pictures.shape[:2], *shape))
