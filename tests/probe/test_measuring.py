import math

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from agents.probe import Sample, measure
from agents.probe.measuring import RIDGES, ridge_predictions
from dragonfly_env import Task


@pytest.fixture(scope="module")
def slope():
    """The target rests in a corner, and brightness is the squared distance to it."""
    y, x = np.mgrid[:100, :120]
    squared = (x - 5) ** 2 + (y - 5) ** 2
    frame = (255 * squared / squared.max()).astype(np.uint8)
    return Sample([Task([frame] * 24, [(5, 5)] * 24, region_size=10)], regions=150)


def test_ridge_matches_scikit_learns_leave_one_out_choice():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((60, 5)) @ rng.standard_normal((5, 80)) + rng.normal(
        3, 1, (60, 80)
    )
    values = features[:, :9].sum(axis=1) + rng.normal(7, 3, 60)
    unit = features[:50].var(axis=0).sum()
    expected = RidgeCV(RIDGES * unit).fit(features[:50], values[:50]).predict(features[50:])
    np.testing.assert_allclose(
        ridge_predictions(features[:50], values[:50], features[50:]), expected
    )


def test_value_error_tells_features_that_know_the_value_from_noise(slope):
    assert measure(slope, "pixels").values["value_error"] < 0.3
    assert measure(slope, "noise").values["value_error"] == pytest.approx(1, abs=0.1)


def test_noise_has_the_measures_of_independent_uniform_features(slope):
    values = measure(slope, "noise").values
    assert (values["features"], values["capacity"]) == (100, 100)
    assert values["kurtosis"] == pytest.approx(1.8, abs=0.05)
    assert values["correlation"] == pytest.approx(math.sqrt(2 / math.pi / 150), rel=0.05)
    assert math.isnan(values["reconstruction"])


def test_a_sample_never_repeats_a_region(make_task):
    sample = Sample([make_task(0, stages=3), make_task(1, stages=2, width=70)], regions=5000)
    everything = 3 * len(sample.scenarios[0].centers) + 2 * len(sample.scenarios[1].centers)
    assert len({(id(scenario), *rest) for scenario, *rest in sample.places}) == everything
    assert len(sample.places) == everything
