"""An encoder of whole frames, from whatever a user names or gives."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.probe.encoders.codes import FRAME_CODES, of_sparse_code
from agents.probe.encoders.frames import CELL
from agents.probe.encoders.networks import load_network, random_twin
from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError
from dragonfly_env.codes import ImageEncoder, SparseCode
from dragonfly_env.codes.image_models import Shape, TorchModel
from dragonfly_env.codes.spot_check import Reader, resize

TWIN = " (random weights)"
_FINEST_CELL = 8
_FRAMES_AT_ONCE = 4


def find_model(name: str) -> Any:
    """What a name stands for. The library's codes stay names, since one is fitted to the frames."""
    if name.lower() in FRAME_CODES:
        return name.lower()
    if name.lower().endswith(".npz"):
        return of_sparse_code(SparseCode.load(name))
    is_folder = Path(name).expanduser().is_dir()
    if ":" in name and not is_folder:
        return import_object(name)
    if "/" in name or is_folder:
        return load_network(name)
    hint = " That name is for --representations." if name.lower() in REPRESENTATIONS else ""
    raise InputError(
        "there is no such encoder. Give a model hub's id (owner/name), a model's folder, "
        f"module:name, a saved dictionary (.npz), or one of {', '.join(FRAME_CODES)}.{hint}"
    )


@dataclass(frozen=True)
class Encoder:
    """A checked model, which turns frames into maps of cells no finer than 8 pixels."""

    name: str
    reader: Reader
    bfloat16: bool

    @classmethod
    def checked(
        cls,
        name: str,
        model: Any,
        shape: Shape,
        pictures: Iterable[np.ndarray],
        *,
        seed: int,
        bfloat16: bool,
    ) -> "Encoder":
        """Check what `find_model` gave on frames of this shape. A code may fit `pictures`."""
        if isinstance(model, str):
            model = FRAME_CODES[model](pictures, seed)
        if not isinstance(model, ImageEncoder):
            if hasattr(model, "for_scene"):
                raise InputError("it encodes scenes, and not frames: give it to --representations")
            model = ImageEncoder(model)
        reader = model.check(3, shape, largest_cell=CELL)
        if reader.layout.cells == 1:
            raise InputError(
                "it gives a vector, and the readout needs a feature map to say where the target "
                "is. Return the map, or name a layer before the pooling as ImageEncoder's layer=."
            )
        return cls(name, reader, bfloat16)

    @property
    def grid(self) -> Shape:
        """The rows and columns of its maps."""
        sides = zip(self.reader.layout.grid, self.reader.shape, strict=True)
        rows, columns = (min(cells, math.ceil(side / _FINEST_CELL)) for cells, side in sides)
        return rows, columns

    def twin(self, seed: int) -> "Encoder | None":
        """The same network with random weights, read in the same way, if it is a network."""
        model = self.reader.model
        twin = random_twin(model, seed) if isinstance(model, TorchModel) else None
        if twin is None:
            return None
        return Encoder(self.name + TWIN, replace(self.reader, model=twin), self.bfloat16)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Maps `(n, rows, columns, channels)` of uint8 frames `(n, 3, rows, columns)`."""
        batches = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
        with self._precision():
            maps = [resize(self.reader(some / np.float32(255)), self.grid) for some in batches]
        if not all(np.isfinite(some).all() for some in maps):
            raise InputError(f"{self.name} gives features that aren't finite")
        return np.moveaxis(np.concatenate(maps), 1, -1)

    def _precision(self) -> AbstractContextManager[Any]:
        model = self.reader.model
        if not (self.bfloat16 and isinstance(model, TorchModel)):
            return nullcontext()
        import torch

        return torch.autocast(
            next(model.module.parameters(), torch.ones(1)).device.type, torch.bfloat16
        )
