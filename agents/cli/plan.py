"""`dragonfly-track plan`: the five-control tracker's path through a clip, as a table and videos."""

from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from agents import Greedy, Result, evaluate
from agents.bench.registry import AGENTS, find_agent
from agents.cli.flags import files_named_by
from agents.cli.options import OptionalTrack, TaskOptions, Video, with_task_options
from agents.cli.terminal import show
from agents.outputs import lock_folder, protect_inputs, replace_together, write_csv
from agents.policy import as_policy
from agents.representations import find_representation
from dragonfly_env import Action, InputError, Task
from dragonfly_env.footage.loading import check_options
from dragonfly_env.utils.errors import one_of
from dragonfly_env.utils.files import check_replaceable, user_path

_PLANNERS = ", ".join(name for name, entry in AGENTS.items() if not entry.learns)
_AGENT = typer.Option(metavar="NAME", help=f"The planner: {_PLANNERS}, or module:Class.")
_OUT = typer.Option(metavar="DIR", help="The folder to write to.")
_DEPTH = typer.Option(min=1, help="How many future targets the lookahead agent knows.")
_FEATURES = typer.Option(help="The features that neuro-dp sees.")
_VIDEOS = typer.Option(metavar="both|path|region|none", help="Which of the videos to write.")


@with_task_options
def plan(
    video: Video,
    track: OptionalTrack = None,
    *,
    out: Annotated[Path, _OUT],
    agent: Annotated[str, _AGENT] = "exact-dp",
    depth: Annotated[int, _DEPTH] = 3,
    representation: Annotated[str, _FEATURES] = "overcomplete",
    videos: Annotated[str, _VIDEOS] = "both",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")] = False,
    task_options: TaskOptions,
) -> None:
    """Find the optimal path of the env's tracker through a clip. Write path.csv and two videos.

    The tracker is a square that stays, or jumps its own width left, right, up or down.

    So the result is a solution of the RL task, and not a smooth crop to watch.

    Example: dragonfly-track plan --video clip.mp4 --track boxes.txt --out planned
    """
    from agents.cli.pictures import write_videos
    from dragonfly_env.footage.pairing import LabeledClip

    videos = one_of("--videos", videos.lower(), ("both", "path", "region", "none"))
    out = user_path("--out", out)
    files = [out / name for name in ("path.csv", "path.webm", "region.webm")]
    protect_inputs(files, [video, track, *files_named_by([representation])])
    name = agent if ":" in agent else agent.lower().replace("_", "-")
    # Only the path is wanted here, and the direct solver is the quick way to it.
    entry = find_agent("neuro-dp-direct" if name == "neuro-dp" else name)
    if entry.learns:
        raise InputError(
            f"{name} has to be trained, and plan takes only planners: {_PLANNERS}, or a subclass "
            "of agents.Planner. Use bench to train and score it."
        )
    features = find_representation(representation if entry.representations else "state")
    clip = LabeledClip(video, track, check_options(**task_options))
    task = clip.whole_task()
    for note in task.notes:
        show("Note", note)

    with lock_folder(out):
        for file in files:
            if file.exists() and not overwrite:
                raise InputError(f"{file} exists. Give another --out, or --overwrite.")
            check_replaceable(file)
        env = features(gym.make("DragonflyTrack-v0", task=task, preview=features.preview or 1))
        planner = entry.create(env, preview=depth)
        as_policy(planner, env).learn(0, lambda steps: None)
        result = evaluate(planner, env)
        show("Cost", f"{result.cost:.0f} px² by {name} over {len(task.targets)} stages.")
        greedy = f"greedy costs {result.greedy_cost:.0f}"
        show("", f"The optimum is {result.optimal_cost:.0f}, and {greedy}.")
        within = task.targets - (result.positions - task.region_size // 2)
        inside = ((within >= 0) & (within < task.region_size)).all(axis=1).mean()
        show("Square", f"{task.region_size} px. It holds the target in {inside:.0%} of the frames.")
        wanted = [file for file in files[1:] if videos in ("both", file.stem)]
        with replace_together(out) as staged:
            _write_table(staged / "path.csv", clip.source, task, result)
            if wanted:
                env = gym.make("DragonflyTrack-v0", task=task)
                paths = [result.positions, evaluate(Greedy(env), env).positions]
                write_videos(task, paths, [staged / file.name for file in wanted])
    for file in files:
        if file in (files[0], *wanted):
            show("Saved", str(file))
        elif file.exists():
            show("Note", f"{file} is from an earlier plan.")


def _write_table(file: Path, source: Any, task: Task, result: Result) -> None:
    numbers, actions = task.frame_numbers, result.actions.tolist()
    times: Any = [None] * len(numbers)
    if source.fps:
        times = (numbers / source.fps if source.times is None else source.times[numbers]).round(6)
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
    zoom = np.divide((source.width, source.height), task.footage.shape[:0:-1])
    if (zoom != 1).any():
        columns["source_x"], columns["source_y"] = (result.positions * zoom).round(2).T
    rows = zip(*columns.values(), strict=True)
    write_csv(file, list(columns), (dict(zip(columns, row, strict=True)) for row in rows))
