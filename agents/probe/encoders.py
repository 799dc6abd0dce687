"""An encoder of whole frames, from whatever a user names or gives.

The library's codes give a cell for every 16×16 pixels. All but `pixels` are treated alike, and
differ only in the code of a tile.
"""

import copy
import json
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError
from dragonfly_env.codes import GaborCode, ImageEncoder, SparseCode, learn_dictionary, sample_tiles
from dragonfly_env.codes.image_models import Shape, TorchModel
from dragonfly_env.codes.spot_check import resize
from dragonfly_env.codes.tiles import remove_means

TWIN = " (random weights)"
CELL = 16
"""The side, in the encoder's pixels, of a cell of the usual map."""
FRAME_CODES = ("pixels", "centered", "gabor", "sparse", "overcomplete", "learned")

_FINEST_CELL = 8
_TILE_SIZE, _STRIDE, _PATCH = 8, 4, 24
_TRAINING_TILES = 50_000
_OWN_FILE = "If it needs other code and you trust it, load it yourself and give module:name."
_FILES = ["*config.json", "model*.safetensors", "model.safetensors.index.json"]
# Brightness, red against green, and yellow against blue.
_OPPONENTS = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


def find_model(name: str, pictures: Iterable[np.ndarray] = (), seed: int = 0) -> Any:
    """What a name stands for. The code `learned` is fitted to these RGB pictures."""
    if name.lower() in FRAME_CODES:
        return _frame_code(name.lower(), pictures, seed)
    if name.lower().endswith(".npz"):
        code = SparseCode.load(name)
        return partial(_pooled, code.encode, code.tile_size)
    is_folder = Path(name).expanduser().is_dir()
    if ":" in name and not is_folder:
        return import_object(name)
    if "/" in name or is_folder:
        return _load_network(name)
    hint = " That name is for --representations." if name.lower() in REPRESENTATIONS else ""
    raise InputError(
        "there is no such encoder. Give a model hub's id (owner/name), a model's folder, "
        f"module:name, a saved dictionary (.npz), or one of {', '.join(FRAME_CODES)}.{hint}"
    )


