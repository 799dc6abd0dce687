"""Sources of features: what wrappers, vector envs and planners all ask for a state's looks."""

from dragonfly_env.features.observer import Observer, observer_of
from dragonfly_env.features.regions import EncodedSource, PixelSource, WhitenedSource
from dragonfly_env.features.source import FeatureSource, NoiseSource, Place, StateSource

__all__ = [
    "EncodedSource",
    "FeatureSource",
    "NoiseSource",
    "Observer",
    "PixelSource",
    "Place",
    "StateSource",
    "WhitenedSource",
    "observer_of",
]
