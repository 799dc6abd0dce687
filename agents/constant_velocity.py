"""The baseline for agents that see no future frame."""

import gymnasium as gym
import numpy as np

from agents.forecast import constant_velocity
from agents.lookahead import Lookahead
from dragonfly_env import InputError
from dragonfly_env.envs.track_scenario import TrackScenario
from dragonfly_env.scenario import Scenario


class ConstantVelocity(Lookahead):
    """Plans `depth` stages ahead on the guess that the target repeats its last step.

    It knows the model and the target's true positions up to the present stage, but none after.
    That makes it the baseline for an agent that sees only the present frame. It isn't a bound: an
    agent may learn a better forecast.
    """

    def __init__(self, env: gym.Env, *, depth: int = 2) -> None:
        super().__init__(env, depth=depth)
        if not isinstance(self._core.scenario, TrackScenario):
            raise InputError("ConstantVelocity forecasts a flight, so it needs DragonflyTrack")

    def _cost(self, scenario: Scenario, stage: int, ahead: int, states: np.ndarray) -> np.ndarray:
        assert isinstance(scenario, TrackScenario)
        task, model = scenario.task, scenario.model
        _, height, width = task.footage.shape
        guess = constant_velocity(task.targets[: stage + 1], ahead)[-1]
        offsets = model.positions[states] - guess.clip(0, (width - 1, height - 1))
        return model.distance(offsets[:, 0], offsets[:, 1])
