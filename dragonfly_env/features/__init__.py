"""Feature sources, which compute the observation of any state without stepping an env.

The observation wrappers, the vector env and the planners all get their features from one. To add a
kind of observation, subclass `FeatureSource` and give it to `RegionObservation`.
"""

from dragonfly_env.features.scene import SceneSource
from dragonfly_env.features.source import (
    EncodedSource,
    Encoder,
    FeatureSource,
    Observer,
    PixelSource,
    WhitenedSource,
    observer_of,
)

__all__ = [
    "EncodedSource",
    "Encoder",
    "FeatureSource",
    "Observer",
    "PixelSource",
    "SceneSource",
    "WhitenedSource",
    "observer_of",
]
