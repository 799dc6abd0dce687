"""The report's animations: a few tasks' frames, each agent's path, and the pictures that it saw."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from agents.bench._planning.run import Run
from agents.bench._reporting.losses import Episode
from agents.bench._running.earlier import EarlierRun
from agents.bench._running.making import EnvMaker
from agents.bench._scoring.tables import ratio_text
from agents.bench.results import Group
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, Sight
from dragonfly_env import InputError
from dragonfly_env.envs import core_of, wrappers_of
from dragonfly_env.viewer import draw_stage
from dragonfly_env.wrappers import SceneObservation

MOST_ASKED = 20
_MOST_CHOSEN = 6
_MOST_FRAMES = 80
_FRAME_WIDTH = 720
_SEEN_WIDTH = 160

Splits = Mapping[str, Mapping[int, Sequence[Episode]]]


def check_names(runs: Sequence[Run], names: Sequence[str]) -> None:
    """Refuse a task to animate that none of `runs` is scored on."""
    known = {named.name: None for run in runs for named in run.test if isinstance(named, NamedTask)}
    if len(names) > MOST_ASKED:
        raise InputError(f"a report animates at most {MOST_ASKED} tasks, not {len(names)}")
    if unknown := [name for name in names if name not in known]:
        example = f" Give a name as results.csv has it, such as {min(known)!r}." if known else ""
        raise InputError(f"can't animate {unknown[0]!r}, since no such task is scored.{example}")


def films(groups: Sequence[Group], splits: Splits, asked: Sequence[str]) -> list[dict[str, Any]]:
    """The tasks named in `asked`, or else typical and bad episodes of the agents of interest."""
    episodes = [
        each
        for split in splits.values()
        for own in split.values()
        for each in own
        if isinstance(each.task, NamedTask)
    ]
    chosen: dict[Any, tuple[Episode, str]] = {}
    if asked:
        by_name = {each.task.name: each for each in episodes}
        picks = [(by_name[name], "") for name in asked if name in by_name]
    else:
        picks = [pick for pick in _picks(groups, splits) if isinstance(pick[0].task, NamedTask)]
    for episode, reason in picks:
        chosen.setdefault(episode.task, (episode, reason))

    made = []
    for named, (picked, reason) in islice(chosen.items(), len(asked) or _MOST_CHOSEN):
        # Episodes are sorted from the best, so each group's worst seed remains.
        worst = {each.place: each for each in episodes if each.task == named}
        film = _film(named, [worst[place] for place in sorted(worst)])
        made.append({**film, "reason": reason, "focus": picked.place})
    return made


def data_url(media_type: str, content: bytes) -> str:
    """A file's content as a URL, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _picks(groups: Sequence[Group], splits: Splits) -> Iterator[tuple[Episode, str]]:
    """The table's last row is the latest that the user asked for, so it comes first."""
    for number, place in enumerate(reversed(range(len(groups)))):
        played = [split[place] for split in splits.values() if place in split]
        if number == 0:
            yield played[0][len(played[0]) // 2], f"typical for {groups[place].label}"
        for own in played:
            if own[-1].score["regret"] > 0:
                yield own[-1], f"the worst for {groups[place].label}"
        if groups[place].finished[0][0].suite:
            return  # Each film costs seconds and megabytes, and each split has had one.


def _film(named: NamedTask, episodes: Sequence[Episode]) -> dict[str, Any]:
    task = named.task
    stages, height, width = task.footage.shape
    every = math.ceil(stages / _MOST_FRAMES)
    seen = _SeenPictures(named)
    frames: list[str] = []
    pictures: list[list[int | None]] = [[] for _ in episodes]
    with closing(task.footage.stream(color=True)) as stream:
        for stage, frame in islice(enumerate(stream), 0, None, every):
            drawn = draw_stage(frame, task.lattice, task.targets[: stage + 1])
            frames.append(_jpeg(_within(drawn, _FRAME_WIDTH), quality=65))
            for own, episode in zip(pictures, episodes, strict=True):
                own.append(seen.number(episode, stage, frame))
    trackers = [
        {
            "place": episode.place,
            "seed": episode.run.seed,
            "ratio": ratio_text(episode.ratio),
            "regret": f"{episode.score['regret']:,.0f}",
            "path": (path := episode.score["positions"])[::every]
            + path[-1:] * (len(frames) - len(path[::every])),
            "regrets": _summed(episode.score.get("regret_by_stage", []), every),
            "seen": None if own[0] is None else own,
            "caption": seen.caption(episode.run),
        }
        for episode, own in zip(episodes, pictures, strict=True)
    ]
    shape = {"width": width, "height": height, "side": task.region_size, "every": every}
    return {"task": named.name, **shape, "frames": frames, "seen": seen.urls, "trackers": trackers}


class _SeenPictures:
    """The pictures that agents saw of one task. Agents in the same place share one."""

    def __init__(self, named: NamedTask) -> None:
        self._named = named
        self._scenes: dict[tuple[str, bool], tuple[Any, Any] | None] = {}
        self._numbers: dict[str, int] = {}

    @property
    def urls(self) -> list[str]:
        return list(self._numbers)

    def number(self, episode: Episode, stage: int, frame: np.ndarray) -> int | None:
        """The place in `urls` of what the agent saw at this stage, if it saw a picture."""
        run, path = episode.run, episode.score["positions"]
        position = path[min(stage, len(path) - 1)]  # A lost episode ends early.
        if run.sight is Sight.REGION:
            picture = _region(frame, position, self._named.task.region_size, run)
        elif found := self._scene(run):
            source, scenario = found
            state = int(np.abs(scenario.centers - position).sum(axis=1).argmin())
            shape = source.frames, -1, source.size, source.size
            shown = source.one(scenario, stage, state).reshape(shape).transpose(0, 2, 3, 1)
            picture = _side_by_side([_within(each, _SEEN_WIDTH) for each in shown])
        else:
            return None
        return self._numbers.setdefault(_jpeg(picture, quality=85), len(self._numbers))

    def caption(self, run: Run) -> str:
        if run.sight is Sight.REGION:
            what = "Its surroundings" if _view(run) > 1 else "Its region"
            what += " in this frame"
        elif found := self._scene(run):
            past, ahead = found[0].past, found[0].frames - found[0].past - 1
            parts = [f"the last {past} frames"] * bool(past) + ["this frame"]
            what = f"Its scene: {' and '.join(parts + [f'the next {ahead}'] * bool(ahead))}"
        else:
            return "" if run.reads_frames else "This agent sees no picture."
        is_raw = run.representation in ("pixels", "scene")
        return f"{what}." if is_raw else f"{what}, before it is encoded as {run.representation}."

    def _scene(self, run: Run) -> tuple[Any, Any] | None:
        # A name that was read from a results file must never be imported.
        is_safe = run.representation in REPRESENTATIONS or not isinstance(run, EarlierRun)
        if run.sight is not Sight.SCENE or not is_safe:
            return None
        key = run.representation, run.color
        if key not in self._scenes:
            env = EnvMaker(run, {}).make_plain([self._named])
            shown = (each for each in wrappers_of(env) if isinstance(each, SceneObservation))
            scenario = core_of(env).scenarios[0]
            self._scenes[key] = next(((each._scene, scenario) for each in shown), None)
        return self._scenes[key]


def _view(run: Run) -> int:
    return run.env.options.get("view", run.settings["view"])


def _region(frame: np.ndarray, position: Sequence[int], size: int, run: Run) -> np.ndarray:
    import cv2

    side = _view(run) * size
    left, top = (center - size // 2 - _view(run) // 2 * size for center in position)
    shift = np.array([[1, 0, -left], [0, 1, -top]], float)
    picture = cv2.warpAffine(frame, shift, (side, side), flags=cv2.INTER_NEAREST)
    return _within(picture if run.color else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), _SEEN_WIDTH)


def _side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    gap = np.full_like(pictures[0][:, :2], 255)
    return np.hstack([part for picture in pictures for part in (gap, picture)][1:])


def _summed(regrets: Sequence[float], every: int) -> list[int]:
    return [round(sum(regrets[first : first + every])) for first in range(0, len(regrets), every)]


def _within(picture: np.ndarray, side: int) -> np.ndarray:
    import cv2

    height, width = picture.shape[:2]
    zoom = min(1, side / max(height, width))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return cv2.resize(np.ascontiguousarray(picture), size, interpolation=cv2.INTER_AREA)


def _jpeg(picture: np.ndarray, *, quality: int) -> str:
    import cv2

    picture = picture[..., ::-1] if picture.ndim == 3 else picture
    _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return data_url("image/jpeg", jpeg.tobytes())
