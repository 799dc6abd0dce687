"""Planners for the Dragonfly envs, and their evaluation against the exact optimum."""
