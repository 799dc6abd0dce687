"""The options of `load_task`, checked once for a clip or for a whole folder."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dragonfly_env.frames import Footage
from dragonfly_env.utils.errors import InputError, flag, one_of, real_number, whole_number


@dataclass(kw_only=True)
class Options:
    """As `load_task` explains them. `scale` and `origin` become arrays for x and y."""

    region_size: int | None = None
    frame_stride: Any = 1
    first_frame: int | None = None
    stop_frame: int | None = None
    select: str | int | None = None
    format: str | None = None
    y_axis: str | None = None
    frame_offset: int | None = None
    scale: Any = None
    min_confidence: float | None = None
    max_gap: int | None = None
    downscale: float = 1.0
    max_bytes: int = Footage.max_bytes
    columns: Any = None
    origin: Any = None
    missing: Any = None
    allow_jumps: bool = False

    def __post_init__(self) -> None:
        least = {"region_size": 1, "first_frame": 0, "stop_frame": 2, "max_gap": 0}
        for name, minimum in least.items():
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), minimum))
        if self.frame_offset is not None:
            self.frame_offset = whole_number("frame_offset", self.frame_offset, -(10**9), 10**9)
        if not (isinstance(self.frame_stride, str) and self.frame_stride == "auto"):
            self.frame_stride = whole_number("frame_stride, unless 'auto',", self.frame_stride, 1)
        if self.min_confidence is not None:
            self.min_confidence = real_number("min_confidence", self.min_confidence)
        if self.scale is not None:
            is_pair = isinstance(self.scale, tuple | list | np.ndarray)
            self.scale = _pair("scale", self.scale if is_pair else [self.scale] * 2, 0, 1e12)
        if self.origin is not None:
            self.origin = _pair("origin", self.origin, -1e6, 1e6)
        self.downscale = real_number("downscale", self.downscale, 1)
        self.max_bytes = int(real_number("max_bytes", self.max_bytes, 1))
        self.allow_jumps = flag("allow_jumps", self.allow_jumps)
        one_of("y_axis", self.y_axis, ("down", "up", None))


def _pair(name: str, value: Any, low: float, high: float) -> np.ndarray:
    pair = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair of numbers, for x and y, not {value!r}")
    return np.array([real_number(name, own, low, high, above_minimum=True) for own in pair])
