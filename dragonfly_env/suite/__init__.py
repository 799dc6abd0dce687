"""The standard benchmark suite: fixed splits of tasks, with an observation and training budgets."""

from dragonfly_env.suite._suite import Suite, load_suite

__all__ = ["Suite", "load_suite"]
