"""The protocol: fit readouts on a few labeled frames, and play unseen tasks on what they say."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby, product
from typing import Any

import numpy as np
import pandas as pd

from agents.bootstrap import Estimate, summarize
from agents.evaluation import play
from agents.probe import tasks
from agents.probe.encoders import CELL, TWIN, Encoder, find_model
from agents.probe.planner import MapPlanner, found_share
from agents.probe.readout import fit_readout
from dragonfly_env import InputError, Task
from dragonfly_env.codes.image_models import Shape
from dragonfly_env.suite.suite import share_of_optimum
from dragonfly_env.utils.errors import flag, whole_number
from dragonfly_env.utils.hashing import digest
from dragonfly_env.utils.progress import progress

SIZE, DRAWS = 336, 3
_MAX_SIZE = 2048
_DICTIONARY_TASKS = 16
_MAPS_AT_ONCE = 32
# Part of the stored readouts' keys. Raise it with any change to how they are fitted.
_VERSION = 1


@dataclass(frozen=True, eq=False)
class EncoderScore:
    """One encoder's result. An estimate has a `value`, and a 95% `interval` over draws and tasks.

    Attributes:
        input_shape: the rows and columns of the pictures that it saw.
        map_shape: the rows, columns and channels of its maps.
        layer: the layer that gave them, or None for the model's own output.
        true_cell: the score of a map of this size that marks the target's cell and nothing else.
        episodes: a row for each test `task`, number of `labeled_frames` and draw of them (`seed`).
            `score` is the optimal cost over the planner's cost, `found` is the share of frames
            whose best cell is a region away or less, and `cluster` numbers the task's clip.
        example: one readout's log odds for the first frame of each test task.
    """

    input_shape: Shape
    map_shape: tuple[int, int, int]
    layer: str | None
    true_cell: float
    episodes: pd.DataFrame = field(repr=False)
    example: np.ndarray = field(repr=False)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """For each number of labeled frames, `score` and `found` with their intervals' ends."""
        columns: dict[str, pd.Series] = {}
        for name in ("score", "found"):
            rows = summarize(self.episodes, name, by=["labeled_frames"]).set_index("labeled_frames")
            columns |= {name: rows["value"], f"{name}_low": rows.low, f"{name}_high": rows.high}
        draws = self.episodes.pivot_table("score", "labeled_frames", "seed")
        return pd.DataFrame(columns | {f"score_draw_{draw + 1}": draws[draw] for draw in draws})

    @property
    def score(self) -> Estimate:
        """The suite's score with the most labeled frames, from 0 to 1. Higher is better."""
        return self._last("score")

    @property
    def found(self) -> Estimate:
        """The share of frames in which the target was found, with the most labeled frames."""
        return self._last("found")

    def _last(self, name: str) -> Estimate:
        value, low, high = self.curve[[name, f"{name}_low", f"{name}_high"]].iloc[-1]
        return Estimate(value, (low, high))


