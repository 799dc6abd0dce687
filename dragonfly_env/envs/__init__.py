"""The env classes. `gym.make` is the usual way to them."""

from dragonfly_env.envs.base import ModelEnv, core_of
from dragonfly_env.envs.chase import ChaseEnv
from dragonfly_env.envs.track import TrackEnv

__all__ = ["ChaseEnv", "ModelEnv", "TrackEnv", "core_of"]
