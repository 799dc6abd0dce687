"""Your own encoders, of whole frames and of the tracker's region. From the checkout's top folder:

dragonfly-track probe --encoders examples.own_encoder:contrast
dragonfly-track bench --agents neuro-dp --representations centered,examples.own_encoder:edges
"""

import numpy as np

from dragonfly_env.codes import ImageEncoder


def edges(regions: np.ndarray) -> np.ndarray:
    """Maps float32 regions `(n, a, a)` in [0, 1] to `(n, p)`: the steps between their pixels."""
    steps = [np.diff(regions, axis=axis).reshape(len(regions), -1) for axis in (1, 2)]
    return np.hstack(steps)


def gradient(picture: np.ndarray) -> np.ndarray:
    """Maps a picture to a feature map of its size, with two channels for each color."""
    return np.dstack(np.gradient(picture, axis=(0, 1)))


def contrast(picture: np.ndarray) -> np.ndarray:
    """Maps an RGB picture to the strength of its edges, in each color and in their differences."""
    return np.abs(gradient(np.dstack([picture, picture - np.roll(picture, 1, axis=2)])))


scene_gradient = ImageEncoder(gradient)
"""An observation for agents: `bench --representations examples.own_encoder:scene_gradient`."""
