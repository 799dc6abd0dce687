"""The L1 encoder beside SPAMS and scikit-learn, itself on two cores, and a matrix product."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from joblib import cpu_count

from benchmarks.speed.pictures import clip_frames, photographs
from benchmarks.speed.timing import Row, Settings, alternate
from dragonfly_env.codes import GaborCode, SparseCode, sample_tiles
from dragonfly_env.codes.solvers import Lasso

Encode = Callable[[np.ndarray], np.ndarray]

ACCURACY = 1e-3
TILES = 2000
SKLEARN_TILES = 200
SWEEPS = [round(10 * 2 ** (step / 2)) for step in range(17)]
# By tile set: SPAMS at ×2.25, scikit-learn at ×2.25, SPAMS at ×1.
GOALS = {"photographs": (15, 100, 50), "drone_045": (12, 80, 30), "bird_025": (7, 50, 20)}


def rows(settings: Settings) -> Iterator[Row]:
    pictures = {"photographs": photographs()}
    if settings.data:
        pictures |= {name: clip_frames(settings.data, name) for name in ("drone_045", "bird_025")}
    overcomplete, complete = GaborCode(2.25, threads=1), GaborCode(1, threads=1)
    for name, images in pictures.items():
        tiles, goals = sample_tiles(images, TILES), GOALS[name]
        few = tiles[:SKLEARN_TILES]
        for code, rows, (peer, encode), goal in [
            (overcomplete, tiles, spams_lasso(overcomplete), goals[0]),
            (overcomplete, few, best_of_sklearn(overcomplete, few), goals[1]),
            (complete, tiles, spams_lasso(complete), goals[2]),
        ]:
            ours, theirs = alternate(
                partial(encode_all, code.encode, rows, times=10),
                partial(encode_all, encode, rows),
                repeats=settings.repeats,
            )
            excess, their_excess = excesses(code, rows, code.encode, encode)
            note = f"objective above the optimum: ours {excess:.1e}, theirs {their_excess:.1e}"
            work = f"L1 code ×{code.overcompleteness:g}, {name}"
            yield Row(work, peer, goal, ours, theirs, "tiles/s", note)

    tiles = sample_tiles(pictures["photographs"], 10 * TILES)
    yield one_region_at_a_time(overcomplete, tiles[:TILES], settings.repeats)
    yield beside_a_product(overcomplete, tiles[:TILES], settings.repeats)
    if cpu_count() > 1:
        runs = (partial(encode_all, GaborCode(2.25, threads=n).encode, tiles) for n in (2, 1))
        two, one = alternate(*runs, repeats=settings.repeats)
        yield Row("L1 code ×2.25 on two cores", "itself on one", 1.7, two, one, "tiles/s")


def encode_all(encode: Encode, tiles: np.ndarray, times: int = 1) -> int:
    for _ in range(times):
        encode(tiles)
    return times * len(tiles)


def objective(code: SparseCode, tiles: np.ndarray, codes: np.ndarray) -> float:
    """Equation 13, summed over the tiles in float64."""
    errors = codes @ code.dictionary.T - tiles
    return float((errors**2).sum() + code.penalty * np.abs(codes).sum(dtype=float))


def excesses(code: SparseCode, tiles: np.ndarray, *encoders: Encode) -> list[float]:
    """How far each encoder's total objective lies above that of SPAMS's exact homotopy."""
    optimum = objective(code, tiles, spams_lasso(code)[1](tiles))
    return [objective(code, tiles, encode(tiles)) / optimum - 1 for encode in encoders]


def spams_lasso(code: SparseCode) -> tuple[str, Encode]:
    """It follows the solution's path to its end, so it has no tolerance to loosen."""
    import spams

    atoms = np.asfortranarray(code.dictionary)

    def encode(tiles: np.ndarray) -> np.ndarray:
        columns = tiles.astype(float).T
        return spams.lasso(columns, D=atoms, lambda1=code.penalty / 2, numThreads=1).toarray().T

    return "SPAMS lasso, float64", encode


def best_of_sklearn(code: SparseCode, tiles: np.ndarray) -> tuple[str, Encode]:
    """The faster of LARS and of coordinate descent with the fewest sweeps that reach `ACCURACY`."""
    from sklearn.decomposition import sparse_encode
    from sklearn.exceptions import ConvergenceWarning

    def encode(tiles: np.ndarray, dtype: type, **options: object) -> np.ndarray:
        atoms: np.ndarray = code.dictionary.T.astype(dtype, order="C")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return sparse_encode(tiles.astype(dtype), atoms, alpha=code.penalty / 2, **options)

    peers: dict[str, Encode] = {"LARS": partial(encode, dtype=float, algorithm="lasso_lars")}
    for sweeps in SWEEPS:
        descent = partial(encode, dtype=np.float32, algorithm="lasso_cd", max_iter=sweeps)
        if excesses(code, tiles, descent)[0] <= ACCURACY:
            peers[f"{sweeps} sweeps of descent"] = descent
            break
    rates = alternate(
        *(partial(encode_all, peer, tiles[:20]) for peer in peers.values()), repeats=1
    )
    name = list(peers)[np.argmax(rates)]
    return f"scikit-learn sparse_encode, {name}", peers[name]


def one_region_at_a_time(code: SparseCode, tiles: np.ndarray, repeats: int) -> Row:
    """What an env's step pays on a miss of its cache: a call for the 16 tiles of a 40×40 region."""

    def in_sixteens() -> int:
        return sum(len(code.encode(tiles[i : i + 16])) for i in range(0, len(tiles), 16))

    small, large = alternate(in_sixteens, partial(encode_all, code.encode, tiles), repeats=repeats)
    return Row(
        "L1 code ×2.25, 16 tiles a call", "itself in one call", None, small, large, "tiles/s"
    )


def beside_a_product(code: SparseCode, tiles: np.ndarray, repeats: int) -> Row:
    """Counts a round's dense product and its product with the code's non-zeros, and no more."""
    codes = np.zeros((len(tiles), code.atoms), np.float32)
    rounds = Lasso(code.dictionary, code.penalty, code.tolerance).solve(tiles, codes)
    operations = 2 * tiles.shape[1] * rounds @ (code.atoms + np.count_nonzero(codes, axis=1))
    square = np.random.default_rng(0).random((1536, 1536), np.float32)
    ours, theirs = alternate(
        lambda: encode_all(code.encode, tiles) / len(tiles) * operations / 1e9,
        lambda: 2 * len(square @ square) ** 3 / 1e9,
        repeats=repeats,
    )
    work, note = "L1 code ×2.25, arithmetic", f"{rounds.mean():.0f} rounds a tile"
    return Row(work, "NumPy's float32 matrix product", None, ours, theirs, "GFLOP/s", note)
