"""`dragonfly-track plan`: the five-control tracker's path through a clip, as a table and videos."""

from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from agents import Agent, Greedy, Result, evaluate
from agents.bench.registry import AGENTS, Entry, find_agent
from agents.cli.lists import files_named_by
from agents.cli.options import OptionalTrack, TaskOptions, Video, with_task_options
from agents.cli.terminal import show
from agents.outputs import lock_folder, protect_inputs, replace_together
from agents.policy import as_policy
from agents.representations import Representation, find_representation
from agents.spreadsheet import write_csv
from dragonfly_env import Action, InputError, Task
from dragonfly_env.utils.files import check_replaceable, user_path

if TYPE_CHECKING:
    from dragonfly_env.footage.pairing import Pairing

_TABLE, _PATH_VIDEO, _REGION_VIDEO = _OUTPUTS = ("path.csv", "path.webm", "region.webm")
_PLANNERS = ", ".join(name for name, entry in AGENTS.items() if not entry.learns)
_AGENT = typer.Option(metavar="NAME", help=f"The planner: {_PLANNERS}, or module:Class.")
_OUT = typer.Option(metavar="DIR", help="The folder to write to.")
_OFTEN_OUTSIDE = 0.2


class AgentName(str, Enum):
    """The usual values of `--agent`, which takes any planner that `bench` knows."""

    EXACT_DP = "exact-dp"
    GREEDY = "greedy"
    LOOKAHEAD = "lookahead"
    ROLLOUT = "rollout"
    NEURO_DP = "neuro-dp"

    def __str__(self) -> str:
        return str(self.value)


class Videos(str, Enum):
    """What `--videos` takes."""

    BOTH = "both"
    PATH = "path"
    REGION = "region"
    NONE = "none"


@with_task_options
def plan(
    video: Video,
    track: OptionalTrack = None,
    out: Annotated[Path, _OUT] = ...,  # type: ignore[assignment]  # Typer's mark for "required".
    agent: Annotated[str, _AGENT] = AgentName.EXACT_DP,
    depth: Annotated[
        int, typer.Option(min=1, help="How many future targets the lookahead agent knows.")
    ] = 3,
    representation: Annotated[
        str, typer.Option(help="The features that neuro-dp sees.")
    ] = "overcomplete",
    videos: Annotated[
        Videos,
        typer.Option(
            case_sensitive=False, help="Which videos to write: path.webm and region.webm."
        ),
    ] = Videos.BOTH,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")] = False,
    *,
    task_options: TaskOptions,
) -> None:
    """Find the optimal path of the env's tracker through a clip. Write path.csv and two videos.

    The tracker is a square that stays, or jumps its own width left, right, up or down.

    So the result is a solution of the RL task, and not a smooth crop to watch.

    Example: dragonfly-track plan --video clip.mp4 --track boxes.txt --out planned
    """
    from dragonfly_env.footage.pairing import pair

    out = user_path("--out", out)
    files = [out / name for name in _OUTPUTS]
    protect_inputs(files, [video, track, *files_named_by([representation])])
    _check_free(files, overwrite)
    name = str(agent) if ":" in agent else str(agent).lower().replace("_", "-")
    entry = _find_planner(name)
    features = find_representation(representation if entry.representations else "state")
    pairing = pair(video, track, **task_options)
    task = pairing.task
    for note in task.notes:
        show("Warning" if note in pairing.warnings else "Note", note)

    with lock_folder(out):
        _check_free(files, overwrite)  # Another plan may have finished meanwhile.
        result = evaluate(*_learn(entry, features, task, depth))
        show(
            "Cost",
            f"{result.cost:.0f} px² by {name} over {len(task.targets)} stages. "
            f"The optimum is {result.optimal_cost:.0f}, and greedy costs {result.greedy_cost:.0f}.",
        )
        for warning in _warnings(task, result.positions):
            show("Warning", warning)
        with replace_together(out) as staged:
            _write_table(staged / _TABLE, pairing, result)
            _write_videos(staged, videos, task, name, result.positions)
            written = [file.name for file in staged.iterdir()]
    for file in files:
        if file.name in written:
            show("Saved", str(file))
        elif file.exists():
            show("Note", f"{file} is from an earlier plan.")


