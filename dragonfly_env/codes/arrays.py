"""The check that every array passes on its way into a code or a statistic."""

from typing import Any

import numpy as np

from dragonfly_env.utils.errors import InputError


def finite_array(name: str, value: Any, *shape: str | int, dtype: Any = np.float32) -> np.ndarray:
    """Return `value` as a C-ordered array, or refuse it.

    In `shape`, a number is an axis's length and a word names an axis of any length. Without a
    shape, any will do.
    """
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype, order="C", casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    if shape and (
        array.ndim != len(shape)
        or any(isinstance(n, int) and n != m for n, m in zip(shape, array.shape, strict=True))
    ):
        raise InputError(
            f"{name} must have shape ({', '.join(map(str, shape))}), not {array.shape}"
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, without NaN or infinity")
    return array


def gray_levels(name: str, value: Any, *shape: str | int) -> np.ndarray:
    """`finite_array` for pictures. uint8, the usual form of a frame, is scaled to [0, 1]."""
    array = finite_array(name, value, *shape)
    return array / np.float32(255) if getattr(value, "dtype", None) == np.uint8 else array
