"""Videos, track files and the built-in scenes, each on its way to a `Task`."""

from dragonfly_env.footage.loading import GapWarning, load_task

__all__ = ["GapWarning", "load_task"]
