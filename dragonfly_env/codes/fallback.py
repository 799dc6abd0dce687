"""The compiled kernels where they work, and plain NumPy, with a warning, where they don't.

The kernels' vectors are built on Numba's internals, which a new Numba may change.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dragonfly_env.codes.admm import PlainLasso


def lasso_class() -> Any:
    """`Lasso` or `PlainLasso`, which take the same arguments."""
    if not _works(_try_lasso):
        return PlainLasso
    from dragonfly_env.codes.lasso import Lasso

    return Lasso


def multiplier(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that gives `rows @ matrix` in float32."""
    if not _works(_try_product):
        plain = matrix.astype(np.float32)
        return lambda rows: rows.astype(np.float32, copy=False) @ plain
    from dragonfly_env.codes.products import pack, product

    packed, columns = pack(matrix), matrix.shape[1]
    return lambda rows: product(rows, packed)[:, :columns]


def _works(trial: Callable[[], None]) -> bool:
    if failure := _failure(trial):
        warnings.warn(
            f"the sparse codes' kernels don't compile with this Numba ({failure}), so plain NumPy "
            "is used. It is several times slower, and a tile's code then depends on its batch in "
            "the last digits. Unset NUMBA_DISABLE_JIT, or try another version of Numba.",
            RuntimeWarning,
            stacklevel=1,
        )
    return not failure


@cache
def _failure(trial: Callable[[], None]) -> str:
    try:
        trial()
    except Exception as error:  # A change in Numba's internals may raise anything.
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line}"
    return ""


def _try_lasso() -> None:
    from dragonfly_env.codes.lasso import Lasso

    Lasso(np.eye(4), 0.1, 0.1)(np.ones((1, 4), np.float32), np.zeros((1, 4), np.float32))


def _try_product() -> None:
    from dragonfly_env.codes.products import pack, product

    product(np.ones((1, 4), np.float32), pack(np.eye(4)))