class Encoder:
    """A checked model, which turns frames of this shape into maps of cells of 8 pixels or more."""

    def __init__(self, model: Any, shape: Shape, bfloat16: bool = False) -> None:
        if not isinstance(model, ImageEncoder):
            if hasattr(model, "for_scene"):
                raise InputError("it encodes scenes, not frames: use bench --representations")
            model = ImageEncoder(model)
        self.reader = model.check(3, shape, CELL)
        if self.reader.layout.cells == 1:
            raise InputError(
                "it gives a vector, and the readout needs a feature map to say where the target "
                "is. Return the map, or name a layer before the pooling as ImageEncoder's layer=."
            )
        sides = zip(self.reader.layout.grid, self.reader.shape, strict=True)
        rows, columns = (min(cells, math.ceil(side / _FINEST_CELL)) for cells, side in sides)
        self.grid, self._bfloat16 = (rows, columns), bfloat16

    def twin(self, seed: int) -> "Encoder | None":
        """The same network with random weights, read in the same way, if it has weights."""
        model = self.reader.model
        if not isinstance(model, TorchModel) or next(model.module.parameters(), None) is None:
            return None
        import torch

        twin, untrained = copy.copy(self), copy.deepcopy(model)
        twin.reader, module = replace(self.reader, model=untrained), untrained.module
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            _initialize(module.cpu())
            # Weights that no layer can draw anew, such as position embeddings, are shuffled.
            for new, old in zip(module.parameters(), model.module.parameters(), strict=True):
                if torch.equal(new, old.cpu()):
                    new.copy_(new.flatten()[torch.randperm(new.numel())].reshape(new.shape))
        module.to(next(model.module.parameters()).device)
        return twin

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Maps `(n, rows, columns, channels)` of uint8 frames `(n, 3, rows, columns)`."""
        with ExitStack() as stack:
            if self._bfloat16 and isinstance(model := self.reader.model, TorchModel):
                import torch

                device = next(model.module.parameters(), torch.ones(1)).device
                stack.enter_context(torch.autocast(device.type, torch.bfloat16))
            maps = resize(self.reader(frames / np.float32(255)), self.grid)
        if not np.isfinite(maps).all():
            raise InputError("it gives features that aren't finite")
        return np.moveaxis(maps, 1, -1)


def _frame_code(name: str, pictures: Iterable[np.ndarray], seed: int) -> Callable[..., np.ndarray]:
    """One of `FRAME_CODES`, as a function from an RGB picture to a map."""
    if name == "pixels":
        return _pixels
    size = 1 if name == "sparse" else 2.25
    code: SparseCode = GaborCode(size, tile_size=_TILE_SIZE, penalty=0.1, tolerance=0.02)
    if name == "learned":
        planes = [plane for picture in pictures for plane in _planes(picture)]
        tiles = sample_tiles(planes, _TRAINING_TILES, tile_size=_TILE_SIZE, seed=seed)
        learned = learn_dictionary(tiles, code.atoms, penalty=code.penalty, seed=seed)
        code = SparseCode(learned.dictionary, **code.options)
    atoms = code.dictionary.astype(np.float32)
    dense: dict[str, Any] = {"centered": np.asarray, "gabor": lambda tiles: tiles @ atoms}
    return partial(_pooled, dense.get(name, code.encode), _TILE_SIZE)


def _pixels(picture: np.ndarray) -> np.ndarray:
    """The colors of the 24×24 pixels around each cell, averaged in squares of 2×2."""
    patches = _windows(np.moveaxis(_pool(picture, 2), -1, 0), _PATCH // 2, CELL // 2)
    return patches.reshape(*patches.shape[:2], -1)


def _pooled(encode: Callable[..., np.ndarray], side: int, picture: np.ndarray) -> np.ndarray:
    """Encode each color plane's overlapping, centered tiles, and then rectify and pool them."""
    tiles = _windows(_planes(picture), side, _STRIDE)
    responses = encode(remove_means(tiles.reshape(-1, side**2)))
    return np.sqrt(_pool(np.abs(responses).reshape(*tiles.shape[:2], -1), CELL // _STRIDE))


def _planes(picture: np.ndarray) -> np.ndarray:
    return np.moveaxis(picture @ _OPPONENTS.T, -1, 0)


def _windows(planes: np.ndarray, side: int, stride: int) -> np.ndarray:
    """`(rows, columns, planes, side, side)`: a window centered on each square of the stride."""
    extra = max(0, side - stride)
    margins = extra // 2, extra - extra // 2
    padded = np.pad(planes, [(0, 0), margins, margins], "reflect")
    windows = sliding_window_view(padded, (side, side), (1, 2))[:, ::stride, ::stride]
    return np.moveaxis(windows, 0, 2)


def _pool(values: np.ndarray, side: int) -> np.ndarray:
    rows, columns, channels = values.shape
    return values.reshape(rows // side, side, columns // side, side, channels).mean(axis=(1, 3))


def _load_network(name: str) -> Any:
    """The model of transformers or timm with this id or in this folder, on a GPU if there is one.

    Only JSON and safetensors files are read, so none of the model's own code or pickles run.
    """
    try:
        import torch
        from huggingface_hub import snapshot_download
        from transformers import AutoModel, logging
    except ImportError as error:
        raise InputError("it needs the extra: pip install 'dragonfly-env[encoders]'") from error

    folder, level = Path(name).expanduser(), logging.get_verbosity()
    try:
        logging.set_verbosity_error()  # Hides the report of a classifier's unused head.
        if not folder.is_dir():
            folder = Path(snapshot_download(name, allow_patterns=_FILES))
        _refuse_pickles(folder)
        # From 5.3 on, transformers also refuses attention kernels that a config names on a hub.
        safely: Any = {"trust_remote_code": False, "use_safetensors": True}
        network, report = AutoModel.from_pretrained(
            folder, **safely, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # The hub's client, or a damaged file, may raise anything.
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise InputError(f"this folder or hub id can't be loaded: {cause}. {_OWN_FILE}") from error
    finally:
        logging.set_verbosity(level)
    # A classifier's checkpoint has no pooler, which comes after the map.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(f"its weights lack a {type(network).__name__}'s {missing[0]}. {_OWN_FILE}")
    return network.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def _initialize(module: Any) -> None:
    if hasattr(module, "from_pretrained") and hasattr(module, "config_class"):
        module.load_state_dict(type(module)(module.config).state_dict())
        return
    for child in module.children():
        _initialize(child)
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()


def _refuse_pickles(folder: Path) -> None:
    """transformers would follow a pointer in the config or the index to weights in any format."""
    config = json.loads((folder / "config.json").read_bytes())
    files = [config.get("transformers_weights") or "model.safetensors"]
    if (index := folder / "model.safetensors.index.json").exists():
        files += json.loads(index.read_bytes())["weight_map"].values()
    are_safe = all(file.endswith(".safetensors") for file in files)
    if not (are_safe and any(folder.glob("model*.safetensors"))):
        raise InputError("its weights aren't in model.safetensors, and pickles can run code")
