import copy
import pickle

import numpy as np
import pytest
from scipy import stats

from dragonfly_env import InputError
from dragonfly_env.codes import GaborCode, SparseCode, centered_tiles, sample_tiles, statistics
from dragonfly_env.codes.sparse_code import METHODS, gabor_dictionary, gabor_sizes
from dragonfly_env.utils.files import save_archive


@pytest.fixture
def regions(pictures):
    return pictures[1][:60, :15].reshape(4, 15, 15) / np.float32(255)


def test_gabor_sizes_have_pareto_marginals_joined_by_one_normal_draw():
    normal = np.linspace(-3, 3, 7)
    expected = [
        stats.pareto(1.51, scale=0.13).ppf(stats.norm.cdf(normal)),
        stats.pareto(1.66, scale=0.068).ppf(stats.norm.cdf(normal)),
        stats.pareto(2.81, scale=0.195).ppf(stats.norm.cdf(1.25 * normal)),
    ]
    np.testing.assert_allclose(gabor_sizes(normal), expected)


def test_dictionary_has_unit_columns_and_is_read_only():
    dictionary = GaborCode(2.25).dictionary
    assert dictionary.shape == (100, 225)
    np.testing.assert_allclose(np.linalg.norm(dictionary, axis=0), 1)
    assert not dictionary.flags.writeable


def test_only_the_nonlinear_code_stores_more_values_than_pixels(pictures):
    grass = sample_tiles([pictures[1]], 450)
    assert statistics.memory_capacity(GaborCode(2.25).encode(grass)) > 200
    assert statistics.memory_capacity(GaborCode(2.25, method="least_squares").encode(grass)) <= 100


def test_a_call_encodes_the_centered_tiles_and_decodes_to_them(regions):
    code, centered = GaborCode(2.25), centered_tiles(regions)
    features = code(regions)
    assert (features.shape, features.dtype) == ((4, 900), np.float32)
    np.testing.assert_array_equal(features.reshape(16, -1), code.encode(centered.reshape(16, -1)))
    assert np.linalg.norm(code.decode(features) - centered) < 0.1 * np.linalg.norm(centered)


def test_the_papers_recipe_keeps_the_mean(regions):
    code = GaborCode(2.25, method="least_squares", center=False)
    corner = regions[:, :10, :10]
    np.testing.assert_allclose(code.decode(code(corner)), corner.reshape(4, 100), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_flat_regions_have_the_zero_code(self, method):
        flat = np.arange(256, dtype=np.float32)[:, None, None] / 255 * np.ones((10, 10), np.float32)
        assert not GaborCode(method=method)(flat).any()

    def test_no_regions_give_no_codes(self, method):
        assert GaborCode(method=method)(np.zeros((0, 20, 20))).shape == (0, 400)

    def test_a_tiles_bits_do_not_depend_on_its_batch(self, method, tiles):
        code = GaborCode(2.25, method=method, penalty=0.05)
        alone = [code.encode(tile[None])[0] for tile in tiles[:15]]
        np.testing.assert_array_equal(code.encode(tiles[:15]), alone)

    @pytest.mark.parametrize("center", [True, False])
    def test_bound_holds_for_the_worst_regions(self, method, center):
        code = GaborCode(tile_size=4, method=method, center=center)
        worst = np.vstack([code.dictionary.T, np.linalg.pinv(code.dictionary)]) > 0
        assert np.abs(code(worst.reshape(-1, 4, 4))).max() <= code.bound < np.inf

    def test_survives_pickling_and_saving(self, method, regions, tmp_path):
        code = GaborCode(tile_size=5, method=method, penalty=0.03, center=False, scale=0.1)
        expected = code(regions)
        code.save(tmp_path / "atoms.npz")
        for twin in (pickle.loads(pickle.dumps(code)), SparseCode.load(tmp_path / "atoms.npz")):
            np.testing.assert_array_equal(twin(regions), expected)


def test_copies_are_cheap_because_a_code_never_changes(regions):
    code = GaborCode(4)
    code(regions)
    assert copy.deepcopy(code) is code
    assert len(pickle.dumps(code)) < 1000
    with pytest.raises(AttributeError, match="never changes"):
        code.penalty = 1


def test_fingerprint_follows_whatever_changes_the_output():
    changes = [{"overcompleteness": 2}, {"tile_size": 8}, {"seed": 1}, {"penalty": 0.1}]
    changes += [{"method": "omp"}, {"center": False}, {"tolerance": 1e-4}, {"scale": 1}, {}]
    codes = [GaborCode(**change) for change in changes]
    codes += [SparseCode(np.eye(4)), SparseCode(-np.eye(4))]
    assert len({code.fingerprint for code in codes}) == len(codes)
    assert GaborCode(1, threads=2) == GaborCode(np.float32(1), seed=np.int64(0))


def test_repr_rebuilds_a_gabor_code():
    code = GaborCode(2.25, seed=3, method="threshold", center=False)
    assert eval(repr(code)) == code


def test_load_takes_other_options_and_names_a_damaged_file(tmp_path):
    path = tmp_path / "atoms.npz"
    GaborCode().save(path)
    assert SparseCode.load(path, method="omp").method == "omp"
    save_archive(path, "dictionary", 1, dictionary=np.full((4, 2), np.nan), **GaborCode().options)
    with pytest.raises(InputError, match=r"atoms\.npz is damaged: dictionary must be finite"):
        SparseCode.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaborCode(0), "overcompleteness"),
        (lambda: GaborCode(0.001), "atoms.* from 1 to .* not 0"),
        (lambda: GaborCode(4, tile_size=100), "atoms.* from 1 to 26843"),
        (lambda: GaborCode(penalty=0), "penalty"),
        (lambda: GaborCode(method="lasso"), "one of 'l1'"),
        (lambda: GaborCode(threads=0), "threads"),
        (lambda: SparseCode(np.ones((30, 16))), "transposed"),
        (lambda: SparseCode(np.zeros((4, 2))), "all zero"),
        (lambda: GaborCode().encode(np.zeros((3, 64))), r"shape \(n, 100\)"),
        (lambda: GaborCode().encode(np.full((1, 100), np.nan)), "finite"),
        (lambda: GaborCode()(np.zeros((10, 10))), r"shape \(n, height, width\)"),
        (lambda: GaborCode()("picture.png"), "real numbers"),
        (lambda: GaborCode().decode(np.zeros((1, 99))), "100 columns"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_dictionary_past_the_limit_is_refused_at_once():
    with pytest.raises(InputError, match=r"overcompleteness must be .* at most 256"):
        GaborCode(10_000)


def test_a_dictionary_made_in_parts_is_the_same(monkeypatch):
    whole = gabor_dictionary(50)
    monkeypatch.setattr("dragonfly_env.codes.sparse_code._ENTRIES_AT_A_TIME", 700)
    np.testing.assert_allclose(gabor_dictionary(50), whole, atol=1e-15)
