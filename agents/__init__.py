"""Planners for the Dragonfly envs, and the evaluation of any agent against the exact optimum.

A *planner* is an agent that is given the env's model. Equation numbers refer to Loxley (2021), "A
sparse code increases the speed and efficiency of neuro-dynamic programming for optimal control
tasks with correlated inputs", which is called "the paper" throughout.
"""

from agents.baselines import AimAhead, ConstantVelocity, Lookahead, RandomAgent
from agents.evaluation import Result, evaluate, play
from agents.exact_dp import ExactDP
from agents.greedy import Greedy
from agents.neuro_dp.agent import NeuroDP
from agents.neuro_dp.fitted_q import FittedQ
from agents.neuro_dp.holdout import HoldoutReport, holdout
from agents.offline import record_dataset
from agents.planner import Planner, ValuePlanner
from agents.policy import Agent, Learner, MarkovAgent, RecurrentAgent, StepLearner
from agents.rollout import Rollout
from agents.values import Diagnosis, PolicyValues, diagnose, policy_values

__all__ = [
    "Agent",
    "AimAhead",
    "ConstantVelocity",
    "Diagnosis",
    "ExactDP",
    "FittedQ",
    "Greedy",
    "HoldoutReport",
    "Learner",
    "Lookahead",
    "MarkovAgent",
    "NeuroDP",
    "Planner",
    "PolicyValues",
    "RandomAgent",
    "RecurrentAgent",
    "Result",
    "Rollout",
    "StepLearner",
    "ValuePlanner",
    "diagnose",
    "evaluate",
    "holdout",
    "play",
    "policy_values",
    "record_dataset",
]
