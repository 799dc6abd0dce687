"""Neuro-DP with one set of weights for all stages and tasks."""

from agents._fitted_q.agent import FittedQ

__all__ = ["FittedQ"]
