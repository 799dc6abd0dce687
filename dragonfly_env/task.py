"""A task: frames, and the target to follow through them."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from dragonfly_env.builtin.flights import DIFFICULTIES, REGION_SIZE, draw_flight, live_flight
from dragonfly_env.builtin.footage import DrawnFootage
from dragonfly_env.frames import ArrayFootage, Footage
from dragonfly_env.models import Lattice
from dragonfly_env.utils.cache import integer_key
from dragonfly_env.utils.errors import InputError, one_of, whole_number

# Keeps coordinates exact in float32 observations, and sums of costs exact in float64.
MAX_COORDINATE = 1_000_000


class Task:
    """A sequence of frames, and the position of the target in each.

    A task is like a level of a game. Each frame is one *stage*, or time step. The agent moves a
    square, the *tracker*, and the part of the frame that it covers is its *region*. A task is
    immutable, so copying one returns the same object.

    Args:
        frames: uint8 `(N, H, W)`, or `(N, H, W, 3)` in RGB, or a `Footage` that makes them when
            they are needed.
        targets: `(N, 2)` positions `(x, y)` in pixels, which are rounded half up. For a random
            target, `(N, K, 2)`: the K positions that it may take at each stage.
        region_size: the side of the tracker's square in pixels, which is also the length of a move.
        probabilities: `(N, K)`, the probability of each of a random target's positions. By default
            they are equal.
        notes: sentences that record what was chosen or corrected while loading the user's files.

    Attributes:
        targets: `(N, 2)` in whole pixels. For a random target, its rounded expected position.
        target_outcomes: `(N, K, 2)`, with K = 1 for a known target.
        target_probabilities: `(N, K)`.
        lattice: the positions that the tracker can take.
        ancestors: the keys of the tasks from which `with_targets()` derived this one, the most
            recent first.
        is_live: whether it is from `Task.live`, so that its optimum doesn't know its future.
    """

    footage: Footage
    region_size: int
    targets: np.ndarray
    target_outcomes: np.ndarray
    target_probabilities: np.ndarray
    lattice: Lattice
    notes: tuple[str, ...]
    ancestors: tuple[int, ...] = ()
    is_live = False

    def __init__(
        self,
        frames: Any,
        targets: Any,
        *,
        region_size: int,
        probabilities: Any = None,
        notes: Sequence[str] = (),
    ) -> None:
        footage = frames if isinstance(frames, Footage) else ArrayFootage(frames)
        stages, height, width = footage.shape
        if stages < 2:
            raise InputError(f"a task needs at least 2 frames, and this one has {stages}")
        region_size = whole_number("region_size", region_size, 1)
        outcomes = _check_targets(targets, stages)
        chances = _check_probabilities(probabilities, outcomes.shape[:2])
        expected = _round((outcomes * chances[..., np.newaxis]).sum(axis=1))
        lattice = Lattice.through(expected[0], region_size=region_size, width=width, height=height)
        fields = {
            "footage": footage,
            "region_size": region_size,
            "targets": expected,
            "target_outcomes": outcomes,
            "target_probabilities": chances,
            "lattice": lattice,
            "notes": tuple(notes),
        }
        self.__setstate__(fields)

    @classmethod
    def builtin(
        cls,
        index: int,
        *,
        difficulty: str = "medium",
        scenery: int | None = None,
        background: str | os.PathLike[str] | None = None,
        **looks: float,
    ) -> "Task":
        """Make a built-in task, in which a drawn dragonfly flies over a riverbank.

        It has 30 frames of 1280×720 pixels, and regions of 110. The index and the difficulty set
        the *flight*, which is the target's path. The other options set its *look*: they change the
        frames and the key, and never the targets or the Q-values.

        Args:
            index: any whole number from 0. It seeds the flight.
            difficulty: `"easy"`, `"medium"` or `"hard"`: how far greedy play falls behind.
            scenery: the number that seeds the riverbank. By default it is `index`.
            background: a photograph or a video to fly over, in place of the riverbank. From a
                folder of videos, `scenery` picks one.

        Keyword Args:
            clutter: the background's brightness, from 0 (black) to 1, which is the default.
            distractors: the number of other flying things, up to 100: insects and leaves.
            shake: how far the camera sways, in regions (root mean square), up to 2.
        """
        index = whole_number("index", index)
        flight = draw_flight(index, one_of("difficulty", difficulty, DIFFICULTIES))
        footage = DrawnFootage(flight, index if scenery is None else scenery, background, looks)
        return Task(footage, flight, region_size=REGION_SIZE)

    @classmethod
    def live(
        cls,
        index: int,
        *,
        scenery: int | None = None,
        background: str | os.PathLike[str] | None = None,
        **looks: float,
    ) -> "Task":
        """Make a live task: a built-in one whose flight is drawn from a known Markov chain.

        The dragonfly hovers, winds up and darts. No frame tells anything of the flight after it,
        and the optimal policy knows only the chain and the positions so far. The arguments are
        those of `Task.builtin`.
        """
        flight = live_flight(whole_number("index", index))
        scenery = index if scenery is None else scenery
        footage = DrawnFootage(flight, scenery, background, looks, is_live=True)
        task = Task(footage, flight, region_size=REGION_SIZE)
        task.__dict__.update(is_live=True)
        return task

    def with_targets(self, targets: Any, *, probabilities: Any = None) -> "Task":
        """Return a task with the same frames and start, and other targets.

        `targets` and `probabilities` are as for `Task`, so the new target may be random.
        """
        size = self.region_size
        task = Task(self.footage, targets, region_size=size, probabilities=probabilities)
        task.__dict__.update(lattice=self.lattice, ancestors=(self.key, *self.ancestors))
        return task

    @property
    def start(self) -> tuple[int, int]:
        """The tracker's first position.

        It is the first target, moved the least distance that puts its region inside the frame.
        """
        return self.lattice.start

    @property
    def frames(self) -> np.ndarray:
        """The gray frames, read-only uint8 `(N, H, W)`. They are made when first needed."""
        return self.footage.load()

    @property
    def frame_numbers(self) -> np.ndarray:
        """For each stage, the number of its frame in the source video."""
        return self.footage.frame_numbers.copy()

    @property
    def clip(self) -> str | None:
        """The name of the clip that `load_tasks` cut this task from, or None.

        Split tasks by it, so that no clip is both trained and tested on.
        """
        return self.footage.clip_name

    @cached_property
    def key(self) -> int:
        """A hash of the frames, targets, start and region size. It is the same in any process."""
        return integer_key(
            self.footage.key,
            self.target_outcomes,
            self.target_probabilities,
            self.start,
            self.region_size,
            *["live"] * self.is_live,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self.key == other.key

    def __hash__(self) -> int:
        return self.key

    def __repr__(self) -> str:
        stages, height, width = self.footage.shape
        return f"<Task of {stages} frames of {width}×{height}, region_size={self.region_size}>"

    def __copy__(self) -> "Task":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Task":
        return self

    def __setstate__(self, fields: dict[str, Any]) -> None:
        for field in fields.values():
            if isinstance(field, np.ndarray):
                field.flags.writeable = False
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("a Task is immutable: make another, or use with_targets()")


def _round(values: np.ndarray) -> np.ndarray:
    return np.floor(values + 0.5).astype(np.int64)


def _as_floats(name: str, values: Any) -> np.ndarray:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def _check_targets(targets: Any, stages: int) -> np.ndarray:
    points = _as_floats("targets", targets)
    if points.ndim not in (2, 3) or points.shape[-1] != 2 or not points.size:
        raise InputError(f"targets must have shape (N, 2) or (N, K, 2), not {points.shape}")
    if len(points) != stages:
        raise InputError(
            f"there are {stages} frames and {len(points)} targets: give one target for each frame"
        )
    points = points.reshape(stages, -1, 2)
    is_usable = (np.abs(points) <= MAX_COORDINATE).all(axis=(1, 2))
    if not is_usable.all():
        stage = is_usable.argmin()
        raise InputError(
            f"targets must be finite and within ±{MAX_COORDINATE:,} pixels, "
            f"but the target of stage {stage} is {points[stage].squeeze().tolist()}"
        )
    return _round(points)


def _check_probabilities(probabilities: Any, shape: tuple[int, ...]) -> np.ndarray:
    if probabilities is None:
        return np.full(shape, 1 / shape[1])
    chances = _as_floats("probabilities", probabilities)
    if chances.shape != shape:
        raise InputError(
            f"probabilities must have shape {shape}, one for each position that the target may "
            f"take at each stage, not {chances.shape}"
        )
    is_usable = (chances >= 0).all(axis=1) & (np.abs(chances.sum(axis=1) - 1) < 1e-6)
    if not is_usable.all():
        stage = is_usable.argmin()
        raise InputError(
            "probabilities must be at least 0 and sum to 1 at each stage, "
            f"and those of stage {stage} are {chances[stage].tolist()}"
        )
    return chances / chances.sum(axis=1, keepdims=True)
