"""The representations that the commands know by name. A new one is a line in `REPRESENTATIONS`."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from agents import motion_codes
from agents.policy import has_parameter
from agents.region_codes import FITTED_CODES, FIXED_CODES, fit_code, training_frames
from dragonfly_env import InputError, wrappers
from dragonfly_env.envs import core_of
from dragonfly_env.features import Encoder, observer_of

_SCENE_PREVIEW = 5


class Sight(Enum):
    """The kinds of observation. The kind decides an agent's baseline, and how tables word it."""

    STATE = "state"
    SCENE = "scene"
    REGION = "region"
    NO_PICTURE = "no picture"

    @classmethod
    def of(cls, env: gym.Env) -> "Sight":
        """The kind that the env's feature source declares by its `span` and `shows_future`."""
        source = observer_of(env).source
        if source.span is None:
            return cls.STATE if source.shows_future else cls.NO_PICTURE
        return cls.SCENE if source.shows_future else cls.REGION


@dataclass(frozen=True)
class Representation:
    """An observation that the commands can give to an agent. Calling it wraps an env.

    Attributes:
        wrap: is called with the env and keywords, and returns the env in an observation wrapper.
        options: which of the commands' options `view`, `color` and `append` it takes.
        fit: is called with the bare training env and a seed, and returns more keywords for `wrap`,
            such as an `encoder`. They then serve the test tasks too. `wrap` must also work without
            them, and the fitted features must be a flat vector.
        preview: the env's `preview` that it needs, unless the user gives another.
        kind: what it shows. If that is left out, the env that it wraps is asked.
    """

    wrap: Callable[..., gym.Env]
    options: tuple[str, ...] = ("view", "append")
    fit: Callable[[gym.Env, int], Mapping[str, Any]] | None = None
    preview: int | None = None
    kind: Sight | None = None

    @classmethod
    def on_regions(cls, encoder: Encoder) -> "Representation":
        """Make a representation from an encoder of the tracker's region."""
        wrap = partial(wrappers.FeatureObservation, encoder=encoder)
        return cls(wrap, ("view", "color", "append"), kind=Sight.REGION)

    @classmethod
    def on_scene(
        cls,
        encoder: Encoder | None = None,
        *,
        fit: Callable[[gym.Env, int], Encoder] | None = None,
        **framing: Any,
    ) -> "Representation":
        """Make a representation that shows the scene, or an encoder's features of it.

        Args:
            fit: makes the encoder from a seed and the training env, which shows the plain scene.
            framing: `size`, `span` or `past`, as for `SceneObservation`.
        """
        wrap = partial(wrappers.SceneObservation, encoder=encoder, **framing)
        if fit is None:
            return cls(wrap, ("color", "append"), None, _SCENE_PREVIEW, Sight.SCENE)
        # An encoder that was fitted to gray scenes would misread those in color.
        fitting = partial(_fit_on_scene, fit, framing)
        return cls(wrap, ("append",), fitting, _SCENE_PREVIEW, Sight.SCENE)

    @property
    def shows_scene(self) -> bool:
        """Whether it shows the scene, or features of it."""
        return (self.kind or Sight.of(self.wrap(gym.make("DragonflyTrack-v0")))) is Sight.SCENE

    def __call__(self, env: gym.Env, **options: Any) -> gym.Env:
        if self.fit is not None:
            fitted = self.fit(env, options.pop("seed", 0))
            options = {**fitted, **options}
        return self.apply(env, **options)

    def apply(self, env: gym.Env, **options: Any) -> gym.Env:
        """Call `wrap`, with no fitting, and refuse a result that doesn't play the env's tasks."""
        wrapped = self.wrap(env, **options)
        if core_of(wrapped) is not core_of(env) and _game_of(wrapped) != _game_of(env):
            raise InputError(
                "the representation made an env of its own, with other tasks or rules. It must "
                "wrap the env that it is given, as in `lambda env: SceneObservation(env)`."
            )
        return wrapped


def _game_of(env: gym.Env) -> list[tuple[int, str, int]]:
    return [(each.key, each.rules, each.preview) for each in core_of(env).scenarios]


def _fit_on_scene(
    fit: Callable[[gym.Env, int], Encoder], framing: dict[str, Any], env: gym.Env, seed: int
) -> dict[str, Any]:
    return {"encoder": fit(wrappers.SceneObservation(env, **framing), seed)}


def _fit_code(name: str, env: gym.Env, seed: int) -> dict[str, Any]:
    return {"code": fit_code(name, training_frames(env), seed)}


def _show_code(name: str, env: gym.Env, **options: Any) -> gym.Env:
    return wrappers.SparseCodeObservation(env, code=FIXED_CODES[name](), **options)


_of_region = partial(Representation, kind=Sight.REGION)

REPRESENTATIONS: dict[str, Callable[..., gym.Env]] = {
    "state": Representation(lambda env, **options: env, options=(), kind=Sight.STATE),
    "pixels": _of_region(wrappers.PixelObservation, ("view", "color", "append")),
    "centered": _of_region(wrappers.CenteredObservation),
    "whitened": _of_region(wrappers.WhitenedObservation),
    "sparse": _of_region(wrappers.SparseCodeObservation),
    "overcomplete": _of_region(partial(wrappers.SparseCodeObservation, overcompleteness=2.25)),
    "noise": Representation(wrappers.NoiseObservation, kind=Sight.NO_PICTURE),
    **{
        name: _of_region(wrappers.SparseCodeObservation, fit=partial(_fit_code, name))
        for name in FITTED_CODES
    },
    **{name: _of_region(partial(_show_code, name)) for name in FIXED_CODES},
    "scene": Representation.on_scene(),
    **{name: Representation.on_scene(code) for name, code in motion_codes.FIXED.items()},
    **{name: Representation.on_scene(fit=fit) for name, fit in motion_codes.FITTED.items()},
}
"""Each is a `Representation`, or a function that wraps an env and takes `view` and `append`."""


def find_representation(name: str) -> Representation:
    """The representation of a name in `REPRESENTATIONS`, a saved code or a `module:object`.

    The object is an encoder of regions, an observation wrapper's class, or a `Representation`.
    An encoder that has `for_scene`, as `ImageEncoder` and `MotionCode` do, is given the scene.
    """
    known = name if name in REPRESENTATIONS else name.lower().replace("_", "-")
    if found := REPRESENTATIONS.get(known):
        return found if isinstance(found, Representation) else Representation(found)
    if name.lower().endswith(".npz"):
        return _of_region(partial(wrappers.SparseCodeObservation, code=name))
    if ":" in name:
        return _own_representation(import_object(name))
    raise InputError(
        f"there is no representation {name!r}. Give one of {', '.join(REPRESENTATIONS)}, "
        "a saved dictionary (.npz), or your own as module:encoder."
    )


def represent(env: gym.Env, name: str, **options: Any) -> gym.Env:
    """Wrap `env` in the representation with this name. `options` go to its wrapper.

    One that has to be fitted is fitted to the env's tasks, with the option `seed`.
    """
    return find_representation(name)(env, **options)


def _own_representation(own: Any) -> Representation:
    if isinstance(own, Representation):
        return own
    if isinstance(own, type) and issubclass(own, gym.Wrapper):
        named = (name for name in ("view", "color", "append") if has_parameter(own, name))
        if issubclass(own, wrappers.SceneObservation):
            return Representation(own, tuple(named), None, _SCENE_PREVIEW, Sight.SCENE)
        return Representation(own, tuple(named))
    if hasattr(own, "for_scene"):
        return Representation.on_scene(own)
    return Representation.on_regions(own)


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
