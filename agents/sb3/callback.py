"""Exact regret in Stable-Baselines3's log."""

from stable_baselines3.common.callbacks import BaseCallback

from dragonfly_env import InputError


class RegretCallback(BaseCallback):
    """Logs `rollout/ep_regret_mean`, in px², for training envs that are wrapped in `RegretInfo`.

    Args:
        window: the mean is over this many of the latest episodes.

    Attributes:
        episodes: the step count and the regret at the end of each training episode.
    """

    def __init__(self, *, window: int = 100) -> None:
        super().__init__()
        self._window = window
        self.episodes: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        for info, is_done in zip(self.locals["infos"], self.locals["dones"], strict=True):
            if "episode_regret" not in info:
                raise InputError("RegretCallback needs each env wrapped in wrappers.RegretInfo")
            if is_done:
                self.episodes.append((self.num_timesteps, info["episode_regret"]))
                latest = [regret for _, regret in self.episodes[-self._window :]]
                self.logger.record("rollout/ep_regret_mean", sum(latest) / len(latest))
        return True
