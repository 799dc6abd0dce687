"""Calling an image model in the way that its library expects. `_model_check` reads the result."""

import copy
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from dragonfly_env.codes.layouts import Shape
from dragonfly_env.utils.errors import InputError

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL_SIDE, _USUAL_STRIDE = 224, 32
_PICTURES_AT_ONCE = 64


def image_model(model: Any, layer: str | None, mean: Any, std: Any) -> "ImageModel":
    """The caller that suits `model`."""
    if not callable(model) or isinstance(model, type):
        raise InputError(f"model must be a function of a picture or a torch module, not {model!r}")
    # Whoever has a torch module has imported torch, so this never imports it.
    torch, owner = sys.modules.get("torch"), getattr(model, "__self__", model)
    if torch is not None and isinstance(owner, torch.nn.Module):
        return TorchModel(owner, None if model is owner else model, layer, mean, std)
    if layer is not None:
        raise InputError(f"layer names a part of a torch module, and {model!r} is not one")
    return FunctionModel(model, 0 if mean is None else mean, 1 if std is None else std)


class FunctionModel:
    """A function of one NumPy picture, `(rows, columns)` or `(rows, columns, 3)`."""

    rgb: bool | None = None
    layer: str | None = None

    def __init__(self, function: Callable[[np.ndarray], Any], mean: Any, std: Any) -> None:
        self._function, self.mean, self.std = function, mean, std

    def shapes_for(self, shape: Shape) -> list[Shape]:
        """The shapes of picture to try, in order, for frames of this shape."""
        return [shape]

    def __call__(self, pictures: np.ndarray) -> list[np.ndarray]:
        """Its one output, for pictures `(n, channels, rows, columns)`."""
        pictures = np.moveaxis(_standardize(pictures, self.mean, self.std), 1, -1)
        pictures = np.ascontiguousarray(pictures if pictures.shape[-1] == 3 else pictures[..., 0])
        return [np.stack([np.asarray(self._function(p), np.float32) for p in pictures])]


class Step(NamedTuple):
    """What one layer did to a picture. The shapes leave out the batch."""

    name: str
    layer: Any
    input: tuple[int, ...]
    output: tuple[int, ...]


