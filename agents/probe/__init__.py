"""Measuring representations on some footage, before anything is trained on them."""

from agents.probe.measuring import Measurement, measure
from agents.probe.sample import Sample

__all__ = ["Measurement", "Sample", "measure"]
