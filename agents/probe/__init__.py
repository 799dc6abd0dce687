"""Ranking encoders on unseen tasks, and measuring the statistics of their features."""

from agents.probe.encoders.ranking import EncoderScore, rank_encoders
from agents.probe.measuring import Measurement, measure
from agents.probe.sample import Sample
from agents.probe.scoring import Score, score
from agents.probe.splitting import split_by_clip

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
