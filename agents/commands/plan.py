"""`dragonfly-track plan`: the camera's best path through a clip, as a table and as videos."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from agents import ExactDP, Greedy, Lookahead, NeuroDP, Planner, Result, Rollout, evaluate
from agents.commands.options import TaskOptions, Track, Video, make_folder, with_task_options
from agents.commands.terminal import show
from agents.spreadsheet import write_csv
from dragonfly_env import Action, InputError

if TYPE_CHECKING:
    from dragonfly_env.footage.pairing import Pairing

_TABLE, _PATH_VIDEO, _REGION_VIDEO = _OUTPUTS = ("path.csv", "path.webm", "region.webm")


class AgentName(str, Enum):
    """The planners that `--agent` takes."""

    EXACT_DP = "exact-dp"
    GREEDY = "greedy"
    LOOKAHEAD = "lookahead"
    ROLLOUT = "rollout"
    NEURO_DP = "neuro-dp"


class Videos(str, Enum):
    """What `--videos` takes."""

    BOTH = "both"
    PATH = "path"
    REGION = "region"
    NONE = "none"


@with_task_options
def plan(
    video: Video,
    track: Track,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    agent: Annotated[
        AgentName, typer.Option(case_sensitive=False, help="Who plans.")
    ] = AgentName.EXACT_DP,
    depth: Annotated[int, typer.Option(min=1, help="The targets that lookahead knows.")] = 3,
    representation: Annotated[str, typer.Option(help="What neuro-dp sees.")] = "overcomplete",
    videos: Annotated[
        Videos, typer.Option(case_sensitive=False, help="Which of path.webm and region.webm.")
    ] = Videos.BOTH,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")] = False,
    *,
    task_options: TaskOptions,
) -> None:
    """Plan the path of a camera that follows the target, and write path.csv and two videos.

    Example: dragonfly-track plan --video clip.mp4 --track boxes.txt --out planned
    """
    from agents.commands.videos import paths_view, region_view, write_videos
    from dragonfly_env.footage.pairing import pair

    _check_free(out, overwrite, inputs=[video, track])
    pairing = pair(video, track, **task_options)
    task = pairing.task
    for note in task.notes:
        show("Note", note)
    make_folder(out)

    env = gym.make("DragonflyTrack-v0", task=task)
    result = evaluate(*_learn(agent, env, depth, representation))
    show(
        "Cost",
        f"{result.cost:.0f} px² by {agent.value} over {len(task.targets)} stages. The optimum is "
        f"{result.optimal_cost:.0f}, and greedy costs {result.greedy_cost:.0f}.",
    )
    _write_table(out / _TABLE, pairing, result)

    views = {}
    if videos in (Videos.BOTH, Videos.PATH):
        paths = {agent.value: result.positions, "greedy": evaluate(Greedy(env), env).positions}
        views[out / _PATH_VIDEO] = paths_view(task, paths)
    if videos in (Videos.BOTH, Videos.REGION):
        views[out / _REGION_VIDEO] = region_view(task, result.positions)
    if views:
        write_videos(task, views, out)
    for file in (out / name for name in _OUTPUTS):
        if file.name == _TABLE or file in views:
            show("Saved", str(file))
        elif file.exists():
            show("Note", f"{file} is from an earlier plan.")


def _check_free(out: Path, overwrite: bool, inputs: list[Path]) -> None:
    for file in (out / name for name in _OUTPUTS):
        if file.resolve() in map(Path.resolve, inputs):
            raise InputError(f"{file} is one of the inputs. Give another --out.")
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Give another --out, or --overwrite to replace it.")


def _learn(name: AgentName, env: gym.Env, depth: int, features: str) -> tuple[Planner, gym.Env]:
    if name is AgentName.NEURO_DP:
        from agents.representations import represent

        env = represent(env, features)
        return NeuroDP(env, solver="direct").learn(), env
    if name is AgentName.LOOKAHEAD:
        return Lookahead(env, depth=depth).learn(), env
    planners = {AgentName.EXACT_DP: ExactDP, AgentName.GREEDY: Greedy, AgentName.ROLLOUT: Rollout}
    return planners[name](env).learn(), env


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
