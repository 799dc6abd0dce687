"""Your own representation in the benchmark: edges. From the checkout's top folder:

dragonfly-track bench --agents neuro-dp --representations centered,examples.own_encoder:edges
"""

import numpy as np


def edges(regions: np.ndarray) -> np.ndarray:
    """Maps float32 regions `(n, a, a)` in [0, 1] to `(n, p)`: the steps between their pixels."""
    steps = [np.diff(regions, axis=axis).reshape(len(regions), -1) for axis in (1, 2)]
    return np.hstack(steps)