def rank_encoders(
    encoders: Sequence[str] | Mapping[str, Any],
    train: str | Sequence[Task],
    test: str | Sequence[Task],
    *,
    labeled_frames: Sequence[int] = (1, 4, 16, 64),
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
        train: tasks, or the name of a whole split of `visual-v2`, such as `"wild-train"`.
        test: likewise. It may share no task or clip with `train`.
        labeled_frames: the numbers of frames to fit on.
        size: the longer side of the frames that the encoders see.
        bfloat16: whether to run networks in half precision, which is faster on recent hardware.
        seed: draws the labeled frames and the twins' weights.
    """
    trial = Trial(train, test, labeled_frames, size, seed)
    return trial.rank(trial.check(find_models(encoders), bfloat16))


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


class Trial:
    """The frames and tasks on which every encoder is fitted and scored.

    Readouts and their maps go to the disk cache, so a run that was stopped goes on from there.
    """

    def __init__(
        self, train: Any, test: Any, labeled_frames: Sequence[int], size: int, seed: int
    ) -> None:
        from dragonfly_env.footage.sharing import check_unseen

        self._train, self.test = tasks.as_tasks("train", train), tasks.as_tasks("test", test)
        check_unseen(self._train, self.test)
        if lost := [index for index, task in enumerate(self.test) if not tasks.can_be_won(task)]:
            raise InputError(
                f"even the optimal policy loses the test tasks {lost}, so a score on them would "
                "mean nothing. Leave them out, or give them a larger region_size."
            )
        self._env, self._seed = tasks.game_of(self.test), whole_number("seed", seed)
        wanted = [whole_number("labeled_frames", count, 1) for count in labeled_frames]
        rng, most = np.random.default_rng(seed), max(wanted, default=0)
        self._draws = [tasks.draw_frames(self._train, rng)[:most] for _ in range(DRAWS)]
        if not self._draws[0]:
            raise InputError("there is nothing to fit on: give labeled_frames and training tasks")
        self._counts = tuple(sorted({min(count, len(self._draws[0])) for count in wanted}))
        [(shape, _)] = Counter(task.footage.shape[1:] for task in self._train).most_common(1)
        size = whole_number("size", size, 2 * CELL, _MAX_SIZE)
        rows, columns = (CELL * max(1, round(side * size / max(shape) / CELL)) for side in shape)
        self.shape = rows, columns
        self._true_cell = lru_cache(self._score_true_cell)

    def check(self, models: Mapping[str, Any], bfloat16: bool) -> dict[str, Encoder]:
        """Check every model, so that none fails after the others have taken their time."""
        encoders, bfloat16 = {}, flag("bfloat16", bfloat16)
        for name, model in models.items():
            frames = (self._frames([each])[0] for each in self._draws[0][:_DICTIONARY_TASKS])
            pictures = (np.moveaxis(frame, 0, -1) / np.float32(255) for frame in frames)
            with _blaming(name):
                encoders[name] = Encoder(model, self.shape, pictures, self._seed, bfloat16)
        return encoders

    def rank(
        self, encoders: Mapping[str, Encoder], announce: Callable[[str], Any] = str
    ) -> dict[str, EncoderScore]:
        """Score each encoder and each network's twin, best first. `announce` gets the news."""
        scores = {}
        for name, encoder in encoders.items():
            announce(f"Scoring {name}")
            with _blaming(name):
                scores[name] = self._score(encoder)
                if twin := encoder.twin():
                    scores[name + TWIN] = self._score(twin)
        return dict(sorted(scores.items(), key=lambda item: -item[1].score.value))

    def _score(self, encoder: Encoder) -> EncoderScore:
        # What it makes of a few frames stands for its weights, its code and its settings.
        sample = encoder(self._frames(self._draws[0][:2]))
        identity = digest(_VERSION, sample, [tasks.pixels_key(task) for task in self._train])
        keys = identity, [task.key for task in self._train], self._draws, self._counts
        weights = tasks.stored(digest("readouts", *keys), partial(self._fit, encoder))

        rows, example, clusters = [], [], dict[str | int, int]()
        for index, task in enumerate(progress(self.test, "Playing the test tasks")):
            key = digest("readout maps", identity, weights, tasks.pixels_key(task))
            maps = tasks.stored(key, partial(self._read_out, encoder, weights, task))
            example.append(maps[-1, 0, 0].copy())
            cluster = clusters.setdefault(task.clip or index, index)
            for (count, drawn), draw in product(zip(self._counts, maps, strict=True), range(DRAWS)):
                measures = self._play(index, drawn[draw]), found_share(task, drawn[draw])
                rows.append((index, cluster, count, draw, *measures))
        columns = ["task", "cluster", "labeled_frames", "seed", "score", "found"]
        return EncoderScore(
            input_shape=encoder.reader.shape,
            map_shape=(*encoder.grid, weights.shape[-1]),
            layer=encoder.reader.model.layer,
            true_cell=self._true_cell(encoder.grid),
            episodes=pd.DataFrame(rows, columns=columns),
            example=np.array(example),
        )

    def _fit(self, encoder: Encoder) -> np.ndarray:
        """The readouts' weights, `(labeled frames, draws, channels)`."""
        labeled = sorted({frame for draw in self._draws for frame in draw})
        by_task = [list(frames) for _, frames in groupby(labeled, lambda frame: frame[0])]
        encoded: dict[tuple[int, int], np.ndarray] = {}
        for frames in progress(by_task, "Encoding the labeled frames"):
            encoded.update(zip(frames, encoder(self._frames(frames)), strict=True))
        weights = []
        for draw in progress(self._draws, "Fitting the readouts"):
            maps = np.stack([encoded[frame] for frame in draw])
            places = np.array([tasks.target_places(self._train[i])[stage] for i, stage in draw])
            weights.append([fit_readout(maps[:count], places[:count]) for count in self._counts])
        return np.swapaxes(weights, 0, 1)

    def _frames(self, frames: Sequence[tuple[int, int]]) -> np.ndarray:
        """Training frames, each named by its task's index and its stage."""
        of_task = lru_cache(1)(lambda index: tasks.frames_of(self._train[index], self.shape))
        return np.stack([of_task(index)[stage] for index, stage in frames])

    def _read_out(self, encoder: Encoder, weights: np.ndarray, task: Task) -> np.ndarray:
        """The log odds, `(labeled frames, draws, stages, rows, columns)`."""
        frames = tasks.frames_of(task, self.shape)
        parts = np.split(frames, range(_MAPS_AT_ONCE, len(frames), _MAPS_AT_ONCE))
        return np.concatenate([np.inner(weights, encoder(some)) for some in parts], axis=2)

    def _play(self, index: int, maps: np.ndarray) -> float:
        episode = play(MapPlanner(self._env, self.test[index], maps), self._env, [index]).iloc[0]
        return share_of_optimum(episode["cost"], episode["optimal_cost"])

    def _score_true_cell(self, grid: Shape) -> float:
        scores = []
        for index, task in enumerate(self.test):
            cells = (tasks.target_places(task)[:, ::-1] * grid).astype(int)
            rows, columns = cells.clip(0, np.subtract(grid, 1)).T
            maps = np.full((len(cells), *grid), -np.inf)
            maps[np.arange(len(cells)), rows, columns] = 0
            scores.append(self._play(index, maps))
        return float(np.mean(scores))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
