"""Calling an image model in the way that its library expects. `spot_check` reads the result."""

import inspect
import math
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from dragonfly_env.utils.errors import InputError

Shape = tuple[int, int]
"""Rows and columns."""

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL_SIDE, _USUAL_STRIDE = 224, 32
_WEIGHTS_SAMPLED = 8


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
        self._witness: np.ndarray | None = None

    def shapes_for(self, shape: Shape) -> list[Shape]:
        """The shapes of picture to try, in order, for frames of this shape."""
        return [shape]

    def version(self) -> int:
        """A function hides its weights, so this hashes its output for the first picture it took."""
        return 0 if self._witness is None else hash(self(self._witness)[0].tobytes())

    def __call__(self, pictures: np.ndarray, layer: Any = None) -> list[np.ndarray]:
        """Its one output, for pictures `(n, channels, rows, columns)`."""
        given = np.moveaxis(_standardize(pictures, self.mean, self.std), 1, -1)
        given = np.ascontiguousarray(given if given.shape[-1] == 3 else given[..., 0])
        output = np.stack([np.asarray(self._function(each), np.float32) for each in given])
        if self._witness is None:
            self._witness = pictures[:1].copy()
        return [output]


class TorchModel:
    """A torch module, or one of its methods. It knows the conventions of timm and transformers.

    Attributes:
        module: the module that it calls, which may lie inside the one that it was given.
        layer: the name in `module` of the layer that the user named, if any.
        is_whole: whether the user named neither a method nor a layer.
    """

    layer: str | None

    def __init__(self, module: Any, method: Any, layer: str | None, mean: Any, std: Any) -> None:
        nested = [module] if method else list(_unwrapped(module))
        self.module, self.layer = (nested[-1], None) if layer is None else _locate(layer, nested)
        self.is_whole = method is None and layer is None
        # A timm model's `forward` ends in class scores, which have lost the position.
        features = getattr(self.module, "forward_features", None) if self.is_whole else None
        self._call = method or features or self.module
        parts = list(self.module.modules())
        self.rgb: bool | None = next(_stated(parts, "in_channels"), 3) != 1
        own = _preprocessing([*nested, *parts]) if mean is None or std is None else (0, 1, False)
        self.mean, self.std = own[0] if mean is None else mean, own[1] if std is None else std
        self._is_bgr = own[2]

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

    def version(self) -> int:
        """A hash of torch's count of writes to each weight tensor, and of some of its values.

        The count misses a write through `.data`. Reading every value takes as long as a pass.
        """
        marks = []
        for tensor in (*self.module.parameters(), *self.module.buffers()):
            sample = tensor.detach().flatten()[:: tensor.numel() // _WEIGHTS_SAMPLED + 1]
            marks += [0 if tensor.is_inference() else tensor._version, *sample.tolist()]
        return hash(np.array(marks).tobytes())

    def __call__(self, pictures: np.ndarray, layer: str | None) -> list[np.ndarray]:
        """Its or a layer's outputs for `(n, channels, rows, columns)`, the likeliest map first."""
        try:
            output = self._run(pictures, {} if layer is None else {layer: _stop})
            if layer is not None:
                raise InputError(f"the model never runs its layer {layer!r}: name another")
        except _LayerReached as reached:
            [output] = reached.args
        if not (tensors := _tensors(output, len(pictures))):
            raise InputError("the model's output holds no tensor with a row for each picture")
        return [tensor.float().cpu().numpy() for tensor in tensors]

    def trace(self, pictures: np.ndarray) -> dict[str, list[tuple[int, ...]]]:
        """Each layer's shapes of input and output for one picture, in the order in which the layers
        finish. TorchScript shows none."""
        from torch.jit import ScriptModule

        layers = self.module.named_modules()
        names = {part: name for name, part in layers if name and not isinstance(part, ScriptModule)}
        shapes: dict[str, list[tuple[int, ...]]] = {}

        def note(layer: Any, *sides: Any) -> None:
            tensors = (_tensors(side, len(pictures)) for side in sides)
            shapes.setdefault(names[layer], [t[0].shape[1:] if t else () for t in tensors])

        self._run(pictures, dict.fromkeys(names.values(), note))
        return shapes

    def _run(self, pictures: np.ndarray, hooks: Mapping[str, Callable[..., None]]) -> Any:
        """Run in evaluation mode with hooks on these layers, and leave the module as it was."""
        import torch

        module = self.module
        inputs = torch.from_numpy(_standardize(pictures, self.mean, self.std))
        inputs = (inputs.flip(1) if self._is_bgr else inputs).to(next(module.parameters(), inputs))
        before = [(vars(part), vars(part).copy()) for part in module.modules()]
        with torch.no_grad(), ExitStack() as undo:
            for part in module.modules():
                if part.training:
                    undo.callback(setattr, part, "training", True)
                    part.training = False
            for name, hook in hooks.items():
                undo.callback(module.get_submodule(name).register_forward_hook(hook).remove)
            try:
                return self._call(inputs, **_keywords(module, self._call, inputs, undo))
            except Exception:
                # Swin shrinks its windows to a small picture for good, and then fails on it.
                for attributes, old in before:
                    attributes.update(old)
                raise


ImageModel = FunctionModel | TorchModel


class _LayerReached(BaseException):
    """Carries a layer's output out of the model, so that no later layer runs. It is no error."""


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
    if inner := [child for name, child in module.named_children() if is_inner.get(name)]:
        yield from _unwrapped(inner[0])


def _locate(layer: str, nested: list[Any]) -> tuple[Any, str]:
    """The innermost module that holds the layer, and the layer's name there."""
    wanted = ChainMap(*(dict(module.named_modules()) for module in nested)).get(layer)
    for module in reversed(nested):
        for name, part in module.named_modules():
            if part is wanted:
                return module, name
    top = ", ".join(name for name, _ in nested[-1].named_children())
    raise InputError(f"the model has no layer {layer!r}. Its top layers are {top}.")


def _stated(parts: list[Any], name: str) -> Iterator[Any]:
    return filter(None, (getattr(part, name, None) for part in parts))


def _preprocessing(parts: list[Any]) -> tuple[Any, Any, bool]:
    """The mean and std that the model was trained with, or ImageNet's, and whether it takes BGR."""
    # The outermost part has the last word. Inside transformers, a timm model knows only its
    # architecture's defaults, and the config around it knows those of its weights.
    for part in parts:
        for timm in _stated([getattr(part, "config", None), part], "pretrained_cfg"):
            return timm.get("mean", _IMAGENET[0]), timm.get("std", _IMAGENET[1]), False
        if name := getattr(part, "name_or_path", ""):
            return _measure_processor(name)
    return *_IMAGENET, False


def _measure_processor(name: str) -> tuple[Any, Any, bool]:
    """What a transformers processor does to colors. Each has settings of its own, so this asks."""
    from transformers import AutoImageProcessor

    colors = np.array([(0, 0, 0), (255, 255, 255), (255, 0, 0)], np.uint8)
    pictures = [np.tile(color, (_USUAL_SIDE, _USUAL_SIDE, 1)) for color in colors]
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        values = processor(pictures, return_tensors="pt")["pixel_values"].double().numpy()
        black, white, red = values[:, :, values.shape[2] // 2, values.shape[3] // 2]
    except Exception as error:  # A missing file, a missing library and a foreign one all differ.
        raise InputError(
            f"{name} has no image processor that transformers can run, so its colors' scale is "
            "unknown. Give ImageEncoder the mean= and std= that it was trained with."
        ) from error
    is_bgr = len(red) == 3 and red[2] != black[2]
    # Six places drop float32's rounding.
    mean, std = np.round([-black / (white - black), 1 / (white - black)], 6)
    return (mean[::-1], std[::-1], True) if is_bgr else (mean, std, False)


def _keywords(module: Any, call: Any, inputs: Any, undo: ExitStack) -> dict[str, Any]:
    """What a transformers model needs to see a whole picture of any size."""
    import torch

    if (config := getattr(module, "config", None)) is None:
        return {}
    named = inspect.signature(module.forward if call is module else call).parameters
    keywords: dict[str, Any] = dict.fromkeys(named.keys() & {"interpolate_pos_encoding"}, True)
    if getattr(config, "model_type", None) == "vit_mae" and "noise" in named:
        # It drops and shuffles patches even in evaluation mode, in the order of `noise`.
        undo.callback(setattr, config, "mask_ratio", config.mask_ratio)
        config.mask_ratio = 0.0
        patches = math.prod(side // config.patch_size for side in inputs.shape[2:])
        keywords["noise"] = torch.arange(patches, device=inputs.device).expand(len(inputs), -1)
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
