"""Playing an agent in states that are only imagined."""

from itertools import takewhile

import gymnasium as gym
import numpy as np

from agents.planner import Agent, Planner
from dragonfly_env import InputError
from dragonfly_env.envs import wrappers_of
from dragonfly_env.features import observer_of
from dragonfly_env.scenario import Scenario


class Policy:
    """An agent's actions in any states of one task. It never touches the env's episode."""

    def __init__(self, agent: Agent, env: gym.Env, scenario: Scenario) -> None:
        self.agent = agent
        self.scenario = scenario
        self.is_repeatable: bool = getattr(agent, "depends_on_state_only", False)
        self._observer = observer_of(env)
        self._chosen: dict[tuple[int, int], int] = {}
        if not isinstance(agent, Planner) and not shows_plain_observations(env):
            raise InputError(
                "the agent can't be simulated: a wrapper changes the observation after "
                "Dragonfly's own. Give the env without that wrapper, and apply it inside act()."
            )

    def actions(
        self, stage: int, states: np.ndarray, chances: np.ndarray | None = None
    ) -> np.ndarray:
        """The action in each of `states`. `chances` draw the random target that each is shown."""
        if not self.is_repeatable:
            return self._ask(stage, states, chances)
        period = 0 if self.scenario.model.horizon is None else stage
        keys = [(period, state) for state in states.tolist()]
        if new := sorted({key for key in keys if key not in self._chosen}):
            asked = self._ask(stage, np.array([state for _, state in new]), None)
            self._chosen.update(zip(new, asked.tolist(), strict=True))
        return np.array([self._chosen[key] for key in keys])

    def _ask(self, stage: int, states: np.ndarray, chances: np.ndarray | None) -> np.ndarray:
        scenario = self.scenario
        if isinstance(self.agent, Planner):
            return self.agent.actions(scenario, stage, states)
        draws = np.zeros(len(states)) if chances is None else chances
        imagined = zip(states.tolist(), draws, strict=True)
        return np.array([self._act(stage, state, draw) for state, draw in imagined])

    def _act(self, stage: int, state: int, draw: float) -> int:
        scenario = self.scenario
        seen = self._observer.one(scenario, stage, state), scenario.describe(stage, state, draw)
        try:
            return scenario.model.check_action(self.agent.act(*seen))
        except KeyError as error:
            raise InputError(
                f"the agent looked for the key {error} in an imagined state, whose info lacks what "
                "wrappers add. If it needs that, it can't be a base or depend on the state only."
            ) from error


class Simulator:
    """The cost of following a policy to the end of a task."""

    def __init__(self, scenario: Scenario, policy: Policy) -> None:
        self.model = scenario.model
        self.policy = policy
        self._known: dict[tuple[int, int], float] = {}

    def costs(
        self, stage: int, states: np.ndarray, simulations: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The cost from each of `states`, this stage's included: exact, or a Monte Carlo mean."""
        moves_surely = self.model.successors.shape[2] == 1
        if moves_surely and self.policy.is_repeatable:
            return self._walk(stage, states)
        return self._sample(stage, states, 1 if self.model.is_deterministic else simulations, rng)

    def _walk(self, stage: int, starts: np.ndarray) -> np.ndarray:
        """Paths soon join one that was walked before, so a whole episode takes linear time."""
        model, known = self.model, self._known
        layers: list[tuple[int, np.ndarray, list[int]]] = []
        now, states = stage, starts.tolist()
        while new := sorted({state for state in states if (now, state) not in known}):
            here = np.array(new)
            if model.is_last(now):
                states = []
            else:
                states = model.successors[here, self.policy.actions(now, here), 0].tolist()
            layers.append((now, here, states))
            now += 1
        for now, here, following in reversed(layers):
            later = [known[now + 1, state] for state in following] or 0.0
            totals = model.cost(now, here) + later
            known.update(zip([(now, s) for s in here.tolist()], totals.tolist(), strict=True))
        return np.array([known[stage, state] for state in starts.tolist()])

    def _sample(
        self, stage: int, starts: np.ndarray, simulations: int, rng: np.random.Generator
    ) -> np.ndarray:
        """All starts meet the same draws, and pay expected costs: both only lower the variance."""
        model = self.model
        states = np.repeat(starts, simulations)
        totals = model.cost(stage, states)
        while not model.is_last(stage):
            target_chances, move_chances = np.tile(rng.random((2, simulations)), len(starts))
            actions = self.policy.actions(stage, states, target_chances)
            states = model.sample_successors(states, actions, move_chances)
            stage += 1
            totals = totals + model.cost(stage, states)
        return totals.reshape(len(starts), simulations).mean(axis=1)


def expected_cost(
    policy: Policy, scenario: Scenario, stage: int, state: int, weights: np.ndarray
) -> float:
    """Policy evaluation: push the distribution of states forward, a stage for each weight."""
    model = scenario.model
    states = np.array([state])
    chances: np.ndarray = np.ones(1)
    total = weights[0] * float(model.cost(stage, state))
    for now, weight in enumerate(weights[1:], stage):
        actions = policy.actions(now, states)
        flow = (chances[:, np.newaxis] * model.probabilities[states, actions]).ravel()
        reached = model.successors[states, actions].ravel()[flow > 0]
        states, places = np.unique(reached, return_inverse=True)
        chances = np.bincount(places, flow[flow > 0])
        total += weight * chances @ model.cost(now + 1, states)
    return float(total)


def shows_plain_observations(env: gym.Env) -> bool:
    """Whether the env's observations are those of its outermost Dragonfly wrapper, unchanged."""
    outer = takewhile(lambda wrapper: not hasattr(wrapper, "observer"), wrappers_of(env))
    return env.observation_space == observer_of(env).space and not any(
        isinstance(wrapper, gym.ObservationWrapper) for wrapper in outer
    )
