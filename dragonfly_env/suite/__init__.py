"""The standard benchmark suite: fixed splits of tasks, with an env, a score and budgets."""

from dragonfly_env.suite.suite import Score, Split, Suite, interquartile_mean, load_suite, ratio

__all__ = ["Score", "Split", "Suite", "interquartile_mean", "load_suite", "ratio"]
