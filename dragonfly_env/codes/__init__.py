"""Encoders of regions and of scenes, and the tools to learn and measure them.

A *code* turns pictures into features. A *sparse code* describes each small square of a picture, a
*tile*, as a weighted sum of a few *atoms* from a *dictionary*. Everything here takes and returns
plain arrays, and needs no env.
"""

from dragonfly_env.codes import motion, statistics
from dragonfly_env.codes.image_encoder import ImageEncoder
from dragonfly_env.codes.motion import MotionCode, MotionEnergy
from dragonfly_env.codes.sparse_code import (
    GaborCode,
    SparseCode,
    learn_dictionary,
    pca_whitening,
    zca_whitening,
)
from dragonfly_env.codes.tiles import centered_tiles, sample_tiles, whiten

__all__ = [
    "GaborCode",
    "ImageEncoder",
    "MotionCode",
    "MotionEnergy",
    "SparseCode",
    "centered_tiles",
    "learn_dictionary",
    "motion",
    "pca_whitening",
    "sample_tiles",
    "statistics",
    "whiten",
    "zca_whitening",
]