class TorchModel:
    """A torch module, or one of its methods. It knows the conventions of timm and transformers.

    Attributes:
        module: the module that it calls, which may lie inside the one that it was given.
        layer: the name in `module` of the layer whose output it takes, if any.
        is_whole: whether the user named neither a method nor a layer.
    """

    layer: str | None

    def __init__(self, module: Any, method: Any, layer: str | None, mean: Any, std: Any) -> None:
        nested = [module] if method else list(_unwrapped(module))
        self.module, self.layer = (nested[-1], None) if layer is None else _locate(layer, nested)
        self._method = method
        self.is_whole = method is None and layer is None
        parts = list(self.module.modules())
        self.rgb: bool | None = next(_stated(parts, "in_channels"), 3) != 1
        self.mean, self.std = mean, std
        if mean is None or std is None:
            own_mean, own_std = _own_constants([*nested, *parts])
            self.mean, self.std = (
                own_mean if mean is None else mean,
                own_std if std is None else std,
            )

    def at(self, layer: str | None) -> "TorchModel":
        """The same model, stopped at this layer, or at its end."""
        model = copy.copy(self)
        model.layer, model.is_whole = layer, False
        return model

    def shapes_for(self, shape: Shape) -> list[Shape]:
        """The shapes of picture to try, in order, for frames of this shape."""
        parts = list(self.module.modules())
        timm: dict[str, Any] = next(_stated(parts, "pretrained_cfg"), {})
        config = getattr(self.module, "config", None)
        sizes = [*_stated(parts, "img_size"), *_stated([config], "image_size")]
        size = [*sizes, timm.get("input_size", _USUAL_SIDE)][0]
        rows, columns = (size, size) if isinstance(size, int) else tuple(size)[-2:]
        if timm.get("fixed_input_size"):
            return [(rows, columns)]
        patch = getattr(config or self.module, "patch_size", 1)
        larger = max(shape[0], rows), max(shape[1], columns)
        shapes = [_round_up(shape, patch if isinstance(patch, int) else 1)]
        return list(dict.fromkeys([*shapes, _round_up(larger, _USUAL_STRIDE), (rows, columns)]))

    def __call__(self, pictures: np.ndarray) -> list[np.ndarray]:
        """Its outputs for pictures `(n, channels, rows, columns)`, the likeliest map first."""
        hooks = {} if self.layer is None else {self.layer: _stop}
        batches = np.split(pictures, range(_PICTURES_AT_ONCE, len(pictures), _PICTURES_AT_ONCE))
        outputs = [
            [tensor.float().cpu().numpy() for tensor in _tensors(self._run(some, hooks), len(some))]
            for some in batches
        ]
        if not outputs[0]:
            raise InputError("the model's output holds no tensor with a row for each picture")
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

    def trace(self, pictures: np.ndarray) -> list[Step]:
        """The layers, in the order in which they finish. TorchScript shows none."""
        import torch

        steps: dict[str, Step] = {}
        layers = self.module.named_modules()
        names = {
            part: name for name, part in layers if not isinstance(part, torch.jit.ScriptModule)
        }

        def note(layer: Any, inputs: Any, output: Any) -> None:
            given, made = (_tensors(side, len(pictures)) for side in (inputs, output))
            shapes = (tuple(side[0].shape[1:]) if side else () for side in (given, made))
            steps.setdefault(names[layer], Step(names[layer], layer, *shapes))

        self._run(pictures, dict.fromkeys(filter(None, names.values()), note))
        return list(steps.values())

    def _run(self, pictures: np.ndarray, hooks: Mapping[str, Callable[..., None]]) -> Any:
        """Run in evaluation mode with hooks on these layers, and leave the module as it was."""
        import torch

        module = self.module
        inputs = torch.from_numpy(_standardize(pictures, self.mean, self.std))
        inputs = inputs.to(next(module.parameters(), inputs))
        # A timm model's `forward` ends in class scores, which have lost the position.
        own = getattr(module, "forward_features", module) if self.is_whole else module
        call = self._method or own
        before = [(vars(part), vars(part).copy()) for part in module.modules()]
        with torch.no_grad(), ExitStack() as undo:
            for part in module.modules():
                if part.training:
                    undo.callback(setattr, part, "training", True)
                    part.training = False
            for name, hook in hooks.items():
                undo.callback(module.get_submodule(name).register_forward_hook(hook).remove)
            try:
                output = call(inputs, **_keywords(module, call, inputs, undo))
            except _LayerReached as reached:
                return reached.args[0]
            except Exception:
                # Swin shrinks its windows to a small picture for good, and then fails on it.
                for attributes, old in before:
                    attributes.update(old)
                raise
        if self.layer is not None:
            raise InputError(f"the model never runs its layer {self.layer!r}: name another")
        return output


ImageModel = FunctionModel | TorchModel


class _LayerReached(Exception):
    """Carries a layer's output out of the model, so that the layers after it never run."""


def _stop(module: Any, inputs: Any, output: Any) -> None:
    raise _LayerReached(output)


def _unwrapped(module: Any) -> Iterator[Any]:
    """The module, and then each one inside it that is all that a picture needs."""
    from torch import nn

    yield module
    kind = getattr(getattr(module, "config", None), "model_type", None)
    is_inner = {
        "module": isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel),
        "_orig_mod": True,  # Made by `torch.compile`.
        "timm_model": kind == "timm_wrapper",
        "vision_model": kind is not None,
        "encoder": kind == "vision-encoder-decoder",
    }
    for name, child in module.named_children():
        if is_inner.get(name):
            yield from _unwrapped(child)
            return


