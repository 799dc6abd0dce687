"""How neuro-DP does on states that it wasn't fitted on.

Fitted on every state, neuro-DP memorizes their values, which it can do even from random features.
Only held-out states show whether the features say anything about the value.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from agents.evaluation import evaluate
from agents.neuro_dp.agent import NeuroDP
from agents.neuro_dp.iteration import sampled_states
from dragonfly_env.envs import core_of
from dragonfly_env.utils.errors import ConvergenceWarning, InputError, real_number


@dataclass(frozen=True)
class Scores:
    """An agent's errors on one set of states, over all stages but the last.

    Attributes:
        states: how many there are.
        value_error: the RMS error of the cost-to-go, relative to the RMS of the true one.
        step_regret: the mean, in px², of what the agent's action there adds to the optimal cost.
    """

    states: int
    value_error: float
    step_regret: float


@dataclass(frozen=True)
class HoldoutReport:
    """Compares neuro-DP fitted on some of the states with neuro-DP fitted on all of them.

    Attributes:
        held_out: the partial fit's errors on the states that it didn't see.
        fitted: the partial fit's errors on the states that it saw.
        all_states: the full fit's errors on all reachable states.
        regret: the partial fit's regret over an episode, in px².
        all_states_regret: the full fit's regret over an episode, in px².
    """

    held_out: Scores
    fitted: Scores
    all_states: Scores
    regret: float
    all_states_regret: float


def holdout(
    env: gym.Env, *, held_out: float = 0.2, task_index: int = 0, **options: Any
) -> HoldoutReport:
    """Measure how well `NeuroDP(env, **options)` generalizes to states that it wasn't fitted on.

    It is fitted twice: once without the fraction `held_out` of each stage's states, and once on all
    of them.
    """
    share = 1 - real_number("held_out", held_out, 0, 0.99, above_minimum=True)
    if "samples" in options:
        raise InputError("holdout chooses the samples: give held_out=, the share to leave out")
    with warnings.catch_warnings():
        # How far each fit falls short is what the report is about.
        warnings.simplefilter("ignore", ConvergenceWarning)
        partial = NeuroDP(env, samples=share, **options).learn([task_index])
        full = NeuroDP(env, **options).learn([task_index])
    fitted, unseen = _score(partial, task_index)
    regrets = (evaluate(agent, env, task_index=task_index).regret for agent in (partial, full))
    return HoldoutReport(unseen, fitted, _score(full, task_index)[0], *regrets)


def _score(agent: NeuroDP, task_index: int) -> tuple[Scores, Scores]:
    """On the states that the agent was fitted on, and on the other reachable ones."""
    scenario = core_of(agent.env).scenario_at(task_index)
    model, discount = scenario.model, agent.discount
    stages = []
    for stage in model.decision_stages:
        if not len(states := model.reachable(stage)):
            break
        truth = model.optimal_values(stage, discount)[states]
        action_costs = model.optimal_action_costs(stage, states, discount)
        taken = action_costs[np.arange(len(states)), agent.actions(scenario, stage, states)]
        is_fitted = np.isin(states, sampled_states(scenario, stage, agent.settings))
        errors = agent.values(scenario, stage, states) - truth
        stages.append((is_fitted, truth, errors, taken - action_costs.min(axis=1)))
    is_fitted, truth, errors, regrets = map(np.concatenate, zip(*stages, strict=True))

    def scores(chosen: np.ndarray) -> Scores:
        if not chosen.any():
            return Scores(0, math.nan, math.nan)
        error = np.linalg.norm(errors[chosen]) / (np.linalg.norm(truth[chosen]) or 1)
        return Scores(int(chosen.sum()), float(error), float(regrets[chosen].mean()))

    return scores(is_fitted), scores(~is_fitted)
