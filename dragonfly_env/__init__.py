"""A visual reinforcement-learning task with an exact answer key."""

from dragonfly_env.errors import InputError
from dragonfly_env.task import Task

__all__ = ["InputError", "Task"]
