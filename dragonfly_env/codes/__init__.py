"""Sparse and dense codes of regions and of scenes, and measures of them: arrays in, arrays out."""

from dragonfly_env.codes import motion, statistics
from dragonfly_env.codes._image_encoder import ImageEncoder
from dragonfly_env.codes._motion_code import MotionCode, MotionEnergy
from dragonfly_env.codes.gabor import GaborCode
from dragonfly_env.codes.learning import learn_dictionary
from dragonfly_env.codes.sparse_code import SparseCode
from dragonfly_env.codes.tiles import centered_tiles, sample_tiles
from dragonfly_env.codes.whitening import pca_whitening, whiten, zca_whitening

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
