"""Simulating an agent on the model, without stepping its env."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from agents.planner import Agent
from agents.policy import Adapter, adapt
from dragonfly_env import InputError
from dragonfly_env.envs.stack import Stack, names_of, stack_of
from dragonfly_env.models import Model
from dragonfly_env.scenario import Scenario


class Policy:
    """An agent's actions in any states of one task. It never touches the env's episode."""

    def __init__(self, agent: Agent, env: gym.Env, scenario: Scenario) -> None:
        self.agent = agent
        self.scenario = scenario
        self._adapter, stack = adapt(agent), stack_of(env)
        self.is_repeatable = self._adapter.depends_on_state_only
        self._observer = stack.observer
        self._chosen: dict[tuple[int, int], int] = {}
        _check_observable(self._adapter, stack)

    def actions(
        self, stage: int, states: np.ndarray, chances: np.ndarray | None = None
    ) -> np.ndarray:
        """The action in each of `states`. `chances` draw the random target that each is shown."""
        if not len(states):
            return np.zeros(0, np.int64)
        if not self.is_repeatable:
            return self._ask(stage, states, chances)
        period = 0 if self.scenario.model.horizon is None else stage
        keys = [(period, state) for state in states.tolist()]
        if new := sorted({key for key in keys if key not in self._chosen}):
            asked = self._ask(stage, np.array([state for _, state in new]))
            self._chosen.update(zip(new, asked.tolist(), strict=True))
        return np.array([self._chosen[key] for key in keys])

    def _ask(self, stage: int, states: np.ndarray, chances: np.ndarray | None = None) -> np.ndarray:
        return self._adapter.actions(self._observer, self.scenario, stage, states, chances)


class Simulator:
    """The cost of following a policy to the end of a task."""

    def __init__(self, scenario: Scenario, policy: Policy) -> None:
        self.model = scenario.model
        self.policy = policy
        self._known: dict[tuple[int, int], float] = {}
        self._expected: dict[int, np.ndarray] = {}

    def costs(
        self, stage: int, states: np.ndarray, simulations: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The cost from each of `states`, this stage's included.

        It is exact for a policy that depends on the state only, and otherwise a Monte Carlo mean.
        """
        if not self.policy.is_repeatable:
            runs = 1 if self.model.is_deterministic else simulations
            return self._sample(stage, states, runs, rng)
        moves_surely = self.model.successors.shape[2] == 1
        return self._walk(stage, states) if moves_surely else self._expect(stage, states)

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
            totals = model.accumulate(now, model.cost(now, here), np.asarray(later))
            known.update(zip([(now, s) for s in here.tolist()], totals.tolist(), strict=True))
        return np.array([known[stage, state] for state in starts.tolist()])

    def _expect(self, stage: int, starts: np.ndarray) -> np.ndarray:
        """Policy evaluation by backward induction. No state's cost is computed twice.

        A planner answers for many states at once, so it is asked about all that any action leads
        to. One pass then serves the whole episode. Other agents are asked about as few as possible.
        """
        model, layers = self.model, []
        now, states = stage, np.unique(starts)
        while len(states := states[np.isnan(self._expected_at(now)[states])]):
            if model.is_last(now):
                self._expected_at(now)[states] = model.accumulate(now, model.cost(now, states))
                break
            actions = self.policy._ask(now, states)
            layers.append((now, states, actions))
            followed = actions if self.policy._adapter.reads_observations else slice(None)
            now, states = now + 1, np.unique(model.successors[states, followed])
        for now, states, actions in reversed(layers):
            later = self._expected_at(now + 1)[model.successors[states, actions]]
            to_come = (model.probabilities[states, actions] * later).sum(axis=1)
            self._expected_at(now)[states] = model.accumulate(now, model.cost(now, states), to_come)
        return self._expected_at(stage)[starts]

    def _expected_at(self, stage: int) -> np.ndarray:
        """Each state's expected cost-to-go, or NaN where it hasn't been computed."""
        if stage not in self._expected:
            self._expected.setdefault(stage, np.full(self.model.n_states, np.nan))
        return self._expected[stage]

    def _sample(
        self, stage: int, starts: np.ndarray, simulations: int, rng: np.random.Generator
    ) -> np.ndarray:
        """All starts meet the same draws, and pay expected costs: both only lower the variance."""
        model = self.model
        states = np.repeat(starts, simulations)
        first, costs = stage, [model.cost(stage, states)]
        while not model.is_last(stage):
            target_chances, move_chances = np.tile(rng.random((2, simulations)), len(starts))
            actions = self.policy.actions(stage, states, target_chances)
            states = model.sample_successors(states, actions, move_chances)
            stage += 1
            costs.append(model.cost(stage, states))
        totals = np.zeros(len(states))
        for now in range(stage, first - 1, -1):
            totals = model.accumulate(now, costs.pop(), totals)
        return totals.reshape(len(starts), simulations).mean(axis=1)


def expected_cost(
    policy: Policy, scenario: Scenario, stage: int, state: int, weights: np.ndarray
) -> float:
    """Policy evaluation: push the distribution of states forward, a stage for each weight."""
    model = scenario.model
    spread = _distributions(policy, scenario, stage, state)
    # The chance that isn't spread over the states is that of having lost, which costs the limit.
    limit = model.cost_limit or 0.0
    return float(
        sum(
            weight * (chances @ model.cost(now, states) + (1 - chances.sum()) * limit)
            for weight, (now, states, chances) in zip(weights, spread, strict=False)
        )
    )


def _distributions(
    policy: Policy, scenario: Scenario, stage: int, state: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each stage from `stage` on, the states that the policy may be in, and their chances.

    Lost states are left out.
    """
    model = scenario.model
    states = np.array([state])
    chances: np.ndarray = np.ones(1)
    while True:
        yield stage, states, chances
        states, chances = _advance(model, states, policy.actions(stage, states), chances)
        stage += 1
        goes_on = ~model.is_lost(stage, states)
        states, chances = states[goes_on], chances[goes_on]


def _advance(
    model: Model, states: np.ndarray, actions: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The next states and their chances, given the chance of each pair of a state and an action."""
    flow = (chances[..., np.newaxis] * model.probabilities[states, actions]).ravel()
    reached = model.successors[states, actions].ravel()[flow > 0]
    following, places = np.unique(reached, return_inverse=True)
    return following, np.bincount(places, flow[flow > 0])


def _check_observable(adapter: Adapter, stack: Stack) -> None:
    """Refuse an agent that would be shown other observations in a simulation than in the env."""
    if adapter.reads_observations and stack.observation_changers:
        raise InputError(
            f"the agent can't be simulated: {names_of(stack.observation_changers)} changes the "
            "observation after Dragonfly's own wrapper. Give the env without it, and apply it "
            "inside the agent. For earlier frames, the scene has the option past=."
        )


def shows_plain_observations(env: gym.Env) -> bool:
    """Whether the env's observations are those of its outermost Dragonfly wrapper, unchanged."""
    return not stack_of(env).observation_changers
