"""The report's films. Each is one task, with the agents' actions beside the optimal ones."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from agents.bench.plots import data_url
from agents.bench.results import Results, as_dicts, describe_env
from agents.bench.run import Run
from agents.bench.tables import number
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, Sight
from dragonfly_env import InputError
from dragonfly_env.envs import core_of
from dragonfly_env.features import PixelSource, SceneSource, observer_of

MOST_ASKED = 20
_MOST_EVEN_STAGES = 80
_FRAME_WIDTH, _SEEN_WIDTH = 720, 128


def check_names(runs: Sequence[Run], names: Sequence[str]) -> None:
    """Refuse a task to animate that none of `runs` is scored on."""
    known = {named.name for run in runs for named in run.test if isinstance(named, NamedTask)}
    if len(names) > MOST_ASKED:
        raise InputError(f"a report animates at most {MOST_ASKED} tasks, not {len(names)}")
    if unknown := [name for name in names if name not in known]:
        example = f" Give a name as results.csv has it, such as {min(known)!r}." if known else ""
        raise InputError(f"can't animate {unknown[0]!r}, since no such task is scored.{example}")


def films(
    results: Results, episodes: pd.DataFrame, stars: Sequence[str], asked: Sequence[str]
) -> list[dict[str, Any]]:
    """The films of the tasks in `asked`, and of the worst episode of each row in `stars`.

    `episodes` are sorted from the best to the worst. A film shows each row's worst seed.
    """
    runs = {run.key: run for run in results.runs}
    tasks = {n.key: n for run in results.runs for n in run.test if isinstance(n, NamedTask)}
    shown = episodes[episodes["run"].isin(runs) & episodes["task_key"].isin(tasks)]
    shown = shown.drop_duplicates(["label", "task_key"], keep="last")
    worst = shown[shown["label"].isin(stars)].drop_duplicates("label", keep="last").sort_index()
    chosen = {key: [*stars][::-1] for name in asked for key in tasks if tasks[key].name == name}
    # An agent that is always optimal has no worst episode, and has a film only if no other has.
    worst = worst[worst["regret"] > 0] if worst["regret"].any() else worst[:1]
    for row in worst[::-1].itertuples():
        chosen.setdefault(row.task_key, []).append(row.label)
    played = {key: as_dicts(shown[shown["task_key"] == key].sort_index()) for key in chosen}
    return [_film(tasks[key], own, runs, chosen[key]) for key, own in played.items() if own]


def _film(
    named: NamedTask, episodes: list[dict[str, Any]], runs: dict[str, Run], stars: list[str]
) -> dict[str, Any]:
    """A long task is cut down to evenly spaced stages, and each agent's first mistake and end.

    Only for `stars` does it hold what the agent saw.
    """
    task, played = named.task, [runs[episode["run"]] for episode in episodes]
    rules = {describe_env(run): run.env for run in played}
    models = {name: core_of(env.make([named])).model for name, env in rules.items()}
    trackers = []
    for episode, run in zip(episodes, played, strict=True):
        model: Any = models[describe_env(run)]
        states = [task.lattice.state_at(tuple(position)) for position in episode["positions"]]
        steps = _graded(model, states, episode["actions"], run.settings.get("discount", 1.0))
        trackers.append({name: episode[name] for name in ("label", "seed", "lost")})
        trackers[-1].update(score=number(episode["score"]), controls=model.controls.tolist())
        trackers[-1].update(steps=steps, sees=run.reads_frames)
    count, height, width = task.footage.shape
    kept = {*range(0, count, math.ceil(count / _MOST_EVEN_STAGES)), count - 1}
    for steps in (tracker["steps"] for tracker in trackers):
        kept |= {len(steps) - 1, next((stage for stage, step in enumerate(steps) if step[2]), 0)}
    for tracker, run in zip(trackers, played, strict=True):
        path = {stage: step for stage, step in enumerate(tracker["steps"]) if stage in kept}
        tracker["steps"] = list(path.values())
        tracker["view"] = _seen(named, run, path) if tracker["label"] in stars else None
    with closing(task.footage.stream(color=True)) as stream:
        frames = [_webp(own, _FRAME_WIDTH, 30) for stage, own in enumerate(stream) if stage in kept]
    film: dict[str, Any] = {"task": named.name, "key": str(named.key), "stars": stars}
    film |= {"width": width, "height": height, "lattice": vars(task.lattice), "frames": frames}
    return film | {"stages": sorted(kept), "targets": task.targets.tolist(), "trackers": trackers}


def _graded(model: Any, states: list[int], actions: Any, discount: float) -> list[tuple[Any, ...]]:
    """Each stage's state, action and regret, and after a mistake the optimal actions.

    The stored `regret_by_stage` won't do, since it may be the mean over all draws.
    """
    taken = actions if actions and np.ndim(actions) == 1 else [None] * (len(states) - 1)
    steps: list[tuple[Any, ...]] = [(state, None, 0) for state in states]
    for stage, (state, action, after) in enumerate(zip(states, taken, states[1:], strict=False)):
        # Earlier releases stored no actions, and a wrapper may have changed the agent's own.
        possible = [a for a in model.tie_order.tolist() if after in model.successors[state, a]]
        if action not in possible:
            if not possible or (model.successors.shape[2] > 1 and len(possible) > 1):
                continue  # It may have stayed, or any move may have slipped.
            action = possible[0]
        costs = model.optimal_action_costs(stage, state, discount)
        is_best = np.isclose(costs, costs.min(), rtol=1e-9, atol=0)
        regret = discount ** (stage + 1) * (costs[action] - costs.min()) * (not is_best[action])
        best = np.flatnonzero(is_best & model.action_masks[state]).tolist()
        rounded = round(regret) if regret >= 100 else float(f"{regret:.3g}")
        steps[stage] = state, action, rounded, best
    return steps


def _seen(named: NamedTask, run: Run, path: dict[int, Any]) -> dict[str, Any] | None:
    """The pictures that the run's agent saw along its path, each with its frames side by side."""
    source: Any
    if run.sight is Sight.REGION:
        env, view = run.env.make([named]), run.settings["view"]
        view, past, count = run.env.options.get("view", view), 0, 1
        source = PixelSource(named.task.region_size, view=view, color=run.color)
    # A name that was read from a results file must never be imported.
    elif run.sight is Sight.SCENE and (run.representation in REPRESENTATIONS or not run.is_stored):
        source = observer_of(env := run.make_env([named])).source
        while hasattr(source, "pictures"):
            source = source.pictures
        if not isinstance(source, SceneSource):
            return None
        past, count = source.past, source.frames
    else:
        return None

    def picture(stage: int, state: int) -> str:
        seen = source.one(core_of(env).scenarios[0], stage, state)
        if run.sight is Sight.SCENE:
            seen = np.hstack(seen.reshape(count, -1, *seen.shape[1:]).transpose(0, 2, 3, 1))
        return _webp(seen, count * _SEEN_WIDTH, 60)

    is_raw = run.representation in ("pixels", "scene", run.env.shows)
    return {
        "pictures": [picture(stage, step[0]) for stage, step in path.items()],
        "offsets": list(range(-past, count - past)),
        "span": source.span,
        "code": "" if is_raw else run.representation,
    }


def _webp(picture: np.ndarray, most: int, quality: int) -> str:
    """The picture as a URL, shrunk to at most this side, and to the format's limit."""
    import cv2

    height, width = picture.shape[:2]
    zoom = min(1, min(most, 16_383) / max(height, width))
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    blue_first = np.ascontiguousarray(picture[..., ::-1] if picture.ndim == 3 else picture)
    small = cv2.resize(blue_first, size, interpolation=cv2.INTER_AREA)
    _, webp = cv2.imencode(".webp", small, [cv2.IMWRITE_WEBP_QUALITY, quality])
    return data_url("image/webp", webp.tobytes())
