"""The protocol: fit readouts on a few labeled frames, and play unseen tasks on what they say."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from agents.bootstrap import Estimate, bootstrap
from agents.evaluation import play
from agents.probe.encoders.encoder import Encoder, find_model
from agents.probe.encoders.frames import (
    CELL,
    draw_frames,
    frames_of,
    input_shape,
    pixels_key,
    stored,
    target_places,
)
from agents.probe.encoders.planner import MapPlanner, found_share
from agents.probe.encoders.readout import fit_readout
from agents.probe.splitting import check_unseen, clusters_of
from dragonfly_env import InputError, Task, load_suite
from dragonfly_env.codes.image_models import Shape
from dragonfly_env.utils.errors import flag, whole_number
from dragonfly_env.utils.hashing import digest
from dragonfly_env.utils.progress import progress

SUITE = "visual-v2"
SIZE = 336
LABELED_FRAMES = (1, 4, 16, 64)
DRAWS = 3
_MAX_SIZE = 2048
_DICTIONARY_TASKS = 16
_MAPS_AT_ONCE = 32
# Part of the stored readouts' keys. Raise it with any change to how they are fitted.
_VERSION = 1


@dataclass(frozen=True, eq=False)
class EncoderScore:
    """One encoder's result. An estimate has a `value`, and a 95% `interval` over draws and tasks.

    Attributes:
        name: the encoder's, or `NAME (random weights)` for its twin.
        input_shape: the rows and columns of the pictures that it saw.
        map_shape: the rows, columns and channels of its maps.
        layer: the layer that gave them, or None for the model's own output.
        labeled_frames: the numbers of labeled frames that readouts were fitted on.
        scores: `(labeled_frames, draws, tasks)`, the optimal cost over the planner's cost.
        shares_found: likewise, the share of frames whose best cell is a region away or less.
        true_cell: the score of a map of this size that marks the target's cell and nothing else.
        example: one readout's log odds for the first frame of each test task.
    """

    name: str
    input_shape: Shape
    map_shape: tuple[int, int, int]
    layer: str | None
    labeled_frames: tuple[int, ...]
    scores: np.ndarray = field(repr=False)
    shares_found: np.ndarray = field(repr=False)
    true_cell: float
    example: np.ndarray = field(repr=False)
    _clusters: list[Any] = field(repr=False)

    @cached_property
    def curve(self) -> dict[int, tuple[Estimate, Estimate]]:
        """The score and the share found, for each number of labeled frames."""
        estimate = partial(bootstrap, clusters=self._clusters)
        points = zip(self.labeled_frames, self.scores, self.shares_found, strict=True)
        return {count: (estimate(scores), estimate(found)) for count, scores, found in points}

    @property
    def score(self) -> Estimate:
        """The suite's score with the most labeled frames, from 0 to 1. Higher is better."""
        return self.curve[self.labeled_frames[-1]][0]

    @property
    def found(self) -> Estimate:
        """The share of frames in which the target was found, with the most labeled frames."""
        return self.curve[self.labeled_frames[-1]][1]


def rank_encoders(
    encoders: Sequence[str] | Mapping[str, Any],
    train: Sequence[Task],
    test: Sequence[Task],
    *,
    labeled_frames: Sequence[int] = LABELED_FRAMES,
    size: int = SIZE,
    bfloat16: bool = False,
    seed: int = 0,
) -> dict[str, EncoderScore]:
    """Score frozen image encoders and their controls, best first, as `probe --encoders` does.

    A linear readout of each encoder's feature map is fitted on a few frames of `train`, in three
    draws. One fixed planner then plays the game on `test`, and sees only the readout's maps.

    Args:
        encoders: names that the command takes, or a mapping from any name to a torch module, a
            function of one picture, or an `ImageEncoder`.
        test: it may share no task or clip with `train`.
        labeled_frames: the numbers of frames to fit on.
        size: the longer side of the frames that the encoders see.
        bfloat16: whether to run networks in half precision, which is faster on recent hardware.
        seed: draws the labeled frames and the twins' weights.
    """
    trial = Trial(train, test, labeled_frames=labeled_frames, size=size, seed=seed)
    checked = trial.check(find_models(encoders), bfloat16=bfloat16)
    return best_first([trial.score(encoder) for encoder in trial.with_twins(checked)])


def find_models(encoders: Sequence[str] | Mapping[str, Any]) -> dict[str, Any]:
    """Each name's model, and the control `pixels`."""
    if isinstance(encoders, str) or not (
        isinstance(encoders, Mapping) or all(isinstance(name, str) for name in encoders)
    ):
        raise InputError('encoders must be a list of names, or a mapping such as {"mine": model}')
    given = encoders if isinstance(encoders, Mapping) else {name: name for name in encoders}
    models = {}
    for name, model in given.items():
        with _blaming(name):
            models[name] = find_model(model) if isinstance(model, str) else model
    return models if "pixels" in map(str.lower, models) else {**models, "pixels": "pixels"}


def best_first(scores: Sequence[EncoderScore]) -> dict[str, EncoderScore]:
    """The scores by name, from the highest down."""
    return {each.name: each for each in sorted(scores, key=lambda each: -each.score.value)}


