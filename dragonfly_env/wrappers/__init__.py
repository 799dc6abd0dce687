"""Wrappers that show the tracker's region, and that add the answer key to `info`."""

from dragonfly_env.wrappers.observations import (
    CenteredObservation,
    FeatureObservation,
    NoiseObservation,
    PixelObservation,
    RegionObservation,
    SparseCodeObservation,
    WhitenedObservation,
)
from dragonfly_env.wrappers.regret import RegretInfo, VectorRegretInfo

__all__ = [
    "CenteredObservation",
    "FeatureObservation",
    "NoiseObservation",
    "PixelObservation",
    "RegionObservation",
    "RegretInfo",
    "SparseCodeObservation",
    "VectorRegretInfo",
    "WhitenedObservation",
]
