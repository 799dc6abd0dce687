"""The gray pictures from which the encoder's and the learner's tiles are cut."""

from itertools import islice
from pathlib import Path

import numpy as np

from dragonfly_env.video import open_video

PHOTOGRAPHS = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")


def photographs() -> list[np.ndarray]:
    """Eight that come with scikit-image and the two of scikit-learn, in [0, 1]."""
    from skimage import color, data
    from sklearn.datasets import load_sample_images

    pictures = [getattr(data, name)() for name in PHOTOGRAPHS] + load_sample_images().images
    return [color.rgb2gray(picture) if picture.ndim == 3 else picture / 255 for picture in pictures]


def clip_frames(data: Path, name: str) -> list[np.ndarray]:
    """Every 32nd frame of a real clip."""
    return list(islice(open_video(data / "clips" / f"{name}.mp4").stream(), 0, None, 32))
