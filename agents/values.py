"""Exact policy evaluation: the values and the occupancy of any policy that has no memory."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from agents.asking import policy_asker
from agents.simulation import _advance
from dragonfly_env import InputError
from dragonfly_env.envs.stack import stack_of
from dragonfly_env.models import Model
from dragonfly_env.utils.errors import flag

_MAX_ENTRIES = 100_000_000


@dataclass(frozen=True)
class PolicyValues:
    """A policy's true values on one task, in reward units, indexed by `info`'s stage and state.

    Values are 0 where an episode has ended, and NaN in the states that no episode can reach. With
    no horizon, each table has a single row.

    Attributes:
        value: the expected return from the task's start.
        q: `(stages, states, actions)`, the expected return of an action, if the policy takes over.
        v: `(stages, states)`, the policy's expected return.
        occupancy: `(stages, states)`, the chance that an episode from the start is in this state
            at this stage, undiscounted. With no horizon, it is the discounted share of all steps.
    """

    value: float
    q: np.ndarray = field(repr=False)
    v: np.ndarray = field(repr=False)
    occupancy: np.ndarray = field(repr=False)


class Decisions(NamedTuple):
    """The reachable states in which an action is taken, in the order of their stages."""

    stages: np.ndarray
    states: np.ndarray


def policy_values(
    env: gym.Env,
    policy: Any,
    *,
    discount: float = 1.0,
    task_index: int = 0,
    deterministic: bool = True,
) -> PolicyValues:
    """The exact Q-values, values and occupancy of a policy on one of the env's tasks.

    The policy is asked about every reachable state, in batches. No episode is played.

    Args:
        env: any Dragonfly env. It is refused under a wrapper from another library that may change
            its rewards, actions or observations.
        policy: a function from a batch of the env's observations to actions `(n,)` or to
            probabilities `(n, actions)`, or a Stable-Baselines3 model, or an agent that has
            `depends_on_state_only = True`, such as a planner. It must have no memory.
        discount: the discount factor of the returns.
        task_index: the task's place in the env's list.
        deterministic: False evaluates a Stable-Baselines3 model as it acts in training, and not by
            its likeliest action.
    """
    stack = stack_of(env)
    scenario = stack.core.scenario_at(task_index)
    discount = scenario.model.check_discount(discount)
    ask = policy_asker(policy, stack, flag("deterministic", deterministic))
    decisions = decisions_of(scenario.model)
    return solve(scenario.model, decisions, ask(scenario, *decisions).probabilities, discount)


def decisions_of(model: Model) -> Decisions:
    """Every state that a policy may be asked about."""
    if (entries := (model.horizon or 1) * model.n_states * model.n_actions) > _MAX_ENTRIES:
        raise InputError(
            f"this task's {entries:,} Q-values exceed the limit of {_MAX_ENTRIES:,}. Keep fewer "
            "stages (frame_stride, first_frame, stop_frame) or fewer states (a larger region_size)."
        )
    layers = [model.reachable(stage) for stage in range((model.horizon or 2) - 1)]
    stages = np.repeat(np.arange(len(layers)), [len(layer) for layer in layers])
    return Decisions(stages, np.concatenate(layers))


def solve(
    model: Model, decisions: Decisions, probabilities: np.ndarray, discount: float
) -> PolicyValues:
    """Evaluate the policy that has these `probabilities`, a row for each of the `decisions`."""
    policy = np.zeros((model.horizon or 1, model.n_states, model.n_actions))
    policy[decisions] = probabilities
    if model.horizon is None:
        q, occupancy = _fixed_point(model, policy[0], discount)
    else:
        q, occupancy = _backward(model, policy, discount), _forward(model, policy)
    v = np.einsum("tsa,tsa->ts", policy, q)
    return PolicyValues(float(v[0, model.start]), q, v, occupancy)


def _backward(model: Model, policy: np.ndarray, discount: float) -> np.ndarray:
    """The Q-values, by backward induction with the policy's mean in place of the minimum."""
    q, every = np.zeros_like(policy), np.arange(model.n_states)
    last = len(policy) - 1
    to_go = model.accumulate(last, model.cost(last, every), 0.0, discount)
    for stage in reversed(range(last)):
        states = model.reachable(stage)
        action_costs = model.expect(states, to_go[model.successors[states]])
        q[stage, ~model.is_lost(stage, every)] = np.nan
        q[stage, states] = model.returns(stage, states, action_costs, discount)
        after = np.zeros(model.n_states)
        after[states] = (policy[stage, states] * action_costs).sum(axis=1)
        to_go = model.accumulate(stage, model.cost(stage, every), after, discount)
    return q


def _forward(model: Model, policy: np.ndarray) -> np.ndarray:
    """The occupancy. A lost state has no action in `policy`, so nothing flows on from it."""
    occupancy, actions = np.zeros(policy.shape[:2]), np.arange(model.n_actions)
    states, chances = np.array([model.start]), np.ones(1)
    for stage in range(len(policy)):
        occupancy[stage, states] = chances
        pairs = chances[:, np.newaxis] * policy[stage, states]
        states, chances = _advance(model, states[:, np.newaxis], actions, pairs)
    return occupancy


def _fixed_point(model: Model, policy: np.ndarray, discount: float) -> tuple[Any, Any]:
    """The Q-values and the discounted occupancy with no horizon, from one linear system."""
    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import splu

    every = np.arange(model.n_states)
    flow = (policy[..., np.newaxis] * model.probabilities).ravel()
    pairs = np.repeat(every, model.successors[0].size), model.successors.ravel()
    transitions = csc_array((flow, pairs), shape=(len(every), len(every)))
    system = splu(eye_array(len(every), format="csc") - discount * transitions)
    to_go = system.solve(np.asarray(model.cost(0, every), float))
    q = model.returns(0, every, model.expect(every, to_go[model.successors]), discount)
    occupancy = system.solve((1 - discount) * (every == model.start), trans="T")
    return q[np.newaxis], occupancy.clip(0)[np.newaxis]