def _locate(layer: str, nested: list[Any]) -> tuple[Any, str]:
    """The innermost module that holds the layer, and the layer's name there."""
    named = [dict(module.named_modules()) for module in nested]
    wanted = next((parts[layer] for parts in named if layer in parts), None)
    for module, parts in zip(nested[::-1], named[::-1], strict=True):
        for name, part in parts.items():
            if part is wanted:
                return module, name
    top = ", ".join(name for name, _ in nested[-1].named_children())
    raise InputError(f"the model has no layer {layer!r}. Its top layers are {top}.")


def _stated(parts: list[Any], name: str) -> Iterator[Any]:
    return filter(None, (getattr(part, name, None) for part in parts))


def _own_constants(parts: list[Any]) -> tuple[Any, Any]:
    """The mean and standard deviation that the model was trained with, or else ImageNet's."""
    # A transformers model may hold a timm backbone, and then has the last word.
    for part in parts:
        if timm := getattr(part, "pretrained_cfg", None):
            return timm.get("mean", _IMAGENET[0]), timm.get("std", _IMAGENET[1])
        if getattr(part, "name_or_path", "") and not hasattr(part, "timm_model"):
            return _processor_constants(part.name_or_path)
    return _IMAGENET


def _processor_constants(name: str) -> tuple[Any, Any]:
    # Unlike `AutoImageProcessor`, this only reads a JSON file, and needs no torchvision.
    from transformers.image_processing_base import ImageProcessingMixin

    try:
        stated, _ = ImageProcessingMixin.get_image_processor_dict(name)
    except OSError:
        stated = {}
    scale = 255 * stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 255
    if not stated.get("do_normalize", True):
        return 0, 1 / scale
    if not (stated.get("image_mean") and stated.get("image_std")):
        warnings.warn(
            f"{name} states no image_mean and image_std in a preprocessor_config.json, so it gets "
            "ImageNet's. If it was trained with others, give ImageEncoder mean= and std=.",
            stacklevel=6,
        )
        return _IMAGENET
    return np.divide(stated["image_mean"], scale), np.divide(stated["image_std"], scale)


def _keywords(module: Any, call: Any, inputs: Any, undo: ExitStack) -> dict[str, Any]:
    """What a transformers model needs to see a whole picture of any size."""
    import torch

    try:
        named = inspect.signature(module.forward if call is module else call).parameters
    except ValueError:  # TorchScript's methods have no signature.
        return {}
    keywords = dict.fromkeys(named.keys() & {"interpolate_pos_encoding"}, True)
    config: Any = getattr(module, "config", None)
    if getattr(config, "model_type", None) == "vit_mae" and "noise" in named:
        # It drops and shuffles patches even in evaluation mode, in the order of `noise`.
        undo.callback(setattr, config, "mask_ratio", config.mask_ratio)
        config.mask_ratio = 0.0
        patches = math.prod(side // config.patch_size for side in inputs.shape[2:])
        order = torch.arange(patches, device=inputs.device)
        return keywords | {"noise": order.expand(len(inputs), -1)}
    return keywords


def _tensors(output: Any, count: int) -> list[Any]:
    """The tensors of an output that have a row for each picture, the likeliest map first."""

    def leaves(part: Any) -> Iterator[Any]:
        if isinstance(part, Mapping | list | tuple):
            for each in part.values() if isinstance(part, Mapping) else part:
                yield from leaves(each)
        elif getattr(part, "ndim", 0) and len(part) == count:
            yield part

    backward = [*leaves(getattr(output, "last_hidden_state", output))][::-1]
    # A map says more than a pooled vector does. Of several maps, the last is the deepest.
    return sorted(backward, key=lambda tensor: -tensor.ndim)


def _standardize(pictures: np.ndarray, mean: Any, std: Any) -> np.ndarray:
    """A gray picture takes the mean of three channels' constants."""
    mean, std = (np.asarray(constants, np.float32).reshape(-1, 1, 1) for constants in (mean, std))
    if pictures.shape[1] == 1:
        mean, std = mean.mean(), std.mean()
    return (pictures - mean) / std


def _round_up(shape: Shape, unit: int) -> Shape:
    return math.ceil(shape[0] / unit) * unit, math.ceil(shape[1] / unit) * unit
