import math

import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.codes import statistics


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("slope", [0, -1, -2])
def test_spectrum_slope_of_a_power_law(slope, rng):
    f = np.hypot(np.fft.fftfreq(128)[:, None], np.fft.fftfreq(192)).clip(1e-3)
    images = np.fft.ifft2(np.fft.fft2(rng.standard_normal((8, 128, 192))) * f ** (slope / 2)).real
    assert statistics.spectrum_slope(images) == pytest.approx(slope, abs=0.1)


def test_radial_spectrum_of_noise_is_its_variance_and_a_wave_peaks_at_its_frequency(rng):
    assert statistics.radial_spectrum(rng.normal(5, 2, (128, 128)))[1].mean() == pytest.approx(
        4, rel=0.1
    )
    frequencies, power = statistics.radial_spectrum(
        np.tile(np.sin(np.arange(96) * np.pi / 4), (64, 1))
    )
    assert frequencies[power.argmax()] == 1 / 8


@pytest.mark.parametrize(
    ("distribution", "skewness", "kurtosis", "activity"),
    [
        ("normal", 0, 3, 2 / math.pi),
        ("laplace", 0, 6, 0.5),
        ("exponential", 2, 9, 0.5),
        ("uniform", 0, 1.8, 0.75),
    ],
)
def test_moments_and_activity_of_known_distributions(
    distribution, skewness, kurtosis, activity, rng
):
    draws = getattr(rng, distribution)(size=400_000)
    assert statistics.skewness(draws) == pytest.approx(skewness, abs=0.05)
    assert statistics.kurtosis(draws) == pytest.approx(kurtosis, rel=0.04)
    assert statistics.activity_ratio(draws) == pytest.approx(activity, rel=0.01)


def test_sparseness_at_the_lectures_extremes():
    assert statistics.activity_ratio([1, 0, 0, 0]) == 1 / 4
    assert statistics.sparseness([1, 0, 0, 0]) == 1
    assert statistics.sparseness([1, 1, 1, 1]) == 0
    assert statistics.sparseness([[1, 0, 0, 0], [1, -1, 1, 1], [0, 0, 0, 0]]) == 0.5


def test_entropy_of_a_coin_a_gaussian_and_a_constant(rng):
    assert statistics.entropy([0, 1] * 50) == pytest.approx(1)
    gaussian = math.log2(math.sqrt(2 * math.pi * math.e) / 0.25)
    assert statistics.entropy(rng.normal(0, 7, 100_000)) == pytest.approx(gaussian, abs=0.02)
    assert statistics.entropy([3, 3]) == 0


def test_correlation_of_features_that_share_half_their_variance(rng):
    features = rng.standard_normal((2000, 1)) + rng.standard_normal((2000, 600))
    features[:, ::2] *= -3
    features[:, 5] = 0.1
    before = features.copy()
    assert statistics.mean_correlation(features) == pytest.approx(0.5, abs=0.03)
    np.testing.assert_array_equal(features, before)


def test_capacity_and_conditioning_follow_planted_singular_values(rng):
    left, right = (np.linalg.qr(rng.standard_normal((n, 4)))[0] for n in (6, 9))
    features = left * [5, 1, 0.11, 0.05] @ right.T
    for matrix in (features, features.T):
        assert statistics.memory_capacity(matrix) == 3
        assert statistics.condition_number(matrix) == pytest.approx(1e4)


def test_joint_histogram_of_sparse_responses_is_a_star(rng):
    def axis_over_diagonal(draws):
        joint, edges = statistics.joint_histogram(*draws, bins=17, limit=4.25)
        assert edges[[0, -1]].tolist() == [-4.25, 4.25]
        return joint[8, 8 + 5] / joint[8 + 3, 8 + 4]  # Both lie 2.5 from the center.

    assert axis_over_diagonal(rng.normal(size=(2, 300_000))) == pytest.approx(1, abs=0.15)
    # Laplace's density falls by exp(−√2·(|x| + |y|)), and the central bin averages over its peak.
    assert axis_over_diagonal(rng.laplace(size=(2, 300_000))) == pytest.approx(3.4, rel=0.15)


def test_conditional_histogram_of_a_shared_contrast_is_a_bow_tie(rng):
    def spreads(first, second):
        given, edges = statistics.conditional_histogram(first, second, bins=9, limit=3)
        np.testing.assert_allclose(given.sum(axis=0), 1)
        return np.sqrt(((edges[1:] + edges[:-1]) / 2) ** 2 @ given)

    draws = rng.standard_normal((2, 200_000))
    np.testing.assert_allclose(spreads(*draws), 1, atol=0.07)
    tie = spreads(*draws * rng.exponential(size=200_000))
    assert min(tie[0], tie[-1]) > 2 * tie[4]


@pytest.mark.parametrize(
    "name",
    [
        "spectrum_slope",
        "skewness",
        "kurtosis",
        "sparseness",
        "mean_correlation",
        "condition_number",
    ],
)
def test_undefined_measures_are_nan_and_bad_input_is_refused(name):
    measure = getattr(statistics, name)
    assert math.isnan(measure(np.zeros((16, 16))))
    for bad in (np.zeros((0, 16)), np.full((16, 16), np.inf)):
        with pytest.raises(InputError):
            measure(bad)
