"""A film's pictures: the task's frames, and what agents saw of them."""

import base64
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from agents.bench.run import Run
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, Sight
from dragonfly_env.envs import core_of, wrappers_of
from dragonfly_env.wrappers import SceneObservation

_SEEN_WIDTH = 160

# A function of the stage, its frame and the tracker's position.
_Look = Callable[[int, np.ndarray, Sequence[int]], np.ndarray]


def pictures(
    named: NamedTask, stages: Sequence[int], width: int, viewers: Sequence[tuple[Run, Any]]
) -> dict[str, Any]:
    """The frames of these stages, and what each of `viewers`, a run and its path, saw in them.

    A viewer's `pictures` are places in `seen`, since agents in the same place share one.
    """
    looks = [_look(named, run) for run, _ in viewers]
    views: list[dict[str, Any]] = [{"caption": caption, "pictures": []} for caption, _ in looks]
    frames, seen = [], dict[str, int]()
    with closing(named.task.footage.stream(color=True)) as stream:
        for stage, frame in enumerate(islice(stream, stages[-1] + 1)):
            if stage not in stages:
                continue
            frames.append(_webp(_within(frame, width), quality=30))
            for view, (_, look), (_, path) in zip(views, looks, viewers, strict=True):
                if look and stage < len(path):
                    url = _webp(look(stage, frame, path[stage]), quality=60)
                    view["pictures"].append(seen.setdefault(url, len(seen)))
    return {"frames": frames, "seen": list(seen), "views": views}


def data_url(media_type: str, content: bytes) -> str:
    """A file's content as a URL, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _look(named: NamedTask, run: Run) -> tuple[str, _Look | None]:
    """A caption, and how to make the picture that the run's agent saw, if it can be made."""
    import cv2

    is_raw = run.representation in ("pixels", "scene")
    end = "." if is_raw else f", before it is encoded as {run.representation}."
    if run.sight is Sight.REGION:
        size, view = named.task.region_size, run.env.options.get("view", run.settings["view"])

        def region(stage: int, frame: np.ndarray, position: Sequence[int]) -> np.ndarray:
            left, top = (center - size // 2 - view // 2 * size for center in position)
            shift = np.array([[1, 0, -left], [0, 1, -top]], float)
            part = cv2.warpAffine(frame, shift, (view * size,) * 2, flags=cv2.INTER_NEAREST)
            return _within(part if run.color else cv2.cvtColor(part, cv2.COLOR_RGB2GRAY))

        return f"Its {'surroundings' if view > 1 else 'region'} in this frame{end}", region

    # A name that was read from a results file must never be imported.
    if run.is_stored and run.representation not in REPRESENTATIONS:
        return "", None
    env = run.make_env([named])
    source = next((w._scene for w in wrappers_of(env) if isinstance(w, SceneObservation)), None)
    if source is None:
        return "", None
    scenario, past, ahead = core_of(env).scenarios[0], source.past, source.frames - source.past - 1

    def scene(stage: int, frame: np.ndarray, position: Sequence[int]) -> np.ndarray:
        shown = source.one(scenario, stage, named.task.lattice.state_at(position))
        shown = shown.reshape(source.frames, -1, source.size, source.size).transpose(0, 2, 3, 1)
        parts = [_within(each) for each in shown]
        gap = np.full_like(parts[0][:, :2], 128)
        return np.hstack([each for part in parts for each in (gap, part)][1:])

    words = [f"the last {past} frames"] * bool(past) + ["this frame"]
    return f"Its scene: {' and '.join(words + [f'the next {ahead}'] * bool(ahead))}{end}", scene


def _within(picture: np.ndarray, side: int = _SEEN_WIDTH) -> np.ndarray:
    import cv2

    height, width = picture.shape[:2]
    zoom = min(1, side / max(height, width))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    return cv2.resize(np.ascontiguousarray(picture), size, interpolation=cv2.INTER_AREA)


def _webp(picture: np.ndarray, *, quality: int) -> str:
    import cv2

    picture = _within(picture, 16_383)  # The format's limit, which a long scene could pass.
    picture = picture[..., ::-1] if picture.ndim == 3 else picture
    _, webp = cv2.imencode(".webp", picture, [cv2.IMWRITE_WEBP_QUALITY, quality])
    return data_url("image/webp", webp.tobytes())
