"""Making tasks from videos and track files, from folders of them, and from the built-in scenes."""

from dragonfly_env.footage._datasets.loading import load_tasks
from dragonfly_env.footage.loading import FootageWarning, GapWarning, load_task

__all__ = ["FootageWarning", "GapWarning", "load_task", "load_tasks"]
