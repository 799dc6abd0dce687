"""Representations by name, as the commands take them."""

import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from dragonfly_env import InputError, wrappers

REPRESENTATIONS: dict[str, Callable[..., gym.Env]] = {
    "state": lambda env, **options: env,
    "pixels": wrappers.PixelObservation,
    "centered": wrappers.CenteredObservation,
    "whitened": wrappers.WhitenedObservation,
    "sparse": wrappers.SparseCodeObservation,
    "overcomplete": partial(wrappers.SparseCodeObservation, overcompleteness=2.25),
    "noise": wrappers.NoiseObservation,
}
"""Each wraps an env, and takes the options `view` and `append`."""


def represent(env: gym.Env, name: str, **options: Any) -> gym.Env:
    """Wrap `env` in a named representation, a saved code (`atoms.npz`) or a `module:encoder`."""
    if name.lower() in REPRESENTATIONS:
        return REPRESENTATIONS[name.lower()](env, **options)
    if name.lower().endswith(".npz"):
        return wrappers.SparseCodeObservation(env, code=name, **options)
    if ":" in name:
        return wrappers.FeatureObservation(env, import_object(name), **options)
    raise InputError(
        f"there is no representation {name!r}. Give one of {', '.join(REPRESENTATIONS)}, "
        "a saved dictionary (.npz), or your own as module:encoder."
    )


def import_object(name: str) -> Any:
    """What `module:attribute` names. The module may lie in the current folder."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name} can't be imported ({error}). Give module:name, for a module that is "
            "installed or in the current folder."
        ) from error
    finally:
        sys.path.remove(folder)
