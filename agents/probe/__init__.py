"""Ranking encoders on unseen tasks, and measuring the statistics of their features."""

from agents.probe._encoders.ranking import EncoderScore, rank_encoders
from agents.probe._scoring import Score, score
from agents.probe._splitting import split_by_clip
from agents.probe.measuring import Measurement, measure
from agents.probe.sample import Sample

__all__ = [
    "EncoderScore",
    "Measurement",
    "Sample",
    "Score",
    "measure",
    "rank_encoders",
    "score",
    "split_by_clip",
]
