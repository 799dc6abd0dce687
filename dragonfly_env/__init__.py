"""A visual reinforcement-learning task with an exact answer key.

Importing this package registers its envs with Gymnasium.
"""

from dragonfly_env.answer_key import LabeledStates, export_mdp, labeled_states, q_values
from dragonfly_env.features.thumbnails import scene_cache
from dragonfly_env.footage import FootageWarning, load_task, load_tasks
from dragonfly_env.frames import FrameCacheWarning, frame_cache
from dragonfly_env.models import Action, value_cache
from dragonfly_env.presets import register_envs
from dragonfly_env.scenario import Scenario
from dragonfly_env.suite import Suite, load_suite
from dragonfly_env.task import Task
from dragonfly_env.utils.cache import disk_cache
from dragonfly_env.utils.errors import ConvergenceWarning, InputError

__all__ = [
    "Action",
    "ConvergenceWarning",
    "FootageWarning",
    "FrameCacheWarning",
    "InputError",
    "LabeledStates",
    "Scenario",
    "Suite",
    "Task",
    "disk_cache",
    "export_mdp",
    "frame_cache",
    "labeled_states",
    "load_suite",
    "load_task",
    "load_tasks",
    "q_values",
    "scene_cache",
    "value_cache",
]

register_envs()
