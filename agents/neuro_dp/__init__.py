"""Neuro-dynamic programming: equations 5 to 8."""

from agents.neuro_dp.agent import NeuroDP

__all__ = ["NeuroDP"]
