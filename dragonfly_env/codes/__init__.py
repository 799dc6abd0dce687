"""Sparse and dense codes of image regions: arrays in, arrays out."""

from dragonfly_env.codes.gabor import GaborCode
from dragonfly_env.codes.sparse_code import SparseCode
from dragonfly_env.codes.tiles import centered_tiles
from dragonfly_env.codes.whitening import whiten

__all__ = ["GaborCode", "SparseCode", "centered_tiles", "whiten"]
