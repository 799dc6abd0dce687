import numpy as np
import pytest

from dragonfly_env import InputError
from dragonfly_env.codes import GaborCode, learn_dictionary, sample_tiles, whiten
from dragonfly_env.codes.solvers import block_coordinate_pass


@pytest.fixture
def update_problem():
    """Atoms, and the statistics of data under which about half of them want to be too long."""
    rng = np.random.default_rng(0)
    codes = rng.laplace(size=(200, 12))
    truth = rng.standard_normal((12, 9)) * rng.uniform(0.1, 0.6, (12, 1))
    tiles = codes @ truth + rng.normal(0, 0.1, (200, 9))
    return [m.astype(np.float32) for m in (np.eye(12, 9), codes.T @ codes, codes.T @ tiles)]


@pytest.fixture(scope="module")
def mixtures():
    """24 unit atoms of 4×4, and tiles that mix about two of them."""
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((16, 24))
    atoms /= np.linalg.norm(atoms, axis=0)
    return atoms, (rng.standard_normal((4000, 24)) * (rng.random((4000, 24)) < 0.08)) @ atoms.T


def test_block_pass_is_its_plain_statement(update_problem):
    rows, gram, moments = update_problem
    expected = rows.copy()
    for j in range(len(rows)):
        best = expected[j] + (moments - gram @ expected)[j] / gram[j, j]
        expected[j] = best / max(1, np.linalg.norm(best))
    block_coordinate_pass(rows, gram, moments)
    np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_block_steps_reach_the_constrained_optimum(update_problem):
    rows, gram, moments = update_problem
    for _ in range(100):
        block_coordinate_pass(rows, gram, moments)
    # The optimality conditions: only an atom of length 1 is pulled, and straight outward.
    pulls = (moments - gram @ rows) / gram.diagonal()[:, None]
    multipliers = (pulls * rows).sum(axis=1).clip(0) * (np.linalg.norm(rows, axis=1) > 0.999)
    np.testing.assert_allclose(pulls, multipliers[:, None] * rows, atol=1e-4)
    lengths = np.linalg.norm(rows, axis=1)
    assert lengths.min() < 0.9
    assert lengths.max() == pytest.approx(1)


@pytest.mark.parametrize("start", ["random", "gabor"])
def test_planted_atoms_are_recovered(start, mixtures):
    atoms, tiles = mixtures
    code = learn_dictionary(tiles, 24, penalty=0.2, batches=100, start=start)
    assert (np.abs(atoms.T @ code.dictionary).max(axis=1) > 0.98).sum() >= 22
    assert np.linalg.norm(code.dictionary, axis=0).max() < 1 + 1e-5


def test_a_dead_atom_is_replaced(mixtures):
    tiles = mixtures[1] * (np.arange(16) > 0)
    start = np.hstack([np.eye(16, 1), mixtures[0] * (np.arange(16) > 0)[:, None]])
    code = learn_dictionary(tiles, 25, penalty=0.2, batches=5, start=start)
    assert abs(code.dictionary[0, 0]) < 0.01
    assert code.encode(tiles)[:, 0].any()


def test_a_seed_fixes_the_result(mixtures):
    first, again, other = (learn_dictionary(mixtures[1], 8, batches=3, seed=s) for s in (0, 0, 1))
    assert first == again != other


@pytest.mark.slow
def test_whitened_photographs_teach_localized_oriented_band_pass_atoms(pictures, objective):
    whitened = [white * 0.3 / white.std() for white in map(whiten, pictures)]
    tiles = sample_tiles(whitened, 20_000, tile_size=12)
    code = learn_dictionary(tiles[500:], 144, penalty=0.4, batches=150)
    atoms = code.dictionary.T.reshape(-1, 12, 12)

    energy = np.sort(atoms.reshape(-1, 144) ** 2)
    assert np.median(energy[:, -36:].sum(axis=1)) > 0.85  # Noise has 0.72 in its top quarter.
    power = np.abs(np.fft.fft2(atoms)) ** 2 / 144
    frequency = np.fft.fftfreq(12) + 1j * np.fft.fftfreq(12)[:, None]
    alignment = np.abs((power * np.exp(2j * np.angle(frequency))).sum(axis=(1, 2)))
    assert np.median(alignment) > 0.6  # Noise has about 0.1.
    band = (np.abs(frequency) > 0.08) & (np.abs(frequency) < 0.4)
    assert np.median(power[:, band].sum(axis=1)) > 0.9  # Noise has 0.5.

    held_out, gabor = tiles[:500], GaborCode(tile_size=12, penalty=0.4)
    ours, theirs = (objective(c, held_out, c.encode(held_out)).sum() for c in (code, gabor))
    assert ours < 0.9 * theirs


@pytest.mark.parametrize(
    ("tiles", "options", "message"),
    [
        (np.zeros((5, 4)), {}, "too flat"),
        (np.ones((5, 3)), {}, "square tiles"),
        (np.ones((5, 4)), {"start": "dct"}, "start must be one of"),
        (np.ones((5, 4)), {"start": np.eye(4)}, r"shape \(4, 2\)"),
    ],
)
def test_bad_input_is_refused(tiles, options, message):
    with pytest.raises(InputError, match=message):
        learn_dictionary(tiles, 2, **options)
