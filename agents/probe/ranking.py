"""The protocol: fit readouts on a few labeled frames, and play unseen tasks on what they say."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import chain, product, zip_longest
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from agents.bootstrap import Estimate, summarize
from agents.evaluation import play
from agents.probe.encoders import CELL, TWIN, Encoder, find_model
from agents.probe.readout import MapPlanner, fit_readout, found_share
from dragonfly_env import InputError, Task, load_suite
from dragonfly_env.codes.image_models import Shape
from dragonfly_env.envs import core_of
from dragonfly_env.suite.suite import Suite, optimum_loses, share_of_optimum
from dragonfly_env.utils.cache import digest, disk_cache
from dragonfly_env.utils.errors import flag, one_of, whole_number
from dragonfly_env.utils.progress import progress

SIZE, DRAWS = 336, 3
_MAX_SIZE = 2048
_DICTIONARY_FRAMES = 16
_FRAMES_AT_ONCE = 4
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
    """

    input_shape: Shape
    map_shape: tuple[int, int, int]
    layer: str | None
    true_cell: float
    episodes: pd.DataFrame = field(repr=False)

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
    from dragonfly_env.footage.sharing import check_unseen

    if isinstance(encoders, str) or not all(isinstance(name, str) for name in encoders):
        raise InputError('encoders must be a list of names, or a mapping such as {"mine": model}')
    models = dict(encoders) if isinstance(encoders, Mapping) else {name: name for name in encoders}
    if "pixels" not in map(str.lower, models):
        models["pixels"] = "pixels"
    train, test, bfloat16 = _tasks("train", train), _tasks("test", test), flag("bfloat16", bfloat16)
    check_unseen(train, test)
    if lost := [index for index, task in enumerate(test) if not can_be_won(task)]:
        raise InputError(
            f"even the optimal policy loses the test tasks {lost}, so a score on them would mean "
            "nothing. Leave them out, or give them a larger region_size."
        )
    labels = _Labels(train, labeled_frames, size, seed)

    checked, scores = {}, {}
    for name, model in models.items():  # So that none fails after the others have taken their time.
        with _blaming(name):
            found = find_model(model, labels.pictures(), seed) if isinstance(model, str) else model
            checked[name] = Encoder(found, labels.shape, bfloat16)
    for name, encoder in checked.items():
        with _blaming(name):
            scores[name] = _score(name, encoder, labels, test)
            if twin := encoder.twin(seed):
                scores[name + TWIN] = _score(name + TWIN, twin, labels, test)
    return dict(sorted(scores.items(), key=lambda item: -item[1].score.value))


def _tasks(name: str, tasks: Any) -> list[Task]:
    if isinstance(tasks, str):
        suite = load_suite()
        return suite[one_of(f"{name}, unless it is a list of tasks,", tasks, suite)]
    tasks = list(tasks) if np.iterable(tasks) else [tasks]
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise InputError(f"{name} must be a split's name, or a list of at least one Task")
    return tasks


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


class _Labels:
    """The labeled frames, which are the same for every encoder. Each draw is a row of indices."""

    def __init__(self, tasks: list[Task], counts: Sequence[int], size: int, seed: int) -> None:
        counts = [whole_number("labeled_frames", count, 1) for count in counts]
        rng = np.random.default_rng(whole_number("seed", seed))
        draws = [draw_frames(tasks, rng)[: max(counts, default=0)] for _ in range(DRAWS)]
        if not draws[0]:
            raise InputError("there is nothing to fit on: give labeled_frames and training tasks")
        distinct, indices = np.unique(np.concatenate(draws), axis=0, return_inverse=True)
        self.labeled = [(tasks[index], stage) for index, stage in distinct.tolist()]
        self.draws = indices.reshape(DRAWS, -1)
        self.counts = sorted({min(count, len(draws[0])) for count in counts})
        [(shape, _)] = Counter(task.footage.shape[1:] for task in tasks).most_common(1)
        size = whole_number("size", size, 2 * CELL, _MAX_SIZE)
        rows, columns = (CELL * max(1, round(side * size / max(shape) / CELL)) for side in shape)
        self.shape = rows, columns

    @cached_property
    def frames(self) -> np.ndarray:
        of_task = lru_cache(1)(partial(_frames, shape=self.shape))
        return np.stack([of_task(task)[stage].copy() for task, stage in self.labeled])

    def pictures(self) -> Iterator[np.ndarray]:
        """A few of them, for a code to learn from without their labels."""
        for frame in self.frames[self.draws[0, :_DICTIONARY_FRAMES]]:
            yield np.moveaxis(frame, 0, -1) / np.float32(255)

    def fit(self, encoder: Encoder, description: str) -> np.ndarray:
        """The readouts' weights, `(labeled frames, draws, channels)`."""
        maps = np.concatenate(list(map(encoder, progress(_batches(self.frames), description))))
        places = np.array([_places(task)[stage] for task, stage in self.labeled])
        chosen = [draw[:count] for count in self.counts for draw in self.draws]
        weights = [fit_readout(maps[some], places[some]) for some in progress(chosen, description)]
        return np.reshape(weights, (len(self.counts), DRAWS, -1))


