"""Neuro-dynamic programming: equations 5 to 8."""
