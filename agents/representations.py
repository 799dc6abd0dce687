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
import numpy as np

from agents.policy import has_parameter
from dragonfly_env import InputError, codes, wrappers
from dragonfly_env.codes import GaborCode, MotionCode, MotionEnergy, SparseCode
from dragonfly_env.envs import core_of
from dragonfly_env.features import Encoder, observer_of
from dragonfly_env.utils.cache import GIB, digest

_SCENE_PREVIEW = 5
_REGION_OPTIONS = "view", "color", "append"
_REGION_FRAMES, _REGION_TILES = 16, 50_000
_SCENES, _SCENE_TASKS, _SCENE_TILES = 400, 20, 20_000
# The variance that 8-bit pixels add in every direction.
_ROUNDING_NOISE = 1 / (12 * 255**2)
_ALL_BUT_POOLING = "remove_shared", "rectify", "normalize", "attend"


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
        options: which of the commands' options `view`, `color` and `append` it takes, and `past`
            if it follows a suite's earlier frames.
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
            framing: options of `SceneObservation`, such as `size`, `span` or `past`.
        """
        wrap = partial(wrappers.SceneObservation, encoder=encoder, **framing)
        if fit is None:
            return cls(wrap, ("color", "append", "past"), None, _SCENE_PREVIEW, Sight.SCENE)

        def fitting(env: gym.Env, seed: int) -> dict[str, Any]:
            return {"encoder": fit(wrappers.SceneObservation(env, **framing), seed)}

        # An encoder that was fitted to gray scenes would misread those in color.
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


def _fit_code(name: str, env: gym.Env, seed: int) -> dict[str, Any]:
    """One of `FITTED_CODES`, fitted to distinct frames that are spread over the env's tasks."""
    scenarios = core_of(env).scenarios
    frames = [
        (index, stage)
        for index, scenario in enumerate(scenarios)
        for stage in range(1 if scenario.is_still else scenario.model.horizon or 1)
    ]
    chosen = np.linspace(0, len(frames) - 1, min(len(frames), _REGION_FRAMES)).round()
    places = (frames[int(number)] for number in chosen)
    pictures = (scenarios[index].frame(stage).copy() for index, stage in places)
    distinct = {digest(picture): picture for picture in pictures}.values()
    tiles = codes.sample_tiles(distinct, _REGION_TILES, seed=seed)
    return {"code": FITTED_CODES[name](tiles, seed)}


def moving_gabor(overcompleteness: float = 2.25, **options: Any) -> SparseCode:
    """Return Gabor atoms for the scene's moving tiles, which are a little smaller than a target.

    A tile keeps its mean, which says that something is there.
    """
    options = {"penalty": 0.1, "center": False, "tolerance": 0.02} | options
    return GaborCode(overcompleteness, tile_size=6, **options)


def learn_moving_atoms(env: gym.Env, seed: int) -> SparseCode:
    """Learn atoms from what moves in the scenes of `env`, around the best states to be in."""
    rng, scenarios, like = np.random.default_rng(seed), core_of(env).scenarios, moving_gabor()
    places = []
    for index in rng.choice(min(len(scenarios), _SCENE_TASKS), _SCENES).tolist():
        model = scenarios[index].model
        stage = int(rng.integers(model.horizon or 1))
        state = int(model.cost(stage, np.arange(model.n_states)).argmin())
        places.append((scenarios[index], stage, state))
    moving = codes.motion.remove_shared(observer_of(env).source.gather(places))
    tiles = codes.motion.overlapping_tiles(moving, like.tile_size).reshape(-1, like.tile_size**2)
    energies = np.einsum("ij,ij->i", tiles, tiles, dtype=float)
    if not energies.any():
        raise InputError("nothing moves in these scenes, so there is no dictionary to learn")
    tiles = tiles[rng.choice(len(tiles), _SCENE_TILES, p=energies / energies.sum())]
    fit = codes.learn_dictionary(tiles, like.atoms, penalty=like.penalty, seed=seed, progress=False)
    return SparseCode(fit.dictionary, **like.options)