def _check_free(files: list[Path], overwrite: bool) -> None:
    for file in files:
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Give another --out, or --overwrite to replace it.")
        check_replaceable(file)


def _warnings(task: Task, path: np.ndarray) -> Iterator[str]:
    """What would surprise someone who expects the square to hold the target."""
    within = task.targets - (path - task.region_size // 2)
    outside = ((within < 0) | (within >= task.region_size)).any(axis=1).mean()
    if outside >= _OFTEN_OUTSIDE:
        yield (
            f"The target is outside the square in {outside:.0%} of the frames. The square moves "
            f"only in jumps of {task.region_size} pixels, one a frame, and stays inside the "
            "picture. Try another --region-size or a smaller --frame-stride."
        )
    if (path == path[0]).all():
        cause = (
            "no second position fits in the picture"
            if len(task.lattice) == 1
            else f"its only moves are jumps of {task.region_size} pixels"
        )
        yield f"The square never moves: {cause}. Try a smaller --region-size."


def _write_videos(folder: Path, videos: Videos, task: Task, name: str, path: np.ndarray) -> None:
    from agents.cli.videos import paths_view, region_view, write_videos

    views = {}
    if videos in (Videos.BOTH, Videos.PATH):
        env = gym.make("DragonflyTrack-v0", task=task)
        paths = {name: path, "greedy": evaluate(Greedy(env), env).positions}
        views[folder / _PATH_VIDEO] = paths_view(task, paths)
    if videos in (Videos.BOTH, Videos.REGION):
        views[folder / _REGION_VIDEO] = region_view(task, path)
    if views:
        write_videos(task, views, folder)


def _find_planner(name: str) -> Entry:
    # Only the path is wanted here, and the direct solver is the quick way to it.
    entry = find_agent("neuro-dp-direct" if name == AgentName.NEURO_DP else name)
    if entry.learns:
        raise InputError(
            f"{name} has to be trained, and plan takes only planners: {_PLANNERS}, or a subclass "
            "of agents.Planner. Use bench to train and score it."
        )
    return entry


def _learn(entry: Entry, features: Representation, task: Task, depth: int) -> tuple[Agent, gym.Env]:
    env = features(gym.make("DragonflyTrack-v0", task=task, preview=features.preview or 1))
    agent = entry.create(env, preview=depth)
    as_policy(agent, env).learn(0, lambda steps: None)
    return agent, env


def _write_table(file: Path, pairing: "Pairing", result: Result) -> None:
    task, clip = pairing.task, pairing.clip
    numbers, actions = task.frame_numbers, result.actions.tolist()
    times: Any = [None] * len(numbers)
    if clip.source.times is not None:
        times = clip.source.times[numbers].round(6)
    elif clip.fps:
        times = (numbers / clip.fps).round(6)
    columns: dict[str, Any] = {
        "frame": numbers,
        "time": times,
        "x": result.positions[:, 0],
        "y": result.positions[:, 1],
        "target_x": task.targets[:, 0],
        "target_y": task.targets[:, 1],
        "action": [*actions, None],
        "move": [*(Action(action).name.lower() for action in actions), None],
        "cost": np.square(result.positions - task.targets).sum(axis=1),
    }
    if clip.downscale != 1:
        _, height, width = clip.shape
        zoom = clip.source.width / width, clip.source.height / height
        columns["source_x"], columns["source_y"] = (result.positions * zoom).round(2).T
    rows = zip(*columns.values(), strict=True)
    write_csv(file, list(columns), (dict(zip(columns, row, strict=True)) for row in rows))