def _score(name: str, encoder: Encoder, labels: _Labels, test: list[Task]) -> EncoderScore:
    """Readouts and their maps go to the disk cache, so a stopped run goes on from there."""

    def read_out(task: Task) -> np.ndarray:
        batches = _batches(_frames(task, labels.shape))
        return np.concatenate([np.inner(weights, encoder(some)) for some in batches], axis=2)

    # What it makes of a few frames stands for its weights, its code and its settings.
    identity = digest(_VERSION, encoder(labels.frames[labels.draws[0, :2]]), labels.shape)
    labeled = [(task.key, task.footage.renderer, stage) for task, stage in labels.labeled]
    key = digest("readouts", identity, labeled, labels.draws, labels.counts)
    weights = disk_cache.fetch(key, partial(labels.fit, encoder, f"Fitting {name!r}"))

    rows, true_cells, clusters = [], [], dict[str | int, int]()
    for index, task in enumerate(progress(test, f"Scoring {name!r}")):
        key = digest("readout maps", identity, weights, task.footage.key, task.footage.renderer)
        maps, env = disk_cache.fetch(key, partial(read_out, task)), _game(task)
        true_cells.append(_play(env, task, _true_maps(task, encoder.grid)))
        cluster = clusters.setdefault(task.clip or index, index)
        for (count, drawn), draw in product(zip(labels.counts, maps, strict=True), range(DRAWS)):
            measures = _play(env, task, drawn[draw]), found_share(task, drawn[draw])
            rows.append((index, cluster, count, draw, *measures))
    columns = ["task", "cluster", "labeled_frames", "seed", "score", "found"]
    return EncoderScore(
        input_shape=encoder.reader.shape,
        map_shape=(*encoder.grid, weights.shape[-1]),
        layer=encoder.reader.layer,
        true_cell=float(np.mean(true_cells)),
        episodes=pd.DataFrame(rows, columns=columns),
    )


def _game(task: Task) -> gym.Env:
    """An env with the game's rules, which draws no scene."""
    rules = {name: Suite.observation[name] for name in ("lose_at", "preview")}
    return gym.make("DragonflyTrack-v0", task=task, **rules)


def can_be_won(task: Task) -> bool:
    """Whether the optimal policy keeps this target in the game, so that a score means something."""
    return not optimum_loses(core_of(_game(task)).scenarios[0].model)


def _play(env: gym.Env, task: Task, maps: np.ndarray) -> float:
    episode = play(MapPlanner(env, task, maps), env).iloc[0]
    return share_of_optimum(episode["cost"], episode["optimal_cost"])


def _true_maps(task: Task, grid: Shape) -> np.ndarray:
    rows, columns = (_places(task)[:, ::-1] * grid).astype(int).clip(0, np.subtract(grid, 1)).T
    maps = np.full((len(rows), *grid), -np.inf)
    maps[np.arange(len(rows)), rows, columns] = 0
    return maps


def split_by_clip(tasks: Sequence[Task], *, seed: int = 0) -> tuple[list[Task], list[Task]]:
    """Training tasks, and test tasks from a third of the clips. No clip is in both.

    In each list the clips take turns, so that its start is as varied as it can be.
    """
    clips = shuffled_clips(tasks, seed)
    if len(clips) < 2:
        raise InputError(f"holding out by clip takes at least two clips, not {len(clips)}")
    count = round(len(clips) / 3)
    return in_turns(clips[count:]), in_turns(clips[:count])


def shuffled_clips(tasks: Sequence[Task], seed: int = 0) -> list[list[Task]]:
    """Each clip's tasks. A task that has no clip stands alone."""
    by_clip: dict[str | int, list[Task]] = {}
    for index, task in enumerate(tasks):
        by_clip.setdefault(task.clip or index, []).append(task)
    rng, clips = np.random.default_rng(whole_number("seed", seed)), list(by_clip.values())
    shuffled = [clips[index] for index in rng.permutation(len(clips))]
    return [[clip[index] for index in rng.permutation(len(clip))] for clip in shuffled]


def in_turns(groups: Sequence[Sequence[Any]]) -> list[Any]:
    """One item from every group, then a second from each, and so on."""
    return [item for item in chain(*zip_longest(*groups)) if item is not None]


def draw_frames(tasks: Sequence[Task], rng: np.random.Generator) -> list[tuple[int, int]]:
    """The frames that show their target, each a task's index and a stage. The tasks take turns."""
    by_task = []
    for index in rng.permutation(len(tasks)).tolist():
        places = _places(tasks[index])
        shown = np.flatnonzero(((places > 0) & (places < 1)).all(axis=1))
        by_task.append([(index, stage) for stage in rng.permutation(shown).tolist()])
    return in_turns(by_task)


def _frames(task: Task, shape: Shape) -> np.ndarray:
    """The task's whole frames at this shape, as uint8 `(stages, 3, rows, columns)`."""
    import cv2

    def shrunk() -> np.ndarray:
        stream = task.footage.stream(color=True)
        frames = [cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA) for frame in stream]
        return np.stack(frames)

    key = digest("RGB frames", task.footage.key, task.footage.renderer, shape)
    return np.moveaxis(disk_cache.fetch(key, shrunk), -1, 1)


def _places(task: Task) -> np.ndarray:
    """Each stage's target `(x, y)`, as shares of the frame's width and height."""
    return (task.targets + 0.5) / task.footage.shape[:0:-1]


def _batches(frames: np.ndarray) -> list[np.ndarray]:
    return np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
