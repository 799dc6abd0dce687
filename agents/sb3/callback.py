"""Exact regret and exact value errors in Stable-Baselines3's log."""

from collections.abc import Sequence
from functools import partial

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback

from agents.values import Diagnosis, diagnose
from dragonfly_env.utils.errors import InputError, whole_number


class RegretCallback(BaseCallback):
    """Logs `rollout/ep_regret_mean`, in px², for training envs that are wrapped in `RegretInfo`.

    As for Stable-Baselines3's `ep_rew_mean`, the mean is over the latest `stats_window_size`.

    Attributes:
        episodes: the step count and the regret at the end of each training episode.
    """

    def __init__(self) -> None:
        super().__init__()
        self.episodes: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        if self.parent is not None:
            raise InputError("RegretCallback must see every step: don't put it in another callback")
        for info, is_done in zip(self.locals["infos"], self.locals["dones"], strict=True):
            if "episode_regret" not in info:
                raise InputError("RegretCallback needs each env wrapped in wrappers.RegretInfo")
            if is_done:
                self.episodes.append((self.num_timesteps, info["episode_regret"]))
                latest = [regret for _, regret in self.episodes[-self.model._stats_window_size :]]
                self.logger.record("rollout/ep_regret_mean", sum(latest) / len(latest))
        return True


class DiagnosisCallback(BaseCallback):
    """Logs the figures of `diagnose` during training, as `diagnosis/bias` and so on.

    It measures when training starts, between rollouts once `every` more env steps have passed, and
    when training ends. Inside another callback, such as `EveryNTimesteps`, it measures at the start
    and whenever that one calls it. The churn is that since the measurement before.

    Args:
        env: one env with the tasks to measure on, and the observations that the model trains on.
            It is never stepped.
        every: the env steps between measurements.
        weights: as for `diagnose`.
        task_indices: as for `diagnose`. The time that a measurement takes grows with their number.

    Attributes:
        history: a row for each measurement, with its figures and the env steps so far, as `steps`.
        latest: the last `Diagnosis`.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        every: int = 10_000,
        weights: str = "occupancy",
        task_indices: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self._every = whole_number("every", every, 1)
        self._diagnose = partial(diagnose, env, weights=weights, task_indices=task_indices)
        self.history: list[dict[str, float]] = []
        self.latest: Diagnosis | None = None

    def _on_training_start(self) -> None:
        self._measure()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps // self._every > self.history[-1]["steps"] // self._every:
            self._measure()

    def _on_step(self) -> bool:
        if self.parent is not None:  # A parent passes on no event but its own.
            self._measure()
        return True

    def _on_training_end(self) -> None:
        self._measure()

    def _measure(self) -> None:
        self.latest = self._diagnose(self.model, earlier=self.latest)
        figures, steps = self.latest.as_dict(), self.model.num_timesteps
        self.history.append({"steps": steps, **figures})
        for name, figure in figures.items():
            self.logger.record(f"diagnosis/{name}", figure)
        self.logger.record("time/total_timesteps", steps, exclude="tensorboard")
        self.logger.dump(steps)
