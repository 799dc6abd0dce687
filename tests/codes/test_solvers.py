import numpy as np
import pytest
from sklearn.linear_model import orthogonal_mp

from dragonfly_env.codes import GaborCode, SparseCode


@pytest.mark.parametrize(
    "options",
    [
        {"method": "l1"},
        {"method": "feature_sign"},
        {"method": "omp", "penalty": 1e-4},
        {"method": "cauchy", "scale": 0.1, "penalty": 0.05},
    ],
    ids=lambda options: options["method"],
)
def test_planted_vectors_are_recovered(options, planted):
    dictionary, codes = planted
    found = SparseCode(dictionary, **options).encode(codes @ dictionary.T)
    np.testing.assert_allclose(found, codes, atol=0.05)


def test_feature_sign_meets_the_optimality_conditions_with_nearly_as_many_atoms_as_pixels(tiles):
    code = GaborCode(2.25, method="feature_sign", penalty=0.002)
    codes = code.encode(tiles[:3])
    slopes = 2 * (tiles[:3] - codes @ code.dictionary.T) @ code.dictionary / code.penalty
    assert np.count_nonzero(codes, axis=1).max() > 90
    assert np.abs(slopes).max() < 1.001
    np.testing.assert_allclose(slopes[codes != 0], np.sign(codes[codes != 0]), atol=1e-3)


def test_matching_pursuit_is_scikit_learns_stopped_where_an_atom_no_longer_pays(tiles):
    code = GaborCode(2.25, method="omp", penalty=1e-3)
    for tile, found in zip(tiles[:8].astype(float), code.encode(tiles[:8]), strict=True):
        path = orthogonal_mp(code.dictionary, 1e3 * tile, n_nonzero_coefs=95, return_path=True)
        path = np.vstack([np.zeros(225), path.T / 1e3])
        gains = -np.diff(((path @ code.dictionary.T - tile) ** 2).sum(axis=1))
        np.testing.assert_allclose(found, path[np.argmax(gains <= code.penalty)], atol=1e-5)


def test_cauchy_code_is_a_minimum_of_the_lectures_log_penalty(pictures):
    code = GaborCode(2, tile_size=4, method="cauchy", scale=1, penalty=0.1, tolerance=1e-8)
    tile = 20 * pictures[1][:4, :4].reshape(1, 16) / 255
    found = code.encode(tile - tile.mean())

    def cost(codes):
        errors = codes @ code.dictionary.T - (tile - tile.mean())
        return (errors**2).sum(axis=1) + 0.1 * np.log1p(codes**2).sum(axis=1, dtype=float)

    nudges = 0.01 * np.vstack([np.eye(32), -np.eye(32)])
    assert (cost(found + nudges) > cost(found.astype(float))).all()


def test_least_squares_is_the_shortest_solution(tiles):
    code = GaborCode(2.25, method="least_squares")
    expected = np.linalg.lstsq(code.dictionary, tiles.T, rcond=None)[0].T
    np.testing.assert_allclose(code.encode(tiles), expected, atol=1e-5)


def test_threshold_shrinks_by_one_standard_deviation():
    # The responses 3, −3, 1, −1 have the standard deviation √5.
    found = SparseCode(np.eye(4), method="threshold").encode([[3, -3, 1, -1]])
    np.testing.assert_allclose(found, [[3 - 5**0.5, 5**0.5 - 3, 0, 0]], atol=1e-6)


def test_threshold_has_more_rank_than_pixels_at_64_times(tiles):
    codes = GaborCode(64, method="threshold").encode(tiles[:300])
    assert np.linalg.matrix_rank(codes.astype(float) @ codes.T) == 300
