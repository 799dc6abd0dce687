"""Ranking encoders on unseen tasks, and measuring the statistics of their features."""

from agents.probe.measuring import Measurement, Sample, measure
from agents.probe.ranking import EncoderScore, rank_encoders, split_by_clip

__all__ = ["EncoderScore", "Measurement", "Sample", "measure", "rank_encoders", "split_by_clip"]
