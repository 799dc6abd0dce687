"""Stable-Baselines3's learners as agents. This needs the `sb3` extra, and loads torch."""

try:
    from agents.sb3.agent import DiagnosisCallback, RegretCallback, SB3Agent
    from agents.sb3.tile_network import TileNetwork
except ModuleNotFoundError as error:
    raise ImportError("this needs Stable-Baselines3: install dragonfly-env[sb3]") from error

__all__ = ["DiagnosisCallback", "RegretCallback", "SB3Agent", "TileNetwork"]
