"""Sparse codes, on the paper's atoms (section 2.2), learned ones, or those that whiten."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.threads import map_chunks
from dragonfly_env.codes.tiles import finite_array, gray_levels, remove_means, side_of, split_tiles
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.errors import InputError, flag, one_of, real_number, whole_number
from dragonfly_env.utils.files import load_archive, save_archive
from dragonfly_env.utils.progress import progress as with_progress

METHODS = ("l1", "feature_sign", "cauchy", "omp", "threshold", "least_squares")
"""Each names a function of `solvers`."""
SETTINGS = ("method", "penalty", "center", "tolerance", "scale")
"""What decides the output, besides the dictionary."""

FORMAT, VERSION = "dictionary", 1

# The Gabor atoms' sizes in natural images (Loxley, 2017): σx, σy and wavelength, in tile sides.
PARETO_SHAPES = np.array([1.51, 1.66, 2.81])
PARETO_SCALES = np.array([0.13, 0.068, 0.195])
NORMAL_GAINS = np.array([1.0, 1.0, 1.25])

MAX_DICTIONARY_ENTRIES = 2**28
_MAX_OVERCOMPLETENESS = 256
_ENTRIES_AT_A_TIME = 2**20


def check_dictionary(name: str, dictionary: ArrayLike) -> np.ndarray:
    """Return a float64 copy of a matrix whose columns are atoms, or raise `InputError`."""
    atoms = finite_array(name, dictionary, "pixels", "atoms", dtype=float).copy()
    if not atoms.size or not atoms.any(axis=0).all():
        raise InputError(f"{name} needs at least one atom, and no atom may be all zero")
    return atoms


class SparseCode:
    """Describes a square tile of pixels x by coefficients a on the columns of a dictionary G.

    Calling it cuts regions into tiles, centers them and encodes them, so it can be a wrapper's
    `encoder`. It is immutable, and a tile's code doesn't depend on its batch or on the number of
    threads.

    | `method` | the code |
    | --- | --- |
    | `"l1"` | minimizes `‖Ga − x‖² + penalty·‖a‖₁`, in total within `tolerance` of the optimum |
    | `"feature_sign"` | the same, exactly and slowly |
    | `"cauchy"` | a local minimum of `‖Ga − x‖² + penalty·scale·Σ log(1 + (a/scale)²)` |
    | `"omp"` | lowers `‖Ga − x‖² + penalty·‖a‖₀` greedily; try a penalty of 1e-4 |
    | `"threshold"` | `Gᵀx`, shrunk by its standard deviation: one pass, for very many atoms |
    | `"least_squares"` | the shortest a that minimizes `‖Ga − x‖²`: linear and dense |

    Args:
        dictionary: `(tile_size², atoms)`, each column a tile in row order.

    Keyword Args:
        method: one of those in the table. The default is `"l1"`.
        penalty: the weight of the sparsity term. The default is 0.01.
        center: whether a call removes each tile's mean first. The default is True.
        tolerance: the relative accuracy at which an iterative method stops. The default is 0.001.
        scale: the scale of the `"cauchy"` penalty. The default is 0.01.
        threads: the number of threads. By default it is one in a worker process, and otherwise the
            available cores, at most `OMP_NUM_THREADS`.
    """

    def __init__(self, dictionary: ArrayLike, **options: Any) -> None:
        self._dictionary = check_dictionary("dictionary", dictionary)
        pixels, self.atoms = self._dictionary.shape
        self.tile_size = side_of("dictionary", pixels)
        self._configure(**options)

    def _configure(
        self,
        *,
        penalty: float = 0.01,
        method: str = "l1",
        center: bool = True,
        tolerance: float = 1e-3,
        scale: float = 0.01,
        threads: int | None = None,
    ) -> None:
        self.penalty = real_number("penalty", penalty, above_minimum=True)
        self.method = one_of("method", method, METHODS)
        self.center = flag("center", center)
        self.tolerance = real_number("tolerance", tolerance, 1e-8, 0.1)
        self.scale = real_number("scale", scale, above_minimum=True)
        self.threads = None if threads is None else whole_number("threads", threads, 1)
        self._frozen = True

    def __call__(self, regions: ArrayLike) -> np.ndarray:
        """Encode regions `(n, a, a)` in [0, 1]: float32 `(n, tiles·atoms)`, tiles in row order."""
        tiles = split_tiles(regions, self.tile_size)
        if self.center:
            tiles = remove_means(tiles)
        codes = self._encode(tiles.reshape(-1, self.tile_size**2))
        return codes.reshape(len(tiles), tiles.shape[1] * self.atoms)

    def encode(self, tiles: ArrayLike) -> np.ndarray:
        """Encode tiles `(n, tile_size²)`, without centering them, as float32 `(n, atoms)`."""
        return self._encode(gray_levels("tiles", tiles, "n", self.tile_size**2))

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Reconstruct the tiles `Ga`, `(n, tile_size²)`, from their coefficients `(n, atoms)`.

        It also takes the output of a call, and then returns each region's tiles end to end. A
        thresholded code isn't fitted to the tile, so its reconstruction is rough and not to scale.
        """
        rows = finite_array("codes", codes, "n", "atoms")
        if rows.shape[1] % self.atoms:
            raise InputError(f"codes must have {self.atoms} columns a tile, not {rows.shape[1]}")
        tiles = rows.reshape(-1, self.atoms) @ self.dictionary.T.astype(np.float32)
        return tiles.reshape(len(rows), rows.shape[1] // self.atoms * self.tile_size**2)

    @property
    def dictionary(self) -> np.ndarray:
        """The atoms as columns: read-only, `(tile_size², atoms)`."""
        view = self._dictionary.view()
        view.flags.writeable = False
        return view

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that, with the dictionary, give this code."""
        return {name: getattr(self, name) for name in SETTINGS}

    @cached_property
    def fingerprint(self) -> str:
        """A digest that identifies the code's output, in any process and on any machine."""
        return digest(self._dictionary, self.options)

    @cached_property
    def bound(self) -> float:
        """An upper bound on the magnitude of any coefficient, for regions in [0, 1]."""
        if self.method in ("l1", "feature_sign"):
            # The zero code's objective is ‖x‖², and the solution's is hardly more.
            return 2 * self.tile_size**2 * (0.25 if self.center else 1) / self.penalty
        if self.method == "threshold":
            return 1.001 * float(np.abs(self.dictionary).sum(axis=0).max())
        if self.method == "least_squares":
            from dragonfly_env.codes.solvers import RANK_CUTOFF

            inverse = np.linalg.pinv(self.dictionary, RANK_CUTOFF)
            return 1.001 * float(np.abs(inverse).sum(axis=1).max())
        return float(np.finfo(np.float32).max)  # These penalties hardly hold a coefficient back.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the dictionary and the options to a versioned `.npz`."""
        save_archive(path, FORMAT, VERSION, dictionary=self.dictionary, **self.options)

    @staticmethod
    def load(path: str | os.PathLike[str], **options: Any) -> "SparseCode":
        """Read what `save` wrote. `options` replace the saved ones."""
        archive = load_archive(path, FORMAT, VERSION)
        dictionary, saved = archive["dictionary"], {n: archive[n].tolist() for n in SETTINGS}
        try:
            SparseCode(dictionary, **saved)
        except InputError as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return SparseCode(dictionary, **saved | options)

    def _encode(self, tiles: np.ndarray) -> np.ndarray:
        solve = self._solver
        codes = np.zeros((len(tiles), self.atoms), np.float32)
        map_chunks(lambda rows: solve(tiles[rows], codes[rows]), len(tiles), self.threads)
        return codes

    @cached_property
    def _solver(self) -> Callable[[np.ndarray, np.ndarray], Any]:
        from dragonfly_env.codes import solvers

        numbers = {"penalty": self.penalty, "scale": self.scale, "tolerance": self.tolerance}
        return getattr(solvers, self.method)(self.dictionary, **numbers)

    def _describe(self) -> str:
        return f"<{self.atoms} atoms of {self.tile_size}×{self.tile_size}>"

    def __repr__(self) -> str:
        defaults = SparseCode._configure.__kwdefaults__ or {}
        changed = [f"{k}={v!r}" for k, v in self.options.items() if v != defaults[k]]
        return f"{type(self).__name__}({', '.join([self._describe(), *changed])})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseCode) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __setattr__(self, name: str, value: object) -> None:
        # The solver, the fingerprint and any cached features would go stale.
        if "_frozen" in vars(self):
            raise AttributeError(f"a code never changes: make a new one to set {name}")
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: object) -> "SparseCode":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_solver"}


