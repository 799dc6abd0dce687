"""The steps of a motion code, which turns a scene into maps of where something moves.

In order, they are `remove_shared`, `encode`, `rectify`, `normalize`, `attend` and `pool`.
`MotionCode` chains them, and each can be used alone.

*Frames* are float32 `(n, frames, rows, columns)`, as an encoder of gray scenes is given them.
*Maps* are `(n, frames, channels, rows, columns)`. Lengths are fractions of the picture's side, so
the steps suit any size.
"""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.sparse_code import SparseCode
from dragonfly_env.codes.tiles import finite_array, gray_levels, remove_means
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.errors import InputError, flag, one_of, real_number, whole_number

__all__ = ["attend", "encode", "normalize", "pool", "rectify", "remove_shared"]

_TINY = np.float32(1e-12)
# A frame with this share of its scene's mean energy counts half.
_FAINT = 0.003
# This much belief everywhere lets a strong mover win back a target that was lost.
_DOUBT = np.float32(0.001)
_STEPS = ("remove_shared", "rectify", "normalize", "attend", "pool")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# So few scenes go through the steps at once that their maps stay in the CPU's cache.
_SCENES_AT_ONCE = 8
# Part of the fingerprint. Raise it with any change to the steps, so that saved agents go stale.
_VERSION = 1


def remove_shared(frames: ArrayLike, *, register: bool = False) -> np.ndarray:
    """Subtract each scene's background from its frames, which leaves what moves.

    A pixel's background lies between its quartiles over the frames, as near as that allows to the
    mean of its surroundings. Repeated frames count once, and the footage's rim is left at zero.

    Args:
        frames: in [0, 1], or uint8.
        register: first find how far the background has shifted in each frame, up to 8 pixels, as
            it does under a moving camera. What moves keeps its place in its own frame.
    """
    from dragonfly_env.codes.background import subtract_backgrounds

    scenes = gray_levels("frames", frames, "n", "frames", "rows", "columns")
    if scenes.shape[1] < 2:
        raise InputError("motion needs at least two frames: give the env a preview, or past=1")
    moving = np.zeros_like(scenes)
    subtract_backgrounds(scenes, True if register else None, moving)
    return moving


def encode(
    frames: ArrayLike, code: SparseCode | Callable[[np.ndarray], np.ndarray] | None = None
) -> np.ndarray:
    """Turn frames into maps of filter responses.

    Args:
        code: a `SparseCode` gives a channel for each atom, from overlapping tiles. Each
            scene is first scaled to a peak of 1, so that one penalty suits any contrast. A filter
            of whole frames, such as `whiten`, gives one channel. None leaves the pixels.
    """
    scenes = finite_array("frames", frames, "n", "frames", "rows", "columns")
    if not isinstance(code, SparseCode):
        return (scenes if code is None else code(scenes))[:, :, np.newaxis]
    tiles = overlapping_tiles(scenes, code.tile_size)
    rows = tiles.reshape(-1, code.tile_size**2)
    if code.center:
        rows = remove_means(rows)
    if code.method in ("l1", "feature_sign"):
        # Most tiles show no motion. Where no atom's response reaches half the penalty, the L1
        # code is exactly zero, and a tile's length bounds its responses.
        atoms, least = code.dictionary.astype(np.float32), code.penalty / 2
        bound = np.einsum("ij,ij->i", rows, rows) * (atoms**2).sum(axis=0).max()
        active = np.flatnonzero(bound > least**2)
        active = active[np.abs(rows[active] @ atoms).max(axis=1) > least]
        codes = np.zeros((len(rows), code.atoms), np.float32)
        codes[active] = code.encode(rows[active])
    else:
        codes = code.encode(rows)
    return np.moveaxis(codes.reshape(*tiles.shape[:4], code.atoms), -1, 2)


