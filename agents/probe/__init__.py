"""Ranking encoders on unseen tasks, and measuring the statistics of their features."""

from agents.probe._scoring import Score, score, split_by_clip
from agents.probe.measuring import Measurement, measure
from agents.probe.sample import Sample

__all__ = ["Measurement", "Sample", "Score", "measure", "score", "split_by_clip"]
