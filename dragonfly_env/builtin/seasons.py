"""The colors of a riverbank, and how light falls on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dragonfly_env.builtin.canvas import mix

Color = tuple[int, int, int]

_SHADE = np.array([0.1, 0.15, 0.26], np.float32)


@dataclass(frozen=True)
class Season:
    """A palette. Plants are given as they look in full sun."""

    sky: Color
    haze: Color
    cloud: Color
    water: Color
    grass: Color
    blossom: Color
    foliage: tuple[Color, ...]


SEASONS = (
    Season(  # summer
        sky=(84, 146, 216),
        haze=(186, 210, 226),
        cloud=(250, 249, 244),
        water=(22, 62, 66),
        grass=(164, 186, 78),
        blossom=(244, 214, 70),
        foliage=((138, 172, 62), (104, 150, 66), (172, 190, 76), (92, 136, 78)),
    ),
    Season(  # autumn
        sky=(98, 150, 204),
        haze=(208, 212, 214),
        cloud=(250, 244, 232),
        water=(30, 54, 62),
        grass=(196, 178, 92),
        blossom=(236, 226, 200),
        foliage=((234, 178, 60), (214, 120, 48), (168, 168, 66), (112, 140, 68), (206, 160, 62)),
    ),
    Season(  # spring
        sky=(112, 168, 224),
        haze=(204, 222, 230),
        cloud=(250, 250, 250),
        water=(34, 72, 68),
        grass=(158, 196, 84),
        blossom=(226, 150, 206),
        foliage=((170, 202, 86), (132, 180, 80), (194, 208, 104), (104, 156, 88)),
    ),
    Season(  # a summer's evening
        sky=(120, 150, 192),
        haze=(238, 208, 166),
        cloud=(252, 222, 184),
        water=(36, 54, 60),
        grass=(196, 184, 80),
        blossom=(248, 232, 190),
        foliage=((178, 172, 60), (138, 150, 58), (204, 178, 70), (116, 134, 66)),
    ),
)


def lit(colors: Any, light: Any) -> np.ndarray:
    """Colors under `light`, from 0 in the bluish shade to 1 in the sun."""
    colors = np.asarray(colors, np.float32)
    return mix(colors * _SHADE, colors, np.clip(light, 0, 1.15))
