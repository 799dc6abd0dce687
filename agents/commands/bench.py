"""`dragonfly-track bench`: planners and learners, compared by exact regret."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agents._outputs import protect_inputs
from agents.bench import Benchmark, NamedTask, Results, sweep
from agents.bench._envs import DEFAULT_ENV
from agents.bench._setting import takes_tasks
from agents.bench.registry import AGENTS, DEFAULT_AGENTS
from agents.bench.runs import DEFAULT_STEPS
from agents.bench.store import OUTPUTS
from agents.commands import _lists
from agents.commands._lists import files_named_by, parse_names, parse_options
from agents.commands._tasks import TaskFlags, choose_tasks, refuse
from agents.commands.bench_console import print_results, run_with_progress
from agents.commands.options import TaskOptions, with_task_options
from agents.commands.terminal import show
from agents.representations import REPRESENTATIONS
from dragonfly_env._files import user_path

MAX_TASKS = _lists.MAX_TASKS
_INTERRUPTED = 130
_NEXT_COMMAND = "dragonfly-track bench --suite visual-v1 --agents fitted-q --out results"


def _flag(panel: str, metavar: str, description: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel=panel, **settings)


_AGENTS = f"Any of {', '.join(AGENTS)}, or your own as module:Class."
_REPRESENTATIONS = (
    f"Any of {', '.join(REPRESENTATIONS)}, a saved code (.npz), or your own as module:encoder. "
    "Default: five kinds of region for neuro-dp, and the state for a learner."
)
_PREVIEW = (
    "The stages ahead that the state and the scene show, and that lookahead knows. "
    "Default: 5 with the scene, and otherwise 1."
)
_VIDEO = "A video file, a folder of images, a TIFF stack or a .npy array. Repeat it for several."
_BUILT_IN, _FOOTAGE = "Built-in tasks", "Footage"


@with_task_options
def bench(
    agents: Annotated[str, _flag("Agents", "NAMES", _AGENTS)] = ",".join(DEFAULT_AGENTS),
    representations: Annotated[str | None, _flag("Agents", "NAMES", _REPRESENTATIONS)] = None,
    seeds: Annotated[int, _flag("Agents", "N", "Run each with N seeds, from 0.")] = 1,
    steps: Annotated[int, _flag("Agents", "N", "A learner's env steps.")] = DEFAULT_STEPS,
    view: Annotated[int, _flag("Agents", "N", "Show N by N regions, for an odd N.")] = 1,
    preview: Annotated[int | None, _flag("Agents", "N", _PREVIEW)] = None,
    out: Annotated[
        Path | None, _flag("Running", "DIR", "Keep results and a report here, and resume from it.")
    ] = None,
    jobs: Annotated[int, _flag("Running", "N", "The number of processes to run in.")] = 1,
    scheduler: Annotated[
        str | None, _flag("Running", "ADDRESS", "Send the runs to this Dask scheduler.")
    ] = None,
    tasks: Annotated[
        str | None, _flag(_BUILT_IN, "LIST", "As 0,1,2 or 0-9. Default: 0, without footage.")
    ] = None,
    test_tasks: Annotated[
        str | None, _flag(_BUILT_IN, "LIST", "Score on these, after training on the other tasks.")
    ] = None,
    difficulty: Annotated[
        str | None, _flag(_BUILT_IN, "GRADE", "easy, medium or hard. Default: medium.")
    ] = None,
    background: Annotated[
        Path | None, _flag(_BUILT_IN, "PATH", "A photograph, a video or a folder to fly over.")
    ] = None,
    video: Annotated[list[Path] | None, _flag(_FOOTAGE, "PATH", _VIDEO)] = None,
    track: Annotated[
        list[Path] | None, _flag(_FOOTAGE, "PATH", "The target's positions: one for each --video.")
    ] = None,
    starts: Annotated[
        str | None, _flag(_FOOTAGE, "FRAMES", "A task from each of these first frames: 0,4 or 0-7.")
    ] = None,
    *,
    test_video: Annotated[
        list[Path] | None, _flag(_FOOTAGE, "PATH", "As --video, for a test task.")
    ] = None,
    test_track: Annotated[
        list[Path] | None, _flag(_FOOTAGE, "PATH", "One for each --test-video.")
    ] = None,
    clips: Annotated[
        Path | None, _flag(_FOOTAGE, "DIR", "A folder of clips with tracks, cut into tasks.")
    ] = None,
    test_clips: Annotated[
        Path | None, _flag(_FOOTAGE, "DIR", "As --clips, for test tasks.")
    ] = None,
    scenery: Annotated[
        str | None,
        _flag(_BUILT_IN, "LIST", "Sceneries that the tasks take in turn. Default: one each."),
    ] = None,
    test_scenery: Annotated[
        str | None, _flag(_BUILT_IN, "LIST", "The same for --test-tasks. Default: --scenery.")
    ] = None,
    distractors: Annotated[
        int | None, _flag(_BUILT_IN, "N", "The number of other things that fly about.")
    ] = None,
    shake: Annotated[
        float | None, _flag(_BUILT_IN, "REGIONS", "How far the camera sways (RMS).")
    ] = None,
    color: Annotated[
        bool, typer.Option("--color", help="Show pictures in color.", rich_help_panel="Agents")
    ] = False,
    env: Annotated[
        str, _flag("Env", "ID", "Any Dragonfly env, or your own as module:id.")
    ] = DEFAULT_ENV,
    env_option: Annotated[
        list[str] | None,
        _flag("Env", "NAME=VALUE", "An option of the env, as in slip=0.1. Repeat it for several."),
    ] = None,
    discount: Annotated[
        float | None, _flag("Env", "G", "Score discounted costs. An env with no horizon needs it.")
    ] = None,
    task_options: TaskOptions,
) -> None:
    """Compare agents by their exact regret, on built-in tasks or on your own footage.

    Example: dragonfly-track bench --agents greedy,exact-dp,ppo --seeds 3 --out results
    """
    agent_names = parse_names("--agents", agents)
    shown = None if representations is None else parse_names("--representations", representations)
    env_options = parse_options("--env-option", env_option or ())
    train = TaskFlags("--", tasks, scenery, _paths(video), _paths(track), clips)
    test = TaskFlags(
        "--test-", test_tasks, test_scenery, _paths(test_video), _paths(test_track), test_clips
    )
    looks: dict[str, Any] = {"difficulty": difficulty and difficulty.lower()}
    looks.update(background=background, distractors=distractors, shake=shake)
    if out is not None:
        folder = user_path("--out", out)
        protect_inputs(
            [folder / name for name in (*OUTPUTS, "sweep.json", "runs")],
            [
                *(*train.files, *test.files, background),
                *files_named_by(shown or ()),
                *(value for value in env_options.values() if isinstance(value, str)),
            ],
        )

    chosen: list[NamedTask] = []
    held_out: list[NamedTask] = []
    if takes_tasks(env, env_options):
        chosen, held_out = choose_tasks(
            train, test, looks=looks, starts=starts, options=task_options
        )
    else:
        reason = f"can't be given for {env}, which has a task of its own"
        refuse(reason, tasks=tasks, test_tasks=test_tasks, scenery=scenery, **looks)
        refuse(reason, video=video or None, track=track or None, starts=starts, **task_options)
        refuse(reason, test_video=test_video or None, test_track=test_track or None)
        refuse(reason, test_scenery=test_scenery, clips=clips, test_clips=test_clips)
    runs = sweep(
        chosen,
        agents=agent_names,
        representations=shown,
        test_tasks=held_out,
        seeds=seeds,
        steps=steps,
        view=view,
        preview=preview,
        color=color,
        env=env,
        env_options=env_options,
        discount=discount,
    )
    results = _run(Benchmark(runs, out=out), out, jobs=jobs, scheduler=scheduler)
    if train.has_clips or test.has_clips:
        _suggest_stride(results, task_options)
    elif agent_names == [*DEFAULT_AGENTS] and shown is None:
        show("Next", "These agents know the flight. To score one on pictures of new flights:")
        typer.echo(f"{'':10}{_NEXT_COMMAND}")
    if results.failures:
        raise typer.Exit(1)


def _paths(given: list[Path] | Path | str | None) -> list[Path]:
    """A program that calls `bench` may give one path in place of a list."""
    return [Path(given)] if isinstance(given, Path | str) else list(given or ())


def _run(benchmark: Benchmark, out: Path | None, *, jobs: int, scheduler: str | None) -> Results:
    """Do the runs, print the table and write the outputs, with the folder locked throughout."""
    with benchmark:
        try:
            run_with_progress(benchmark, jobs=jobs, scheduler=scheduler)
        except KeyboardInterrupt:
            _conclude(benchmark, out, is_whole=False)
            raise typer.Exit(_INTERRUPTED) from None
        _conclude(benchmark, out, is_whole=True)
    return benchmark.results


def _conclude(benchmark: Benchmark, out: Path | None, *, is_whole: bool) -> None:
    results = benchmark.results
    print_results(results)
    if not is_whole:
        advice = "The same command resumes." if out else "With --out DIR they would be kept."
        show("Stopped", f"{len(results.finished)} of {len(results.runs)} runs are done. {advice}")
    if out is None or not (is_whole or results.records):
        return
    if shelf := benchmark.write(report=is_whole):
        show("Note", f"The tables and report of other settings have moved to {shelf}")
    show("Saved", str(out / "results.csv"))
    if is_whole and results.records:
        show("Saved", str(out / "report.html"))
    if results.failures:
        show("Saved", str(out / "failures.txt"))


def _suggest_stride(results: Results, options: TaskOptions) -> None:
    rows = list(results.rows())
    if rows and all(row["greedy_cost"] <= 1.02 * row["optimal_cost"] for row in rows):
        fix = (
            "a smaller --region-size"
            if options.get("frame_stride") == "auto"
            else "--frame-stride auto"
        )
        show("Note", f"Greedy is within 2% of the optimum, so there is little to plan. Try {fix}.")
