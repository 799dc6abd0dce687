"""How much features say about the cost-to-go of states that a linear network hasn't seen.

Each stage is fitted to the exact values. Neuro-DP fits its own earlier estimates instead, so its
errors carry from stage to stage (see `agents.holdout`) and would blur what the features offer.
"""

import math

import numpy as np

from agents.probe.sample import Sample, spread
from dragonfly_env.features import FeatureSource

HELD_OUT = 5
"""One state in so many is held out."""
MAX_STATES = 500
RIDGES = np.logspace(-6, 4, 21)
"""The penalties to choose from, in units of the features' mean `‖v‖²`."""


def held_out_error(sample: Sample, source: FeatureSource) -> float:
    """The RMS error on held-out states, over that of guessing the fitted states' mean."""
    rng = np.random.default_rng(sample.seed)
    errors = baseline = 0.0
    for scenario in sample.scenarios:
        model = scenario.model
        for stage in spread(model.horizon or 1):
            states = rng.permutation(model.reachable(stage))[:MAX_STATES]
            unseen = len(states) // HELD_OUT
            if unseen:
                features = source.batch(scenario, stage, states).reshape(len(states), -1)
                values = model.optimal_values(stage)[states].astype(float)
                guesses = ridge_predictions(features[unseen:], values[unseen:], features[:unseen])
                errors += np.sum((guesses - values[:unseen]) ** 2)
                baseline += np.sum((values[unseen:].mean() - values[:unseen]) ** 2)
    return math.sqrt(errors / baseline) if baseline else math.nan


def ridge_predictions(features: np.ndarray, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Predict for `others` with a free offset, and the ridge of least leave-one-out error."""
    center = features.mean(axis=0, dtype=float)
    centered, targets = features - center, values - values.mean()
    gram = centered @ centered.T
    unit = gram.diagonal().mean() or 1.0

    def inverse(ridge: float) -> np.ndarray:
        """`(gram + ridge)⁻¹`, less its part along the constant, which the offset takes up."""
        return (axes / (energies + ridge * unit)) @ axes.T - 1 / (len(gram) * ridge * unit)

    def left_out_error(ridge: float) -> float:
        matrix = inverse(ridge)
        return float(np.sum((matrix @ targets / matrix.diagonal()) ** 2))

    energies, axes = np.linalg.eigh(gram)
    weights = inverse(min(RIDGES, key=left_out_error)) @ targets @ centered
    return values.mean() + (others - center) @ weights