def gabor_sizes(normal: np.ndarray) -> np.ndarray:
    """Each atom's σx, σy and wavelength, `(3, atoms)`, from a standard normal draw (Table 1)."""
    from scipy.special import ndtr

    survival = ndtr(-normal[:, None] * NORMAL_GAINS)
    return (PARETO_SCALES / survival ** (1 / PARETO_SHAPES)).T


def gabor_dictionary(atoms: int, *, tile_size: int = 10, seed: int = 0) -> np.ndarray:
    """Sample Gabor atoms by equations 9 and 10, as unit columns of `(tile_size², atoms)`."""
    pixels, rng = tile_size**2, np.random.default_rng(seed)
    sizes = gabor_sizes(rng.standard_normal(atoms))
    orientation = rng.uniform(0, 2 * np.pi, atoms)
    phase = rng.uniform(0, np.pi, atoms)
    parameters = np.vstack([sizes, orientation, phase, rng.uniform(-0.5, 0.5, (2, atoms))])

    dictionary, step = np.empty((pixels, atoms)), max(1, _ENTRIES_AT_A_TIME // pixels)
    for start in range(0, atoms, step):
        some = np.s_[:, start : start + step]
        dictionary[some] = _gabor_atoms(tile_size, parameters[some])
    return dictionary


def _gabor_atoms(tile_size: int, parameters: np.ndarray) -> np.ndarray:
    sigma_x, sigma_y, wavelength, orientation, phase, center_x, center_y = parameters
    axis = np.linspace(-0.5, 0.5, tile_size)
    x, y = axis[None, :, None] - center_x, axis[:, None, None] - center_y
    along = np.cos(orientation) * x - np.sin(orientation) * y
    across = np.sin(orientation) * x + np.cos(orientation) * y
    envelope = np.exp(-((along / sigma_x) ** 2 + (across / sigma_y) ** 2) / 2)
    atoms = (envelope * np.cos(2 * np.pi * across / wavelength + phase)).reshape(tile_size**2, -1)
    return atoms / np.linalg.norm(atoms, axis=0)


class GaborCode(SparseCode):
    """A `SparseCode` over `overcompleteness · tile_size²` Gabor atoms, sampled from `seed`.

    `overcompleteness` is at most 256: a region of 110×110 then has 3 million features. Other
    options are `SparseCode`'s. The paper's own recipe is `method="least_squares"` with
    `center=False`.
    """

    def __init__(
        self, overcompleteness: float = 1.0, *, tile_size: int = 10, seed: int = 0, **options: Any
    ) -> None:
        self.overcompleteness = real_number(
            "overcompleteness", overcompleteness, maximum=_MAX_OVERCOMPLETENESS, above_minimum=True
        )
        self.tile_size = whole_number("tile_size", tile_size, 2)
        self.seed = whole_number("seed", seed)
        most = MAX_DICTIONARY_ENTRIES // self.tile_size**2
        atoms = round(self.overcompleteness * self.tile_size**2)
        self.atoms = whole_number("the atoms, overcompleteness·tile_size²,", atoms, 1, most)
        self._configure(**options)

    @cached_property
    def _dictionary(self) -> np.ndarray:  # type: ignore[override]
        return gabor_dictionary(self.atoms, tile_size=self.tile_size, seed=self.seed)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "_dictionary"}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the arguments, since the atoms' last bits depend on the machine."""
        return digest("gabor", self.atoms, self.tile_size, self.seed, self.options)

    def _describe(self) -> str:
        return f"{self.overcompleteness:g}, tile_size={self.tile_size}, seed={self.seed}"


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

    As in Olshausen and Field, the minimum is over the coefficients a and the atoms, of norm at most
    1. Each mini-batch is encoded, and then the atoms take one pass of block-coordinate steps.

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
