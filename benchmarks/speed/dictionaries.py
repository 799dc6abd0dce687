"""How soon dictionary learning reaches the held-out objective that each peer has after 20 s."""

import time
import warnings
from collections.abc import Iterator
from itertools import cycle

import numpy as np

from benchmarks.speed.encoding import objective
from benchmarks.speed.pictures import photographs
from benchmarks.speed.timing import Row, Settings
from dragonfly_env.codes import SparseCode, learn_dictionary, sample_tiles, whiten

ATOMS, TILE_SIZE, PENALTY = 256, 12, 0.4
VARIANCE = 0.1
"""Of each whitened picture, as Olshausen and Field scale theirs."""
PEER_SECONDS = 20
TRAINING_TILES, HELD_OUT_TILES = 100_000, 4000


def rows(settings: Settings) -> Iterator[Row]:
    training, held_out = whitened_tiles()
    learn_dictionary(training, ATOMS, penalty=PENALTY, batches=1)  # Compiles the kernels.
    peers = [
        ("scikit-learn MiniBatchDictionaryLearning", 25, *learn_with_sklearn(training)),
        ("SPAMS trainDL", 10, *learn_with_spams(training)),
    ]
    targets = [held_out_objective(dictionary, held_out) for _, _, dictionary, _ in peers]
    runs = [seconds_to_reach(targets, training, held_out, seed) for seed in range(3)]
    for (peer, goal, _, theirs), target, ours in zip(
        peers, targets, np.median(runs, axis=0), strict=True
    ):
        note = (
            f"held-out objective {target:.4f} a tile: ours in {ours:.2f} s, theirs {theirs:.1f} s"
        )
        yield Row(f"learning {ATOMS} atoms", peer, goal, 1 / ours, 1 / theirs, "fits/s", note)


def whitened_tiles() -> tuple[np.ndarray, np.ndarray]:
    pictures = [whiten(picture) for picture in photographs()]
    scaled = [picture * VARIANCE**0.5 / picture.std() for picture in pictures]
    tiles = sample_tiles(scaled, TRAINING_TILES + HELD_OUT_TILES, tile_size=TILE_SIZE)
    return tiles[:TRAINING_TILES], tiles[TRAINING_TILES:]


def held_out_objective(dictionary: np.ndarray, tiles: np.ndarray) -> float:
    code = SparseCode(dictionary, penalty=PENALTY, tolerance=1e-4, threads=1)
    return objective(code, tiles, code.encode(tiles)) / len(tiles)


def seconds_to_reach(
    targets: list[float], training: np.ndarray, held_out: np.ndarray, seed: int
) -> list[float]:
    """The time of the first of ever longer fits to meet each target, or infinity."""
    reached = np.full(len(targets), np.inf)
    batches, spent = 4, 0.0
    while spent < PEER_SECONDS and np.isinf(reached).any():
        batches += max(4, batches // 10)
        start = time.perf_counter()
        code = learn_dictionary(
            training, ATOMS, penalty=PENALTY, batches=batches, seed=seed, progress=False
        )
        spent = time.perf_counter() - start
        met = held_out_objective(code.dictionary, held_out) <= np.array(targets)
        reached[met] = reached[met].clip(max=spent)
    return reached.tolist()


def learn_with_sklearn(training: np.ndarray) -> tuple[np.ndarray, float]:
    """With coordinate descent, which gets further in the time than the default LARS."""
    from sklearn.decomposition import MiniBatchDictionaryLearning
    from sklearn.exceptions import ConvergenceWarning

    learner = MiniBatchDictionaryLearning(
        ATOMS, alpha=PENALTY / 2, fit_algorithm="cd", transform_max_iter=10, random_state=0
    )
    batches = cycle(np.array_split(training, len(training) // learner.batch_size))
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        while time.perf_counter() - start < PEER_SECONDS:
            learner.partial_fit(next(batches))
    return learner.components_.T, time.perf_counter() - start


def learn_with_spams(training: np.ndarray) -> tuple[np.ndarray, float]:
    """With its defaults. A negative `iter` is a time limit in seconds."""
    import spams

    columns = training.astype(float).T
    start = time.perf_counter()
    dictionary = spams.trainDL(
        columns, K=ATOMS, lambda1=PENALTY / 2, iter=-PEER_SECONDS, numThreads=1, verbose=False
    )
    return dictionary, time.perf_counter() - start
