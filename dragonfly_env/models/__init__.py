"""Finite MDPs as plain data, each with its Bellman backup. Envs and planners both work on them."""

from dragonfly_env.models.chain import LiveModel
from dragonfly_env.models.model import Model, value_cache
from dragonfly_env.models.tracking import Action, Lattice, TrackingModel

__all__ = ["Action", "Lattice", "LiveModel", "Model", "TrackingModel", "value_cache"]
