"""The built-in tasks: a drawn dragonfly over a drawn riverbank, each made from a seed."""

from dragonfly_env.builtin.flights import DIFFICULTIES, FRAME_SHAPE, REGION_SIZE
from dragonfly_env.builtin.footage import builtin_task
from dragonfly_env.builtin.leaves import natural_image

__all__ = ["DIFFICULTIES", "FRAME_SHAPE", "REGION_SIZE", "builtin_task", "natural_image"]
