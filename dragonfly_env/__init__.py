"""A visual reinforcement-learning task with an exact answer key.

Importing this package registers its envs with Gymnasium.
"""

from dragonfly_env.answer_key import LabeledStates, export_mdp, labeled_states
from dragonfly_env.errors import ConvergenceWarning, InputError
from dragonfly_env.footage import load_task
from dragonfly_env.frames import frame_cache
from dragonfly_env.models import Action
from dragonfly_env.registration import register_envs
from dragonfly_env.task import Task

__all__ = [
    "Action",
    "ConvergenceWarning",
    "InputError",
    "LabeledStates",
    "Task",
    "export_mdp",
    "frame_cache",
    "labeled_states",
    "load_task",
]

register_envs()
