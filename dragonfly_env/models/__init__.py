"""Finite MDPs as plain data, each with its Bellman backup. Envs and planners both work on them."""

from dragonfly_env.models.lattice import Lattice
from dragonfly_env.models.model import Model
from dragonfly_env.models.tracking import Action, TrackingModel
from dragonfly_env.models.value_cache import value_cache

__all__ = ["Action", "Lattice", "Model", "TrackingModel", "value_cache"]
