"""Your own encoders, of the scene and of the tracker's region. From the checkout's top folder:

dragonfly-track probe --representations motion,examples.own_encoder:scene_gradient
dragonfly-track bench --agents neuro-dp --representations centered,examples.own_encoder:edges
"""

import numpy as np

from dragonfly_env.codes import ImageEncoder


def edges(regions: np.ndarray) -> np.ndarray:
    """Maps float32 regions `(n, a, a)` in [0, 1] to `(n, p)`: the steps between their pixels."""
    steps = [np.diff(regions, axis=axis).reshape(len(regions), -1) for axis in (1, 2)]
    return np.hstack(steps)


def gradient(picture: np.ndarray) -> np.ndarray:
    """Maps one gray picture `(rows, columns)` to a feature map `(rows, columns, 2)`."""
    return np.stack(np.gradient(picture), axis=-1)


scene_gradient = ImageEncoder(gradient)
