"""The standard benchmark suites: fixed splits of tasks, with an env, a score and budgets."""

from dragonfly_env.suite.loading import load_suite
from dragonfly_env.suite.score import Score
from dragonfly_env.suite.split import Split
from dragonfly_env.suite.suite import Suite

__all__ = ["Score", "Split", "Suite", "load_suite"]
