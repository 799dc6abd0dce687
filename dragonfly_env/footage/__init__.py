"""Making tasks from your own videos and track files, or from folders of them."""

from dragonfly_env.footage.loading import FootageWarning, GapWarning, load_task, load_tasks

__all__ = ["FootageWarning", "GapWarning", "load_task", "load_tasks"]
