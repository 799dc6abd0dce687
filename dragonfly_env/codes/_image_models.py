"""Calling an image model in the way that its library expects, and reading what it returns."""

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from dragonfly_env.errors import InputError

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PICTURES_AT_ONCE = 64


def image_model(model: Any, layer: str | None, mean: Any, std: Any) -> "FunctionModel | TorchModel":
    """The caller that suits `model`."""
    if not callable(model) or isinstance(model, type):
        raise InputError(f"model must be a function of a picture or a torch module, not {model!r}")
    # Whoever has a torch module has imported torch, so this never imports it.
    torch, owner = sys.modules.get("torch"), getattr(model, "__self__", model)
    if torch is not None and isinstance(owner, torch.nn.Module):
        return TorchModel(owner, model, layer, mean, std)
    if layer is not None:
        raise InputError(f"layer names a part of a torch module, and {model!r} is not one")
    return FunctionModel(model, 0 if mean is None else mean, 1 if std is None else std)


class FunctionModel:
    """A function of one NumPy picture, `(rows, columns)` or `(rows, columns, 3)`."""

    rgb: bool | None = None

    def __init__(self, function: Callable[[np.ndarray], Any], mean: Any, std: Any) -> None:
        self._function, self._mean, self._std = function, mean, std

    def side_for(self, side: int) -> int:
        """The side of the pictures that the model takes, for frames of this side."""
        return side

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Maps `(n, channels, rows, columns)`, from pictures in the same layout."""
        pictures = np.moveaxis(_standardize(pictures, self._mean, self._std), 1, -1)
        pictures = np.ascontiguousarray(pictures if pictures.shape[-1] == 3 else pictures[..., 0])
        outputs = np.stack([np.asarray(self._function(p), np.float32) for p in pictures])
        if outputs.ndim > 2 and outputs.shape[1] == outputs.shape[2]:
            return np.moveaxis(outputs.reshape(*outputs.shape[:3], -1), -1, 1)
        return _as_maps(outputs)


class TorchModel:
    """A torch module, or one of its methods. It knows the conventions of timm and transformers."""

    def __init__(self, module: Any, call: Any, layer: str | None, mean: Any, std: Any) -> None:
        self._module, self._layer = module, layer
        if layer is not None and layer not in dict(module.named_modules()):
            parts = ", ".join(name for name, _ in module.named_children())
            raise InputError(f"the model has no layer {layer!r}. Its top layers are {parts}.")
        # A timm model's `forward` ends in class scores, which have lost the position.
        is_whole = call is module and layer is None
        self._call = getattr(module, "forward_features", module) if is_whole else call
        named = inspect.signature(module.forward if self._call is module else self._call).parameters
        self._keywords = dict.fromkeys(named.keys() & {"interpolate_pos_encoding"}, True)

        channels = (part.in_channels for part in module.modules() if hasattr(part, "in_channels"))
        self.rgb: bool | None = next(channels, 3) != 1
        stated = getattr(module, "pretrained_cfg", None) or {}
        self._mean = stated.get("mean", _IMAGENET[0]) if mean is None else mean
        self._std = stated.get("std", _IMAGENET[1]) if std is None else std
        self._has_fixed_size = stated.get("fixed_input_size", False)

    def side_for(self, side: int) -> int:
        """The side of the pictures that the model takes, for frames of this side."""
        module = self._module
        if self._has_fixed_size:
            built_for = getattr(getattr(module, "patch_embed", None), "img_size", None)
            return int((built_for or module.pretrained_cfg["input_size"])[-1])
        patch = getattr(getattr(module, "config", module), "patch_size", 1)
        return math.ceil(side / patch) * patch if isinstance(patch, int) else side

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Maps `(n, channels, rows, columns)`, from pictures in the same layout."""
        import torch

        inputs = torch.from_numpy(_standardize(pictures, self._mean, self._std))
        inputs = inputs.to(next(self._module.parameters(), inputs))
        with torch.no_grad(), ExitStack() as undo:
            for part in self._module.modules():
                if part.training:
                    undo.callback(setattr, part, "training", True)
                    part.training = False
            if self._layer is not None:
                hook = self._module.get_submodule(self._layer).register_forward_hook(_stop)
                undo.callback(hook.remove)
            outputs = [self._run(batch) for batch in inputs.split(_PICTURES_AT_ONCE)]
        features = torch.cat(outputs).float().cpu().numpy()
        return _as_maps(_token_grid(features) if features.ndim == 3 else features)

    def _run(self, batch: Any) -> Any:
        try:
            output = self._call(batch, **self._keywords)
        except _LayerReached as reached:
            output = reached.args[0]
        else:
            if self._layer is not None:
                raise InputError(f"the model never runs its layer {self._layer!r}: name another")
        tensors = list(_tensors(getattr(output, "last_hidden_state", output)))
        if not tensors:
            raise InputError(f"the model returned a {type(output).__name__} with no tensor in it")
        # A map says more than a pooled vector does. Of several maps, the last is the deepest.
        return max(reversed(tensors), key=lambda tensor: tensor.ndim)


class _LayerReached(Exception):
    """Carries a layer's output out of the model, so that the layers after it never run."""


def _stop(module: Any, inputs: Any, output: Any) -> None:
    raise _LayerReached(output)


def _tensors(output: Any) -> Iterator[Any]:
    if isinstance(output, Mapping | list | tuple):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(part)
    elif hasattr(output, "ndim"):
        yield output


def _standardize(pictures: np.ndarray, mean: Any, std: Any) -> np.ndarray:
    """A gray picture takes the mean of three channels' constants."""
    mean, std = (np.asarray(constants, np.float32).reshape(-1, 1, 1) for constants in (mean, std))
    if pictures.shape[1] == 1:
        mean, std = mean.mean(), std.mean()
    return (pictures - mean) / std


def _token_grid(tokens: np.ndarray) -> np.ndarray:
    """A vision transformer's `(n, tokens, channels)` as maps. Its class tokens come first."""
    count, length, channels = tokens.shape
    if length == channels:
        raise InputError(
            f"the model's output of shape (n, {length}, {length}) could be tokens or a map. "
            "Return it as (n, channels, rows, columns)."
        )
    side = math.isqrt(length)
    return tokens[:, -side * side :].swapaxes(1, 2).reshape(count, channels, side, side)


def _as_maps(outputs: np.ndarray) -> np.ndarray:
    """A vector is a map of one cell. Pictures are square, so a map's two equal axes are space."""
    if outputs.ndim == 2 and outputs.size:
        return outputs[:, :, np.newaxis, np.newaxis]
    if outputs.ndim == 4 and outputs.shape[2] == outputs.shape[3]:
        return outputs
    if outputs.ndim == 4 and outputs.shape[1] == outputs.shape[2]:
        return np.moveaxis(outputs, -1, 1)
    raise InputError(
        "the model must give a vector or a square feature map for each picture, and it gave "
        f"shape {outputs.shape[1:]}"
    )