class Trial:
    """The frames and tasks on which every encoder is fitted and scored.

    Readouts and their maps go to the disk cache, so a run that was stopped goes on from there.
    """

    def __init__(
        self,
        train: Sequence[Task],
        test: Sequence[Task],
        *,
        labeled_frames: Sequence[int],
        size: int,
        seed: int,
    ) -> None:
        suite = load_suite(SUITE)
        self._score_of = suite.score.of_episode
        rules = {name: suite.observation[name] for name in ("lose_at", "preview")}
        self._env = gym.make("DragonflyTrack-v0", task=list(test), **rules)
        self._train, self.test, self._seed = list(train), list(test), whole_number("seed", seed)
        check_unseen(self._train, self.test)
        wanted = [whole_number("labeled_frames", count, 1) for count in labeled_frames]
        rng = np.random.default_rng(seed)
        self._draws = [draw_frames(train, max(wanted, default=0), rng) for _ in range(DRAWS)]
        if not self._draws[0]:
            raise InputError("there is nothing to fit on: give labeled_frames and training tasks")
        self._counts = tuple(sorted({min(count, len(self._draws[0])) for count in wanted}))
        self.shape = input_shape(train, whole_number("size", size, 2 * CELL, _MAX_SIZE))
        self._true_cell = lru_cache(self._score_true_cell)

    def check(self, models: Mapping[str, Any], *, bfloat16: bool) -> list[Encoder]:
        """Check every model, so that none fails after the others have taken their time."""
        options: dict[str, Any] = {"seed": self._seed, "bfloat16": flag("bfloat16", bfloat16)}
        encoders = []
        for name, model in models.items():
            some = self._draws[0][:_DICTIONARY_TASKS]
            pictures = (
                np.moveaxis(self._frames([each])[0], 0, -1) / np.float32(255) for each in some
            )
            with _blaming(name):
                encoders.append(Encoder.checked(name, model, self.shape, pictures, **options))
        return encoders

    def with_twins(self, encoders: Sequence[Encoder]) -> Iterator[Encoder]:
        """Each encoder, and after a network its twin, which is made only then."""
        for encoder in encoders:
            yield encoder
            if twin := encoder.twin(self._seed):
                yield twin

    def score(self, encoder: Encoder) -> EncoderScore:
        """Fit the encoder's readouts, and play each test task on each of them."""
        # What it makes of a few frames stands for its weights, its code and its settings.
        sample = encoder(self._frames(self._draws[0][:2]))
        identity = digest(_VERSION, sample, [pixels_key(task) for task in self._train])
        keys = identity, [task.key for task in self._train], self._draws, self._counts
        weights = stored(digest("readouts", *keys), partial(self._fit, encoder))

        scores, found = np.empty((2, len(self._counts), DRAWS, len(self.test)))
        example = np.empty((len(self.test), *encoder.grid))
        for index, task in enumerate(progress(self.test, "Playing the test tasks")):
            key = digest("readout maps", identity, weights, pixels_key(task))
            maps = stored(key, partial(self._read_out, encoder, weights, task))
            example[index] = maps[-1, 0, 0]
            for count, draw in np.ndindex(maps.shape[:2]):
                scores[count, draw, index] = self._play(index, maps[count, draw])
                found[count, draw, index] = found_share(task, maps[count, draw])
        return EncoderScore(
            name=encoder.name,
            input_shape=encoder.reader.shape,
            map_shape=(*encoder.grid, weights.shape[-1]),
            layer=encoder.reader.model.layer,
            labeled_frames=self._counts,
            scores=scores,
            shares_found=found,
            true_cell=self._true_cell(encoder.grid),
            example=example,
            _clusters=clusters_of(self.test),
        )

    def _fit(self, encoder: Encoder) -> np.ndarray:
        """The readouts' weights, `(labeled frames, draws, channels)`."""
        by_task: dict[int, list[tuple[int, int]]] = {}
        for frame in sorted({frame for draw in self._draws for frame in draw}):
            by_task.setdefault(frame[0], []).append(frame)
        encoded: dict[tuple[int, int], np.ndarray] = {}
        for frames in progress(by_task.values(), "Encoding the labeled frames"):
            encoded.update(zip(frames, encoder(self._frames(frames)), strict=True))
        weights = []
        for draw in progress(self._draws, "Fitting the readouts"):
            maps = np.stack([encoded[frame] for frame in draw])
            places = np.array([target_places(self._train[index])[stage] for index, stage in draw])
            weights.append([fit_readout(maps[:count], places[:count]) for count in self._counts])
        return np.swapaxes(weights, 0, 1)

    def _frames(self, frames: Sequence[tuple[int, int]]) -> np.ndarray:
        """Training frames, each named by its task's index and its stage."""
        of_task = lru_cache(1)(lambda index: frames_of(self._train[index], self.shape))
        return np.stack([of_task(index)[stage] for index, stage in frames])

    def _read_out(self, encoder: Encoder, weights: np.ndarray, task: Task) -> np.ndarray:
        """The log odds, `(labeled frames, draws, stages, rows, columns)`."""
        frames = frames_of(task, self.shape)
        parts = np.split(frames, range(_MAPS_AT_ONCE, len(frames), _MAPS_AT_ONCE))
        return np.concatenate([np.inner(weights, encoder(some)) for some in parts], axis=2)

    def _play(self, index: int, maps: np.ndarray) -> float:
        episode = play(MapPlanner(self._env, self.test[index], maps), self._env, [index]).iloc[0]
        return self._score_of(episode["cost"], episode["optimal_cost"])

    def _score_true_cell(self, grid: Shape) -> float:
        scores = []
        for index, task in enumerate(self.test):
            cells = (target_places(task)[:, ::-1] * grid).astype(int).clip(0, np.subtract(grid, 1))
            maps = np.full((len(cells), *grid), -np.inf)
            maps[np.arange(len(cells)), cells[:, 0], cells[:, 1]] = 0
            scores.append(self._play(index, maps))
        return float(np.mean(scores))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
