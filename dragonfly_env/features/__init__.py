"""Feature sources give the observation of any state, to wrappers, vector envs and planners."""

from dragonfly_env.features._scene import EncodedSceneSource, SceneSource
from dragonfly_env.features.observer import Observer, observer_of
from dragonfly_env.features.regions import EncodedSource, PixelSource, WhitenedSource
from dragonfly_env.features.source import FeatureSource, NoiseSource, Place, StateSource

__all__ = [
    "EncodedSceneSource",
    "EncodedSource",
    "FeatureSource",
    "NoiseSource",
    "Observer",
    "PixelSource",
    "Place",
    "SceneSource",
    "StateSource",
    "WhitenedSource",
    "observer_of",
]
