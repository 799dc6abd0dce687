"""Feature sources, which compute the observation of any state without stepping an env.

The observation wrappers, the vector env and the planners all get their features from one. To add a
kind of observation, subclass `FeatureSource` and give it to `RegionObservation`.
"""

from dragonfly_env.features.observer import Observer, observer_of
from dragonfly_env.features.regions import EncodedSource, PixelSource, WhitenedSource
from dragonfly_env.features.scene import EncodedSceneSource, SceneSource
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
