"""Codes that are fitted to tiles: a learned dictionary, as Olshausen and Field's, or whitening."""

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.sparse_code import SparseCode, check_dictionary, gabor_dictionary
from dragonfly_env.codes.tiles import finite_array, side_of
from dragonfly_env.utils.errors import InputError, one_of, real_number, whole_number
from dragonfly_env.utils.progress import progress as with_progress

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
    batch_size: int = 512,
    start: str | ArrayLike = "random",
    seed: int = 0,
    progress: bool = True,
) -> SparseCode:
    """Learn a dictionary G from tiles x, by minimizing `Σ ‖Ga − x‖² + penalty·‖a‖₁`.

    The minimum is over both the coefficients a and the atoms, whose norm is at most 1. Each
    mini-batch is encoded, and then the atoms take one pass of block-coordinate steps.

    Args:
        tiles: `(n, tile_size²)`, centered, as `sample_tiles` gives them.
        start: `"random"` atoms, `"gabor"` atoms, or a dictionary to go on from.
        progress: whether to show a bar on a terminal.

    Returns:
        A `SparseCode` with the learned atoms and this penalty.
    """
    from dragonfly_env.codes.solvers import Lasso, block_coordinate_pass

    tiles = finite_array("tiles", tiles, "n", "pixels")
    penalty = real_number("penalty", penalty, above_minimum=True)
    steps = range(1, whole_number("batches", batches, 1) + 1)
    batch_size = whole_number("batch_size", batch_size, 1)
    rng = np.random.default_rng(whole_number("seed", seed))
    rows = _first_atoms(start, whole_number("atoms", atoms, 1, MAX_ATOMS), tiles.shape[1], seed)
    # A fainter tile has the zero code under any dictionary, and teaches nothing.
    energies = np.einsum("ij,ij->i", tiles, tiles)
    useful = np.flatnonzero(energies > (penalty / 2) ** 2)
    if not len(useful):
        raise InputError(f"every tile is too flat to have a code at penalty={penalty}: lower it")

    is_fresh = isinstance(start, str)
    first_penalty = is_fresh * FIRST_PENALTY * float(energies[useful].mean()) ** 0.5
    gram, moments = np.zeros((atoms, atoms), np.float32), np.zeros_like(rows)
    for step in with_progress(steps, f"Learning {atoms} atoms") if progress else steps:
        batch = tiles[rng.choice(useful, batch_size)]
        codes = np.zeros((batch_size, atoms), np.float32)
        present = max(penalty, first_penalty * PENALTY_DECAY**step)
        Lasso(rows.T, present, ROUGH_TOLERANCE, ROUGH_ROUNDS).solve(batch, codes)
        # The update needs only Σ aaᵀ and Σ axᵀ, and leaves alone an atom that no code uses.
        kept = (1 - 1 / step) ** FORGETTING
        gram = kept * gram + codes.T @ codes
        moments = kept * moments + codes.T @ batch

        dead = np.flatnonzero(gram.diagonal() <= DEAD_SHARE * gram.diagonal().mean())
        if len(dead):  # They are born again as what the dictionary explains least.
            residuals = batch - codes @ rows
            lengths = np.linalg.norm(residuals, axis=1)
            worst = np.argsort(-lengths, kind="stable")[: min(len(dead), np.count_nonzero(lengths))]
            rows[dead[: len(worst)]] = residuals[worst] / lengths[worst, None]
            gram[dead], gram[:, dead], moments[dead] = 0, 0, 0
        block_coordinate_pass(rows, gram, moments)
    return SparseCode(rows.T, penalty=penalty)


def _first_atoms(start: str | ArrayLike, atoms: int, pixels: int, seed: int) -> np.ndarray:
    """Unit atoms as float32 rows, which is Gᵀ."""
    tile_size = side_of("tiles", pixels)
    if not isinstance(start, str):
        columns = check_dictionary("start", finite_array("start", start, pixels, atoms))
    elif one_of("start", start, ("random", "gabor")) == "gabor":
        columns = gabor_dictionary(atoms, tile_size=tile_size, seed=seed)
    else:
        columns = np.random.default_rng(seed).standard_normal((pixels, atoms))
    return np.ascontiguousarray((columns / np.linalg.norm(columns, axis=0)).T, np.float32)


def pca_whitening(tiles: ArrayLike, *, noise: float = 0.0) -> SparseCode:
    """Fit a linear code that makes centered `tiles` uncorrelated, with unit mean square.

    Its atoms are the principal axes, strongest first. `noise` is a variance that is added along
    each axis, so that the faintest aren't amplified without bound.
    """
    axes, spreads = _principal_axes(tiles, noise)
    return SparseCode(axes * spreads, method="least_squares")


def zca_whitening(tiles: ArrayLike, *, noise: float = 0.0) -> SparseCode:
    """Fit PCA whitening, rotated back to the pixels' axes so that a code looks like its tile."""
    axes, spreads = _principal_axes(tiles, noise)
    return SparseCode(axes * spreads @ axes.T, method="least_squares")


def _principal_axes(tiles: ArrayLike, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The axes along which the tiles vary, as columns, and the root mean square along each."""
    rows = finite_array("tiles", tiles, "n", "pixels", dtype=float)
    if not rows.any():
        raise InputError("tiles are all flat, so there is nothing to whiten")
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    kept = np.flatnonzero(variances > 1e-9 * variances[-1])[::-1]
    return axes[:, kept], np.sqrt(variances[kept] + real_number("noise", noise))
