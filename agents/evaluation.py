"""One episode of any agent, scored against the exact optimum and against greedy."""

import math
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from agents.exact_dp import ExactDP
from agents.greedy import Greedy
from agents.planner import Agent, Planner
from agents.simulation import Policy, expected_cost, shows_plain_observations
from dragonfly_env import InputError
from dragonfly_env.envs import ModelEnv, core_of, wrappers_of
from dragonfly_env.scenario import Scenario

# With no horizon, an episode is cut where the discount has fallen to this.
_NEGLIGIBLE = 1e-12
_KNOWN_WRAPPERS = ("dragonfly_env.", "gymnasium.wrappers.common")


@dataclass(frozen=True)
class Result:
    """Costs are in px², and count every stage played, the first included.

    Attributes:
        optimal_cost: that of the optimal policy from the same start, on the same draws.
        greedy_cost: likewise, of greedy.
        regret: `cost − optimal_cost`. Luck can make it negative, on a model with chance in it.
        normalized_regret: the regret over `stages · a²`.
        ratio_to_greedy: the paper's "cost ratio". It is 1 when both costs are 0.
        expected_cost: the mean of `cost` over all draws, exactly. None unless the agent has
            `depends_on_state_only = True`, as the planners do, and no wrapper might change its
            actions or, unless it is a planner, what it sees.
        expected_optimal_cost: the mean of `optimal_cost`, exactly.
        actions: `(stages − 1,)`.
        positions: `(stages, 2)`.
    """

    cost: float
    optimal_cost: float
    greedy_cost: float
    regret: float
    normalized_regret: float
    ratio_to_greedy: float
    expected_cost: float | None
    expected_optimal_cost: float
    task_index: int
    actions: np.ndarray = field(repr=False)
    positions: np.ndarray = field(repr=False)


def evaluate(
    agent: Agent,
    env: gym.Env,
    seed: int | None = 0,
    task_index: int | None = None,
    *,
    options: dict[str, Any] | None = None,
    discount: float | None = None,
) -> Result:
    """Run one episode through `reset` and `step`.

    Args:
        task_index: the task to play. By default `reset` draws one.
        options: more for `reset`, such as a `stage` and a `position` to start from.
        discount: score discounted costs. By default there is none, except on an env with no
            horizon, where it is the agent's own.
    """
    core = core_of(env)
    if discount is None:
        discount = getattr(agent, "discount", 1.0) if core.model.horizon is None else 1.0
    discount = core.model.check_discount(discount)
    if task_index is not None:
        options = {**(options or {}), "task_index": task_index}
    observation, info = env.reset(seed=seed, options=options)

    start = core.fork()
    scenario, model = start.scenario, start.model
    if model.horizon is None:
        stages = 1 + math.ceil(math.log(_NEGLIGIBLE, max(discount, _NEGLIGIBLE)))
    else:
        stages = model.horizon - start.stage
    weights = discount ** np.arange(stages)

    def reference_cost(planner: Planner) -> float:
        return _play(planner, start.fork(), None, info, weights)[0]

    optimal_cost = reference_cost(ExactDP(start, discount=discount))
    greedy_cost = reference_cost(Greedy(start))
    # A planner may have been given the task under other rules, such as no slip.
    own = agent.own_form(scenario) if isinstance(agent, Planner) else None
    cost, actions, positions = _play(agent, env, observation, info, weights)
    regret = cost - optimal_cost
    return Result(
        cost=cost,
        optimal_cost=optimal_cost,
        greedy_cost=greedy_cost,
        regret=regret,
        normalized_regret=regret / float(weights.sum() * model.cost_unit),
        ratio_to_greedy=cost / greedy_cost if greedy_cost else (math.inf if cost else 1.0),
        expected_cost=_expected_cost(agent, env, start, own or scenario, weights, cost),
        expected_optimal_cost=float(model.optimal_values(start.stage, discount)[start.state]),
        task_index=scenario.index,
        actions=actions,
        positions=positions,
    )


def _play(
    agent: Agent, env: gym.Env, observation: Any, info: dict[str, Any], weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    costs, positions, actions = [info["cost"]], [info["position"].copy()], []
    for remaining in reversed(range(len(weights) - 1)):
        actions.append(agent.act(observation, info))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        costs.append(info["cost"])
        positions.append(info["position"].copy())
        if (terminated or truncated) and remaining:
            raise InputError(
                f"a wrapper ended the episode {remaining} steps early, so it can't be compared "
                "with the optimum: evaluate on the env without a time limit"
            )
    return float(weights @ costs), np.array(actions, np.int64), np.array(positions)


def _expected_cost(
    agent: Agent, env: gym.Env, start: ModelEnv, known: Scenario, weights: np.ndarray, cost: float
) -> float | None:
    if not getattr(agent, "depends_on_state_only", False):
        return None
    if not all(map(_passes_actions_on, wrappers_of(env))):
        return None
    if not isinstance(agent, Planner) and not shows_plain_observations(env):
        return None
    if start.model.is_deterministic:
        return cost
    policy = Policy(agent, env, known)
    return expected_cost(policy, start.scenario, start.stage, start.state, weights)


def _passes_actions_on(wrapper: gym.Wrapper) -> bool:
    """A wrapper with a `step` that we don't know may do anything to an action."""
    step = type(wrapper).step
    plain = gym.Wrapper.step, gym.ObservationWrapper.step, gym.RewardWrapper.step
    return step in plain or step.__module__.startswith(_KNOWN_WRAPPERS)
