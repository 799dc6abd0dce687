"""The native vector env, which `gym.make_vec` gives for the `DragonflyTrack` ids."""

from dragonfly_env.vector.env import VectorTrackEnv

__all__ = ["VectorTrackEnv"]
