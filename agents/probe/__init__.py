"""Ranking encoders on unseen tasks, and measuring the statistics of their features."""

from agents.probe.encoders.ranking import EncoderScore, rank_encoders
from agents.probe.measuring import Measurement, measure
from agents.probe.sample import Sample
from agents.probe.splitting import split_by_clip

__all__ = [
    "EncoderScore",
    "Measurement",
    "Sample",
    "measure",
    "rank_encoders",
    "split_by_clip",
]
