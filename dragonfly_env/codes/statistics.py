"""Statistics of images and of codes.

`features` is always a design matrix, with a row for each sample.
"""

import numpy as np
from numpy.typing import ArrayLike

from dragonfly_env.codes.tiles import finite_array, gray_levels
from dragonfly_env.utils.errors import InputError, real_number, whole_number


def _values(name: str, values: ArrayLike, *shape: str | int) -> np.ndarray:
    array = finite_array(name, values, *shape, dtype=float)
    if not array.size:
        raise InputError(f"{name} is empty")
    return array


def radial_spectrum(images: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies in cycles per pixel, and the power at each, averaged over orientations.

    `images` is `(H, W)` or a stack. A Hann window keeps the borders out of the spectrum. White
    noise has its variance as its power.
    """
    pixels = gray_levels("images", images)
    if pixels.ndim < 2 or not pixels.size or min(pixels.shape[-2:]) < 8:
        raise InputError(f"images must be at least 8×8, not of shape {pixels.shape}")
    height, width = pixels.shape[-2:]
    window = np.outer(np.hanning(height), np.hanning(width))
    stack = pixels.reshape(-1, height, width)
    power = sum(np.abs(np.fft.fft2((x - x.mean(dtype=float)) * window)) ** 2 for x in stack)
    side = min(height, width)
    radii = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width))
    rings = np.rint(radii * side).astype(int)
    means = np.bincount(rings.ravel(), np.ravel(power)) / np.bincount(rings.ravel()).clip(1)
    kept = np.arange(1, side // 2 + 1)
    return kept / side, means[kept] / (len(stack) * (window**2).sum())


def spectrum_slope(images: ArrayLike) -> float:
    """The exponent of a power law that is fitted to the power from 0.02 to 0.25 cycles a pixel.

    It is near −2 for natural images, and NaN for a flat image.
    """
    frequencies, power = radial_spectrum(images)
    inside = (frequencies >= 0.02) & (frequencies <= 0.25)
    if not power[inside].all():
        return np.nan
    return float(np.polyfit(np.log(frequencies[inside]), np.log(power[inside]), 1)[0])


def skewness(responses: ArrayLike) -> float:
    """The third standardized moment of all the responses: 0 for a Gaussian, NaN for a constant."""
    from scipy import stats

    values = _values("responses", responses)
    return float(stats.skew(values, axis=None)) if np.ptp(values) else np.nan


def kurtosis(responses: ArrayLike) -> float:
    """The fourth standardized moment of all the responses: 3 for a Gaussian, NaN for a constant."""
    from scipy import stats

    values = _values("responses", responses)
    return float(stats.kurtosis(values, axis=None, fisher=False)) if np.ptp(values) else np.nan


def activity_ratio(responses: ArrayLike) -> float:
    """Rolls and Tovee's measure of how many units are active, `mean(|r|)² / mean(r²)`.

    It is 1/n if one of n units responds, and 1 if all respond equally. For a matrix it is the mean
    over the rows that have any response, and NaN if none has.
    """
    rates = np.abs(np.atleast_1d(_values("responses", responses)))
    rates = rates[rates.any(axis=-1)]
    if not rates.size:
        return np.nan
    return float(np.mean(rates.mean(axis=-1) ** 2 / (rates**2).mean(axis=-1)))


def sparseness(responses: ArrayLike) -> float:
    """Vinje and Gallant's sparseness, `(1 − activity ratio) / (1 − 1/n)`.

    It is 1 if only one unit responds, and 0 if all respond equally.
    """
    values = np.atleast_1d(_values("responses", responses))
    count = values.shape[-1]
    return (1 - activity_ratio(values)) / (1 - 1 / count) if count > 1 else np.nan


def entropy(responses: ArrayLike, *, step: float = 0.25) -> float:
    """The entropy in bits per response, after rounding to multiples of `step` standard deviations.

    At a given variance a Gaussian has the highest, `log₂(√(2πe) / step)`.
    """
    values = _values("responses", responses)
    width = real_number("step", step, above_minimum=True) * (values.std() or 1.0)
    _, counts = np.unique(np.rint(values / width), return_counts=True)
    return float(counts @ np.log2(values.size / counts) / values.size)


def mean_correlation(features: ArrayLike) -> float:
    """The mean absolute correlation over pairs of features that vary, or NaN without a pair."""
    columns = _values("features", features, "samples", "features")
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    count = columns.shape[1]
    if count < 2:
        return np.nan
    columns = columns - columns.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0)
    # In strips, since the whole matrix of correlations may not fit in memory.
    strips = np.array_split(columns, -(-count // 512), axis=1)
    total = sum(np.abs(strip.T @ columns).sum() for strip in strips)
    return float((total - count) / (count * (count - 1)))


def singular_values(features: ArrayLike) -> np.ndarray:
    """The design matrix's singular values, largest first, accurate to about 1e-8 of the largest."""
    matrix = _values("features", features, "samples", "features")
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    return np.sqrt(np.linalg.eigvalsh(gram)[::-1].clip(0))


def memory_capacity(features: ArrayLike, *, cutoff: float = 0.1) -> int:
    """The number of values that a linear function of the features can store.

    This is the paper's measure (section 3.1): the number of singular values that are at least
    `cutoff`. It grows with the features' scale.
    """
    return int((singular_values(features) >= real_number("cutoff", cutoff)).sum())


def condition_number(features: ArrayLike) -> float:
    """The largest eigenvalue of the Hessian `VᵀV` over its smallest non-zero one (section 3.2).

    Gradient steps never move along the null space, so it doesn't slow them. A singular value
    counts as zero below 1e-6 of the largest, where float32 features are mere rounding.
    """
    values = singular_values(features)
    values = values[values > 1e-6 * values[0]]
    return float((values[0] / values[-1]) ** 2) if len(values) else np.nan


def joint_histogram(
    first: ArrayLike, second: ArrayLike, *, bins: int = 41, limit: float = 4.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the joint probabilities of two responses, indexed `[second, first]`, and bin edges.

    Each response is in units of its root mean square, out to `±limit`. Sparse responses make a
    star, and Gaussian ones an ellipse.
    """
    across = _values("first", first, "samples")
    down = _values("second", second, len(across))
    limit = real_number("limit", limit, above_minimum=True)
    edges = np.linspace(-limit, limit, whole_number("bins", bins, 1) + 1)
    y, x = (values / (np.sqrt(np.mean(values**2)) or 1.0) for values in (down, across))
    return np.histogram2d(y, x, (edges, edges))[0] / len(x), edges


def conditional_histogram(
    first: ArrayLike, second: ArrayLike, *, bins: int = 41, limit: float = 4.0
) -> tuple[np.ndarray, np.ndarray]:
    """`joint_histogram` with each column that has samples scaled to sum to 1.

    It is a bow tie when a large first response makes the second more variable.
    """
    joint, edges = joint_histogram(first, second, bins=bins, limit=limit)
    totals = joint.sum(axis=0)
    return joint / np.where(totals > 0, totals, 1), edges
