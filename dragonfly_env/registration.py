"""The env ids. Their entry points are strings, so nothing more is imported until `gym.make`."""

from functools import partial

import gymnasium as gym

_TRACK_ENTRY_POINTS = {
    "DragonflyTrack-v0": ("dragonfly_env.envs:TrackEnv", "state_vector"),
    "DragonflyTrackScene-v0": ("dragonfly_env.presets:_scene", "_scene_vector"),
    "DragonflyTrackGame-v0": ("dragonfly_env.presets:_game", "_game_vector"),
    "DragonflyTrackPixels-v0": ("dragonfly_env.presets:pixels", "pixels_vector"),
    "DragonflyTrackSparse-v0": ("dragonfly_env.presets:sparse", "sparse_vector"),
    "DragonflyTrackOvercomplete-v0": ("dragonfly_env.presets:overcomplete", "overcomplete_vector"),
}


def register_envs() -> None:
    """Make the ids known to `gym.make` and `gym.make_vec`."""
    # The envs check their own calls. Gymnasium's checking wrappers would hide `action_masks`.
    register = partial(gym.register, order_enforce=False, disable_env_checker=True)
    for env_id, (single, vector) in _TRACK_ENTRY_POINTS.items():
        register(env_id, single, vector_entry_point=f"dragonfly_env.presets:{vector}")
    register("DragonflyChase-v0", "dragonfly_env.envs:ChaseEnv")
