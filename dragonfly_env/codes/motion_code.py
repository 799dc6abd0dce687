"""The steps of `dragonfly_env.codes.motion`, chained into encoders for the scene."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes import motion
from dragonfly_env.codes.arrays import gray_levels
from dragonfly_env.codes.sparse_code import SparseCode
from dragonfly_env.utils.errors import InputError, flag, one_of, whole_number
from dragonfly_env.utils.hashing import digest

_STEPS = ("remove_shared", "rectify", "normalize", "attend", "pool")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# So few scenes go through the steps at once that their maps stay in the CPU's cache.
_SCENES_AT_ONCE = 8
# Part of the fingerprint. Raise it with any change to the steps, so that saved agents go stale.
_VERSION = 1


@dataclass(frozen=True)
class MotionCode:
    """An encoder for the scene that shows where something moves in each frame.

    It removes what the frames share, encodes what is left, rectifies, normalizes, attends to one
    moving object and pools. `dragonfly_env.codes.motion` has each step as a function.

    Args:
        code: a `SparseCode` of small tiles, a filter of whole frames such as `whiten`, or None for
            the pixels themselves.
        register: align the frames first, for footage from a moving camera.
        channels: keep a `SparseCode`'s atoms apart in this many groups, from coarse to fine.
        grid: the side of the pooled map. There are `frames · channels · grid²` features.
        without: steps to leave out, to see what they are worth: any of `"remove_shared"`,
            `"rectify"`, `"normalize"`, `"attend"` and `"pool"`. Unrectified maps are signed, so
            `"rectify"` can only be left out along with `"normalize"` and `"attend"`.
        color: the scenes have three channels a frame. `SceneObservation` sets this.
    """

    code: SparseCode | Callable[[np.ndarray], np.ndarray] | None = None
    _: KW_ONLY
    register: bool = False
    channels: int = 1
    grid: int = 14
    without: Collection[str] = ()
    color: bool = False

    def __post_init__(self) -> None:
        if self.code is not None and not callable(self.code):
            raise InputError(f"code must be a SparseCode, a function or None, not {self.code!r}")
        flag("register", self.register)
        flag("color", self.color)
        atoms = self.code.atoms if isinstance(self.code, SparseCode) else 1
        whole_number("channels", self.channels, 1, atoms)
        whole_number("grid", self.grid, 1, 1024)
        names = [self.without] if isinstance(self.without, str) else self.without
        without = {one_of("each step of without", name, _STEPS) for name in names}
        if "rectify" in without and not without >= {"normalize", "attend"}:
            raise InputError("without 'rectify', leave out 'normalize' and 'attend' too")
        object.__setattr__(self, "without", tuple(sorted(without)))

    def __call__(self, scenes: ArrayLike) -> np.ndarray:
        """Encode scenes `(n, channels, size, size)`, in [0, 1] or uint8, as float32 `(n, p)`."""
        frames = gray_levels("scenes", scenes, "n", "channels", "rows", "columns")
        if self.color:
            frames = np.einsum("ntcyx,c->ntyx", _by_color(frames), _LUMA)
        groups = _groups(self.code, self.channels) if isinstance(self.code, SparseCode) else None
        parts = np.split(frames, range(_SCENES_AT_ONCE, len(frames), _SCENES_AT_ONCE))
        return np.concatenate([self._encode(part, groups) for part in parts])

    def for_scene(self, *, color: bool) -> "MotionCode":
        """This code for scenes in color or in gray. `SceneObservation` calls it."""
        return self if color == self.color else replace(self, color=color)

    @property
    def fingerprint(self) -> str | None:
        """Identifies the features to saved agents and results. None for a filter of frames."""
        if self.code is not None and not isinstance(self.code, SparseCode):
            return None
        code = self.code and self.code.fingerprint
        options = bool(self.register), int(self.channels), int(self.grid), self.without
        return digest("motion", _VERSION, code, *options)

    def _encode(self, frames: np.ndarray, groups: Any) -> np.ndarray:
        if "remove_shared" not in self.without:
            frames = motion.remove_shared(frames, register=self.register)
        maps = motion.encode(frames, self.code)
        if "rectify" not in self.without:
            maps = motion.rectify(maps, groups)
        elif groups is not None:
            maps = np.einsum("ntayx,ag->ntgyx", maps, groups)
        if "normalize" not in self.without:
            maps = motion.normalize(maps)
        if "attend" not in self.without:
            maps = motion.attend(maps)
        if "pool" in self.without:
            return maps.reshape(len(maps), np.prod(maps.shape[1:]))
        return motion.pool(maps, self.grid)


class MotionEnergy(MotionCode):
    """The plain `MotionCode`, which works on the pixels themselves. It takes the same options."""

    def __init__(self, code: None = None, **options: Any) -> None:
        super().__init__(code, **options)


def _by_color(scenes: np.ndarray) -> np.ndarray:
    count, channels, *picture = scenes.shape
    if channels % 3:
        raise InputError(f"scenes in color have three channels a frame, and these have {channels}")
    return scenes.reshape(count, channels // 3, 3, *picture)


def _groups(code: SparseCode, count: int) -> np.ndarray:
    """`(atoms, count)`: 1 for each atom's group. Groups are equal in size, by spatial frequency."""
    atoms = code.dictionary.T.reshape(-1, code.tile_size, code.tile_size)
    roughness = sum((np.diff(atoms, axis=axis) ** 2).sum(axis=(1, 2)) for axis in (1, 2))
    ranks = np.argsort(np.argsort(roughness / (atoms**2).sum(axis=(1, 2))))
    return np.eye(count, dtype=np.float32)[ranks * count // len(atoms)]
