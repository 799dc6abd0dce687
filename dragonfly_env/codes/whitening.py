"""Dense codes that remove second-order correlations."""

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.arrays import finite_array, gray_levels
from dragonfly_env.codes.sparse_code import SparseCode
from dragonfly_env.utils.errors import InputError, real_number, whole_number

CUTOFF = 0.4
"""f₀ of the whitening filter, in cycles a pixel."""


def whiten(frame: ArrayLike) -> np.ndarray:
    """Whiten a frame `(H, W)`, or a stack, with Olshausen and Field's filter `f·exp(−(f/f₀)⁴)`.

    The frame is mirrored at its borders, so that one edge doesn't bleed into the opposite one.
    Pixels in [0, 1] give float32 within [−1, 1].
    """
    from scipy import fft

    pixels = gray_levels("frame", frame)
    if pixels.ndim < 2 or 0 in pixels.shape[-2:]:
        raise InputError(f"frame must have shape (height, width), not {pixels.shape}")
    down, across = (np.arange(n, dtype=np.float32) / (2 * n) for n in pixels.shape[-2:])
    squared = down[:, None] ** 2 + across**2
    # The filter drops any constant. Dropping one here makes a flat frame exactly zero.
    spectrum = fft.dctn(pixels - pixels[..., :1, :1], axes=(-2, -1), overwrite_x=True)
    spectrum *= np.sqrt(squared) * np.exp(-((squared / CUTOFF**2) ** 2))
    return fft.idctn(spectrum, axes=(-2, -1), overwrite_x=True)


def pca_whitening(
    tiles: ArrayLike, *, components: int | None = None, noise: float = 0.0
) -> SparseCode:
    """Fit a linear code that makes centered `tiles` uncorrelated, with unit mean square.

    Its atoms are the principal axes, strongest first, and there are at most `components` of them.
    `noise` is a variance that is added along each axis, so that the faintest aren't amplified
    without bound.
    """
    axes, spreads = _principal_axes(tiles, noise)
    kept = slice(None if components is None else whole_number("components", components, 1))
    return SparseCode((axes * spreads)[:, kept], method="least_squares")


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
