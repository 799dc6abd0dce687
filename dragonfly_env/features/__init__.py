"""Feature sources, which compute the observation of any state without stepping an env.

The observation wrappers, the vector env and the planners all get their features from one. To add a
kind of observation, subclass `FeatureSource` and give it to `RegionObservation`.
"""

from dragonfly_env.features.scene import ChannelsLast, SceneSource, TileCodeSource
from dragonfly_env.features.source import (
    EncodedSource,
    Encoder,
    FeatureSource,
    NoiseSource,
    Observer,
    PixelSource,
    Place,
    StateSource,
    WhitenedSource,
    observer_of,
)

__all__ = [
    "ChannelsLast",
    "EncodedSource",
    "Encoder",
    "FeatureSource",
    "NoiseSource",
    "Observer",
    "PixelSource",
    "Place",
    "SceneSource",
    "StateSource",
    "TileCodeSource",
    "WhitenedSource",
    "observer_of",
]
