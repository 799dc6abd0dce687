import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.codes import (
    SparseCode,
    centered_tiles,
    pca_whitening,
    sample_tiles,
    whiten,
    zca_whitening,
)


def test_tiles_come_in_row_order_padded_by_reflection():
    region = np.arange(9.0).reshape(1, 3, 3)
    tiles = np.array([[0, 1, 3, 4], [2, 1, 5, 4], [6, 7, 3, 4], [8, 7, 5, 4]])
    expected = tiles - tiles.mean(axis=1, keepdims=True)
    np.testing.assert_array_equal(centered_tiles(region, 2), expected.reshape(1, 16))


@pytest.mark.parametrize(("side", "features"), [(1, 100), (3, 100), (10, 100), (37, 1600)])
def test_flat_regions_of_any_size_center_to_exactly_zero(side, features):
    levels = np.arange(256, dtype=np.uint8)[:, None, None]
    centered = centered_tiles(np.broadcast_to(levels, (256, side, side)))
    assert (centered.shape, centered.dtype) == ((256, features), np.float32)
    assert not centered.any()


def test_bytes_mean_the_same_as_the_unit_range(pictures):
    region = pictures[0][None, :20, :20]
    np.testing.assert_allclose(centered_tiles(region), centered_tiles(region / 255), atol=1e-6)


def test_sampled_tiles_are_centered_windows_of_every_image():
    ramps = [np.tile(np.arange(4.0), (2, 1)), np.tile(np.arange(3.0)[:, None], (1, 5))]
    found = np.unique(sample_tiles(ramps, 30, tile_size=2), axis=0)
    np.testing.assert_array_equal(found, [[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5]])
    with pytest.raises(InputError, match=r"images\[0\] .* can't hold a tile of 3"):
        sample_tiles(ramps, 30, tile_size=3)


@pytest.mark.parametrize(("across", "down"), [(0.05, 0), (0, 0.3), (0.3, 0.35)])
def test_whitening_scales_a_wave_by_the_filter(across, down):
    y, x = np.mgrid[0.5:40, 0.5:60]
    wave = np.cos(2 * np.pi * across * x) * np.cos(2 * np.pi * down * y) / 2
    f = np.hypot(across, down)
    np.testing.assert_allclose(whiten(0.5 + wave), wave * f * np.exp(-((f / 0.4) ** 4)), atol=1e-6)


def test_the_worst_frame_whitens_to_within_one_and_a_flat_one_to_zero():
    impulse = np.zeros((101, 101), np.float32)
    impulse[50, 50] = 1
    worst = whiten(whiten(impulse) > 0)
    assert worst.dtype == np.float32
    assert 0.2 < np.abs(worst).max() < 1
    assert not whiten(np.full((7, 9), 0.3)).any()


def test_pca_decorrelates_and_puts_the_strongest_axes_first(tiles):
    codes = pca_whitening(tiles).encode(tiles)
    np.testing.assert_allclose(codes.T @ codes / len(tiles), np.eye(99), atol=1e-3)
    code = SparseCode(pca_whitening(tiles).dictionary[:, :10], method="least_squares")
    error = ((code.decode(code.encode(tiles)) - tiles) ** 2).sum()
    assert error == pytest.approx((np.linalg.svd(tiles, compute_uv=False)[10:] ** 2).sum(), 1e-4)


def test_zca_is_the_symmetric_whitening(tiles):
    code = zca_whitening(tiles)
    codes = code.encode(tiles)
    np.testing.assert_allclose(codes.T @ codes / len(tiles), np.eye(100) - 0.01, atol=1e-3)
    np.testing.assert_allclose(code.dictionary, code.dictionary.T, atol=1e-12)
    variances = np.linalg.svd(tiles, compute_uv=False) ** 2 / len(tiles)
    damped = zca_whitening(tiles, noise=0.01).encode(tiles)
    assert np.mean(damped**2) == pytest.approx(np.mean(variances / (variances + 0.01)), 1e-3)
    with pytest.raises(InputError, match="all flat"):
        zca_whitening(np.zeros((5, 4)))
