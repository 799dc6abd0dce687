"""The baselines for learners: planners that know only what an observation shows, and chance."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from agents.planner import Planner
from dragonfly_env.envs import core_of
from dragonfly_env.envs.track import TrackScenario
from dragonfly_env.models import LiveModel, Model
from dragonfly_env.scenario import Scenario
from dragonfly_env.utils.errors import InputError, whole_number


class Lookahead(Planner):
    """Minimizes the cost of the next `depth` stages, and plans again at each step.

    It knows what an observation with `preview=depth` shows, so it is the baseline for a learner
    on a task that it has never seen. Depth 1 is greedy. On a live task it knows no future target,
    and plans on the chain.
    """

    def __init__(self, env: gym.Env, *, depth: int) -> None:
        super().__init__(env)
        self.depth = whole_number("depth", depth, 1)

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        if isinstance(model := scenario.model, LiveModel):
            return model.lookahead_costs(stage, states, self.depth)
        return self._search(model, stage, states, model.cost)

    def _search(self, model: Model, stage: int, states: Any, cost: Callable[..., Any]) -> Any:
        """The action costs, if `cost(stage, states)` is what it expects later states to cost."""
        depth = self.depth if model.horizon is None else min(self.depth, model.horizon - 1 - stage)
        layers = [states]
        for _ in range(depth):
            layers.append(np.unique(model.successors[layers[-1]]))

        action_costs = np.zeros((len(layers[-1]), 1))
        for ahead in range(depth, 0, -1):
            later, earlier = layers[ahead], layers[ahead - 1]
            costs = cost(stage + ahead, later)
            values = model.accumulate(stage + ahead, costs, action_costs.min(axis=1))
            successors = np.searchsorted(later, model.successors[earlier])
            action_costs = model.expect(earlier, values[successors])
        return action_costs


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

    def action_costs(self, scenario: Any, stage: int, states: np.ndarray) -> np.ndarray:
        task, model = scenario.task, scenario.model
        _, height, width = task.footage.shape

        def cost(later: int, states: np.ndarray) -> np.ndarray:
            guess = constant_velocity(task.targets[: stage + 1], later - stage)[-1]
            offsets = model.positions[states] - guess.clip(0, (width - 1, height - 1))
            return model.distance(*offsets.T)

        return self._search(model, stage, states, cost)


def constant_velocity(known: np.ndarray, count: int) -> np.ndarray:
    """Forecast that the target keeps repeating its last step."""
    velocity = known[-1] - known[max(len(known) - 2, 0)]
    return known[-1] + np.arange(1, count + 1)[:, np.newaxis] * velocity


class AimAhead(Planner):
    """A simple rule: make the move that ends nearest to a point ahead of the target.

    That point is the mean of the targets that the env's `preview` shows, weighted by 1, 0.3, 0.09
    and so on. With no preview, it is the target's last step continued: 2.5 times if that was under
    half a region, as in a wind-up, and otherwise 0.75 times. Both were tuned on validation flights.
    """

    def action_costs(self, scenario: Scenario, stage: int, states: np.ndarray) -> np.ndarray:
        if not isinstance(scenario, TrackScenario):
            raise InputError("AimAhead aims at a flight, so it needs DragonflyTrack")
        targets, model = scenario.task.targets, scenario.model
        if len(coming := targets[stage + 1 : stage + 1 + scenario.preview]):
            aim = np.average(coming, axis=0, weights=0.3 ** np.arange(len(coming)))
        else:
            step = (now := targets[stage]) - targets[max(stage - 1, 0)]
            aim = now + step * (2.5 if abs(step).max() < scenario.region_size / 2 else 0.75)
        offsets = model.positions[model.successors[states]] - aim
        return model.expect(states, model.distance(offsets[..., 0], offsets[..., 1]))


class RandomAgent:
    """Picks actions uniformly at random, with a generator of its own."""

    def __init__(self, env: gym.Env, *, seed: int = 0) -> None:
        self._n_actions = core_of(env).model.n_actions
        self._rng = np.random.default_rng(whole_number("seed", seed))

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """Return a random action, which may be a blocked one."""
        return int(self._rng.integers(self._n_actions))