def rectify(maps: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
    """Return the energy at each place: the squares of the maps, summed over their channels.

    Args:
        groups: `(channels, groups)`, each channel's weight in each of several sums to keep apart.
    """
    squares = np.square(np.moveaxis(_maps(maps), 2, -1))
    weights = np.ones((squares.shape[-1], 1)) if groups is None else groups
    weights = finite_array("groups", weights, squares.shape[-1], "groups")
    if weights.shape == (1, 1):
        return np.moveaxis(squares * weights.item(), -1, 2)
    energy = squares.reshape(-1, len(weights)) @ weights
    return np.moveaxis(energy.reshape(*squares.shape[:-1], -1), -1, 2)


def normalize(energy: ArrayLike, *, blur: float = 0.025, power: float = 2.0) -> np.ndarray:
    """Make each frame's energy a distribution over places, whatever the target's contrast.

    The energy is blurred, raised to `power` so that its strongest patch stands out, and divided by
    its sum. A frame with almost none of its scene's energy stays near zero. Channels keep their
    shares of each place. The result has at most 32 rows and columns.
    """
    maps = _maps(energy)
    maps = _resample(maps, min(32, *maps.shape[-2:]), real_number("blur", blur, above_minimum=True))
    total = maps.sum(axis=2, keepdims=True)
    peak = total.max(axis=(1, 3, 4), keepdims=True) + _TINY
    # The floor keeps the powers of faint places out of float32's slow, subnormal range.
    maps *= np.maximum(total / peak, 1e-4) ** (real_number("power", power, 1, 6) - 1) / peak
    sums = maps.sum(axis=(2, 3, 4), keepdims=True)
    maps /= sums + _FAINT * sums.mean(axis=1, keepdims=True) + _TINY
    return maps


def attend(distributions: ArrayLike, *, start: float = 0.12, step: float = 0.08) -> np.ndarray:
    """Favor the moving object that starts near the middle and moves smoothly, over any others.

    This is a Bayes filter. Each frame's distribution is multiplied by the last frame's belief,
    blurred by `step`, and brought back to its own sum. The first belief has the width `start`.
    """
    maps = _maps(distributions).copy()
    rows, columns = maps.shape[-2:]
    start = real_number("start", start, above_minimum=True)
    step = real_number("step", step, above_minimum=True)
    belief = _gaussians(rows, 1, start).T * _gaussians(columns, 1, start)
    for frame in np.moveaxis(maps, 1, 0):
        prior = belief / (belief.max(axis=(-2, -1), keepdims=True) + _TINY) + _DOUBT
        mass = frame.sum(axis=(1, 2, 3), keepdims=True)
        frame *= prior
        frame *= mass / (frame.sum(axis=(1, 2, 3), keepdims=True) + _TINY)
        seen = frame.sum(axis=1, keepdims=True) + (1 - mass).clip(0) * belief
        belief = _gaussians(rows, rows, step) @ seen @ _gaussians(columns, columns, step).T
    return maps


def pool(maps: ArrayLike, grid: int = 14) -> np.ndarray:
    """Average the maps around the points of a grid, to `(n, frames · channels · grid²)`."""
    grid = whole_number("grid", grid, 1)
    pooled = _resample(_maps(maps), grid, 0.55 / grid)
    return pooled.reshape(len(pooled), np.prod(pooled.shape[1:]))


def _maps(maps: ArrayLike) -> np.ndarray:
    array = np.asarray(maps, np.float32)
    if array.ndim != 5:
        raise InputError(f"maps must be (n, frames, channels, rows, columns), not {array.shape}")
    return array


def overlapping_tiles(scenes: np.ndarray, size: int) -> np.ndarray:
    """`(n, frames, rows, columns, size, size)`, scaled, on a grid centered on the picture."""
    scenes = scenes / (np.abs(scenes).max(axis=(1, 2, 3), keepdims=True) + _TINY)
    stride = max(1, 2 * size // 3)
    spare = [-length % stride + size - stride for length in scenes.shape[2:]]
    padded = np.pad(scenes, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in spare)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))
    return windows[:, :, ::stride, ::stride]


def _resample(maps: np.ndarray, side: int, width: float) -> np.ndarray:
    *others, rows, columns = maps.shape
    across = maps.reshape(-1, columns) @ _gaussians(columns, side, width).T
    return _gaussians(rows, side, width) @ across.reshape(*others, rows, side)


@lru_cache(maxsize=64)
def _gaussians(length: int, count: int, width: float) -> np.ndarray:
    """`(count, length)`: evenly spaced bells of standard deviation `width`, each summing to 1."""
    gaps = (np.arange(length) + 0.5) / length - (np.arange(count)[:, np.newaxis] + 0.5) / count
    squares = (gaps / width) ** 2
    bells = np.exp(-0.5 * (squares - squares.min(axis=1, keepdims=True)))
    bells[bells < 1e-4] = 0
    return (bells / bells.sum(axis=1, keepdims=True)).astype(np.float32)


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
            frames = np.einsum("ntcyx,c->ntyx", by_color(frames), LUMA)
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
            frames = remove_shared(frames, register=self.register)
        maps = encode(frames, self.code)
        if "rectify" not in self.without:
            maps = rectify(maps, groups)
        elif groups is not None:
            maps = np.einsum("ntayx,ag->ntgyx", maps, groups)
        if "normalize" not in self.without:
            maps = normalize(maps)
        if "attend" not in self.without:
            maps = attend(maps)
        if "pool" in self.without:
            return maps.reshape(len(maps), np.prod(maps.shape[1:]))
        return pool(maps, self.grid)


class MotionEnergy(MotionCode):
    """The plain `MotionCode`, which works on the pixels themselves. It takes the same options."""


def by_color(scenes: np.ndarray) -> np.ndarray:
    """Scenes in color as `(n, frames, 3, rows, columns)`."""
    count, channels, *picture = scenes.shape
    if channels % 3:
        raise InputError(f"scenes in color have three channels a frame, and these have {channels}")
    return scenes.reshape(count, channels // 3, 3, *picture)


def _groups(code: SparseCode, count: int) -> np.ndarray:
    """`(atoms, count)`: 1 for each atom's group. Groups are equal in size, by spatial frequency."""
    atoms = code.dictionary.T.reshape(-1, code.tile_size, code.tile_size)
    roughness = sum((np.diff(atoms, axis=axis) ** 2).sum(axis=(1, 2)) for axis in (1, 2))
    ranks = np.argsort(np.argsort(roughness / (atoms**2).sum(axis=(1, 2)), kind="stable"))
    return np.eye(count, dtype=np.float32)[ranks * count // len(atoms)]
