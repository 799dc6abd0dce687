"""Wrappers that show the scene or the tracker's region, and that add true Q-values to `info`."""

from dragonfly_env.wrappers._scene import SceneObservation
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
    "SceneObservation",
    "SparseCodeObservation",
    "VectorRegretInfo",
    "WhitenedObservation",
]
