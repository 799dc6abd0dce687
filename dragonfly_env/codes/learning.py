"""Learning a dictionary from tiles, in the manner of Olshausen and Field."""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.arrays import finite_array
from dragonfly_env.codes.gabor import gabor_dictionary
from dragonfly_env.codes.sparse_code import SparseCode, check_dictionary
from dragonfly_env.codes.tiles import side_of
from dragonfly_env.utils.errors import InputError, one_of, real_number, whole_number

MAX_ATOMS = 8192
FORGETTING = 20
"""Batch t keeps `(1 − 1/t)^FORGETTING` of the statistics, which older atoms gave."""
ROUGH_TOLERANCE, ROUGH_ROUNDS = 0.1, 6
"""More batches with rough codes teach more in a second than fewer with good ones."""
FIRST_PENALTY, PENALTY_DECAY = 0.2, 0.985
"""Atoms hardly move under dense codes. So from a fresh start the penalty is at first this share
of the tiles' RMS length, and falls by this factor a batch until it is the one asked for."""
DEAD_SHARE = 1e-4
"""An atom is dead when its coefficients' energy is less than this share of the mean atom's."""


def learn_dictionary(
    tiles: ArrayLike,
    atoms: int,
    *,
    penalty: float = 0.01,
    batches: int = 300,
    progress: bool = True,
    **options: Any,
) -> SparseCode:
    """Learn a dictionary G from tiles x, by minimizing `Σ ‖Ga − x‖² + penalty·‖a‖₁`.

    The minimum is over both the coefficients a and the atoms, whose norm is at most 1.

    Args:
        tiles: `(n, tile_size²)`, centered, as `sample_tiles` gives them.
        progress: whether to show a bar on a terminal.
        options: `start`, `update`, `batch_size` and `seed`, as for `learning_steps`.

    Returns:
        A `SparseCode` with the learned atoms and this penalty.
    """
    from rich.console import Console
    from rich.progress import track

    batches = whole_number("batches", batches, 1)
    console = Console(stderr=True)
    steps = track(
        islice(learning_steps(tiles, atoms, penalty=penalty, **options), batches),
        f"Learning {atoms} atoms",
        total=batches,
        console=console,
        transient=True,
        disable=not (progress and console.is_terminal),
    )
    return SparseCode(deque(steps, maxlen=1).pop(), penalty=penalty)


def learning_steps(
    tiles: ArrayLike,
    atoms: int,
    *,
    penalty: float = 0.01,
    start: str | ArrayLike = "random",
    update: str = "block",
    batch_size: int = 512,
    seed: int = 0,
) -> Iterator[np.ndarray]:
    """Yield the dictionary after each mini-batch of inference and update, without end.

    Args:
        start: `"random"` atoms, `"gabor"` atoms, or a dictionary to go on from.
        update: `"block"` takes one pass of block-coordinate steps. `"dual"` solves the update
            exactly by its Lagrange dual, which is slower.
    """
    from dragonfly_env.codes.fallback import lasso_class
    from dragonfly_env.codes.updates import block_coordinate_pass, lagrange_dual

    tiles = finite_array("tiles", tiles, "n", "pixels")
    penalty = real_number("penalty", penalty, above_minimum=True)
    batch_size = whole_number("batch_size", batch_size, 1)
    one_of("update", update, ("block", "dual"))
    rng = np.random.default_rng(whole_number("seed", seed))
    rows = _first_atoms(start, whole_number("atoms", atoms, 1, MAX_ATOMS), tiles.shape[1], seed)
    # A fainter tile has the zero code under any dictionary, and teaches nothing.
    energies = np.einsum("ij,ij->i", tiles, tiles)
    useful = np.flatnonzero(energies > (penalty / 2) ** 2)
    if not len(useful):
        raise InputError(f"every tile is too flat to have a code at penalty={penalty}: lower it")

    lasso = lasso_class()
    is_fresh = isinstance(start, str)
    first_penalty = is_fresh * FIRST_PENALTY * float(energies[useful].mean()) ** 0.5
    gram, moments = np.zeros((atoms, atoms), np.float32), np.zeros_like(rows)
    for step in count(1):
        batch = tiles[rng.choice(useful, batch_size)]
        codes = np.zeros((batch_size, atoms), np.float32)
        present = max(penalty, first_penalty * PENALTY_DECAY**step)
        lasso(rows.T, present, ROUGH_TOLERANCE, ROUGH_ROUNDS)(batch, codes)
        kept = (1 - 1 / step) ** FORGETTING
        gram = kept * gram + codes.T @ codes
        moments = kept * moments + codes.T @ batch

        dead = np.flatnonzero(gram.diagonal() <= DEAD_SHARE * gram.diagonal().mean())
        if len(dead):
            newborn = _worst_residuals(batch - codes @ rows, len(dead))
            rows[dead[: len(newborn)]] = newborn
            gram[dead], gram[:, dead], moments[dead] = 0, 0, 0
        (block_coordinate_pass if update == "block" else lagrange_dual)(rows, gram, moments)
        yield rows.T.copy()


def _first_atoms(start: str | ArrayLike, atoms: int, pixels: int, seed: int) -> np.ndarray:
    """Unit atoms as float32 rows."""
    tile_size = side_of("tiles", pixels)
    if not isinstance(start, str):
        columns = check_dictionary("start", finite_array("start", start, pixels, atoms))
    elif one_of("start", start, ("random", "gabor")) == "gabor":
        columns = gabor_dictionary(atoms, tile_size=tile_size, seed=seed)
    else:
        columns = np.random.default_rng(seed).standard_normal((pixels, atoms))
    return np.ascontiguousarray((columns / np.linalg.norm(columns, axis=0)).T, np.float32)


def _worst_residuals(residuals: np.ndarray, wanted: int) -> np.ndarray:
    """Unit atoms from what the dictionary explains least. There may be fewer than `wanted`."""
    lengths = np.linalg.norm(residuals, axis=1)
    worst = np.argsort(-lengths)[: min(wanted, np.count_nonzero(lengths))]
    return residuals[worst] / lengths[worst, None]