FITTED_CODES: dict[str, Callable[[np.ndarray, int], SparseCode]] = {
    "learned": lambda tiles, seed: codes.learn_dictionary(tiles, 225, seed=seed),
    "pca": lambda tiles, seed: codes.pca_whitening(tiles, noise=_ROUNDING_NOISE),
    "zca": lambda tiles, seed: codes.zca_whitening(tiles, noise=_ROUNDING_NOISE),
}
FIXED_CODES = {
    "least-squares": GaborCode(2.25, method="least_squares", center=False),
    "threshold": GaborCode(2.25, method="threshold"),
    "cauchy": GaborCode(2.25, method="cauchy"),
    "omp": GaborCode(2.25, method="omp", penalty=1e-4),
}

_TILE_CODES = {
    "scene-pixels": SparseCode(np.eye(64), method="least_squares", center=False),
    "scene-centered": SparseCode(np.eye(64), method="least_squares"),
    "scene-sparse": GaborCode(1, tile_size=8),
    "scene-overcomplete": GaborCode(2.25, tile_size=8),
    "scene-random": SparseCode(np.random.default_rng(0).choice([-1 / 8, 1 / 8], (64, 144))),
}
_AS_TILES: dict[str, Any] = {"clock": True, "channels_last": True, "cache_bytes": 2 * GIB}

_of_scene, _coded = Representation.on_scene, wrappers.SparseCodeObservation
_of_region = partial(Representation, kind=Sight.REGION)

REPRESENTATIONS: dict[str, Callable[..., gym.Env]] = {
    "state": Representation(lambda env, **options: env, options=(), kind=Sight.STATE),
    "pixels": _of_region(wrappers.PixelObservation, _REGION_OPTIONS),
    "centered": _of_region(wrappers.CenteredObservation),
    "whitened": _of_region(wrappers.WhitenedObservation),
    "sparse": _of_region(_coded),
    "overcomplete": _of_region(partial(_coded, overcompleteness=2.25)),
    "noise": Representation(wrappers.NoiseObservation, kind=Sight.NO_PICTURE),
    **{name: _of_region(_coded, fit=partial(_fit_code, name)) for name in FITTED_CODES},
    **{name: _of_region(partial(_coded, code=code)) for name, code in FIXED_CODES.items()},
    "scene": _of_scene(),
    **{name: _of_scene(code, **_AS_TILES) for name, code in _TILE_CODES.items()},
    "motion": _of_scene(MotionEnergy()),
    "motion-registered": _of_scene(MotionEnergy(register=True)),
    "motion-whitened": _of_scene(MotionCode(codes.whiten)),
    "motion-sparse": _of_scene(MotionCode(moving_gabor(1))),
    "motion-overcomplete": _of_scene(MotionCode(moving_gabor())),
    "scene-pooled": _of_scene(MotionCode(without=_ALL_BUT_POOLING)),
    "motion-learned": _of_scene(fit=lambda env, seed: MotionCode(learn_moving_atoms(env, seed))),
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
        return _of_region(partial(_coded, code=name))
    if ":" in name:
        return as_representation(import_object(name))
    raise InputError(
        f"there is no representation {name!r}. Give one of {', '.join(REPRESENTATIONS)}, "
        "a saved dictionary (.npz), or your own as module:encoder."
    )


def represent(env: gym.Env, name: str, **options: Any) -> gym.Env:
    """Wrap `env` in the representation with this name. `options` go to its wrapper.

    One that has to be fitted is fitted to the env's tasks, with the option `seed`.
    """
    return find_representation(name)(env, **options)


def as_representation(own: Any) -> Representation:
    """Make a representation of the user's object, as `find_representation` describes."""
    if isinstance(own, Representation):
        return own
    if isinstance(own, type) and issubclass(own, gym.Wrapper):
        named = (name for name in _REGION_OPTIONS if has_parameter(own, name))
        if issubclass(own, wrappers.SceneObservation):
            return Representation(own, tuple(named), None, _SCENE_PREVIEW, Sight.SCENE)
        return Representation(own, tuple(named))
    if hasattr(own, "for_scene"):
        return Representation.on_scene(own)
    return _of_region(partial(wrappers.FeatureObservation, encoder=own), _REGION_OPTIONS)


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
