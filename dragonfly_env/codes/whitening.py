"""Dense codes that remove second-order correlations."""

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.arrays import gray_levels
from dragonfly_env.errors import InputError

CUTOFF = 0.4
"""f₀ of the whitening filter, in cycles a pixel."""


def whiten(frame: ArrayLike) -> np.ndarray:
    """Filter a frame `(H, W)`, or a stack of them, by Olshausen and Field's `f·exp(−(f/f₀)⁴)`.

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
