"""The standard benchmark suite: fixed splits of tasks, with an env, a score and budgets."""

from dragonfly_env.suite.suite import (
    SUITES,
    Score,
    Split,
    Suite,
    interquartile_mean,
    load_suite,
    optimum_loses,
    ratio,
    share_of_optimum,
)

__all__ = [
    "SUITES",
    "Score",
    "Split",
    "Suite",
    "interquartile_mean",
    "load_suite",
    "optimum_loses",
    "ratio",
    "share_of_optimum",
]
