"""Videos, track files and the built-in scenes, each on its way to a `Task`."""

from dragonfly_env.footage.loading import load_task

__all__ = ["load_task"]
