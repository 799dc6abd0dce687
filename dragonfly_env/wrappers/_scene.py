"""The wrapper that shows the scene. Minari data sets store this module's name and its keywords."""

from typing import Any

import gymnasium as gym

from dragonfly_env.codes import SparseCode
from dragonfly_env.envs import TrackEnv, core_of
from dragonfly_env.features import EncodedSource, Encoder, FeatureSource
from dragonfly_env.features.scene import ChannelsLast, SceneSource, TileCodeSource
from dragonfly_env.utils.cache import GIB
from dragonfly_env.utils.errors import InputError, flag
from dragonfly_env.wrappers.observations import RegionObservation


class SceneObservation(RegionObservation):
    """Shows the *scene*: the tracker's surroundings in this frame and the next `preview` frames.

    The observation is uint8, of shape `(past + 1 + preview, size, size)`, oldest frame first, where
    `preview` is the env's. Every frame shows the same square, centered on the tracker's present
    position: exactly if `size` is a multiple of `span`, and otherwise to within half a pixel. It is
    area-averaged, and black beyond the footage. Before the first frame and past the last, the
    nearest frame repeats.

    Args:
        size: the side of the picture, in pixels.
        span: the side of the square that it shows, in regions. A region is one move long.
        past: the number of earlier frames to show.
        color: show three channels for each frame: R, G and B of the first frame, then of the next.
        clock: draw the steps that are left across the top two rows of every frame, as a white bar
            on black. A step takes `size // 32` pixels. The bar is full if more are left than fit.
        channels_last: give `(size, size, channels)`, as JAX, RLlib and `ResizeObservation` expect.
        encoder: maps float32 scenes `(n, channels, size, size)` in [0, 1] to features `(n, p)`,
            which are then the observation. It must be deterministic, since its results are cached.
            `FeatureObservation` says how saved agents identify it. A `SparseCode` gives a float32
            map `(channels × atoms, rows, columns)` of each tile's code instead. The clock is then
            one more channel, which holds the steps left over 32, and at most 1.
        batch_size: the most scenes that the encoder is given at once.
        bounds: `(low, high)` of the encoder's features.
        cache_bytes: the bound on the cache of the encoder's features.
        append: `"stage"` or `"state"` makes the observation a Dict of that key and `region`,
            which holds the scene.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        size: int = 64,
        span: float = 8,
        past: int = 0,
        color: bool = False,
        clock: bool = False,
        channels_last: bool = False,
        encoder: Encoder | None = None,
        batch_size: int = 256,
        bounds: tuple[float, float] | None = None,
        cache_bytes: int = GIB,
        append: str | None = None,
    ) -> None:
        core = core_of(env)
        if not isinstance(core, TrackEnv):
            raise InputError(f"the scene shows a DragonflyTrack env's footage, and {core} has none")
        framing: Any = {"size": size, "span": span, "past": past, "color": color, "clock": clock}
        caching: Any = {"batch_size": batch_size, "bounds": bounds, "cache_bytes": cache_bytes}
        draws_clock = flag("clock", clock) and not isinstance(encoder, SparseCode)
        self._scene = SceneSource(core.scenarios, **framing | {"clock": draws_clock})
        source: FeatureSource = self._scene
        if isinstance(encoder, SparseCode):
            self.code = encoder
            source = TileCodeSource(self._scene, encoder, clock=clock, cache_bytes=cache_bytes)
        elif encoder is not None:
            # An encoder that works frame by frame must know how many channels a frame has.
            bound = encoder.for_scene(color=color) if hasattr(encoder, "for_scene") else encoder
            source = EncodedSource(source, bound, **caching)
        if flag("channels_last", channels_last):
            # Gymnasium compares a wrapper's keywords with a stored spec's, which may lack this one.
            source, framing["channels_last"] = ChannelsLast(source), True
        super().__init__(env, source, encoder=encoder, append=append, **framing, **caching)

    def prepare(self, workers: int | None = None) -> "SceneObservation":
        """Put all tasks' scenes in the disk cache now, and return this env.

        Without this call, each task's scenes are made on one core when they are first needed.

        Args:
            workers: the number of processes. By default, one for each available core.
        """
        self._scene.prepare(workers)
        return self
