"""`dragonfly-track bench`: planners and learners, compared by exact regret."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.bench import Benchmark, NamedTask, Results, Run, suite_sweep, sweep
from agents.bench.envs import DEFAULT_ENV
from agents.bench.films import check_names
from agents.bench.registry import AGENTS, DEFAULT_AGENTS
from agents.bench.runs import DEFAULT_STEPS, _takes_tasks
from agents.bench.store import OUTPUTS
from agents.cli import lists as _lists
from agents.cli.bench_console import print_results, run_with_progress
from agents.cli.lists import files_named_by, parse_names, parse_options
from agents.cli.options import TaskOptions, with_task_options
from agents.cli.tasks import TaskFlags, choose_tasks, refuse
from agents.cli.terminal import show
from agents.outputs import protect_inputs
from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError, Suite, load_suite
from dragonfly_env.utils.files import user_path

MAX_TASKS = _lists.MAX_TASKS
_INTERRUPTED = 130
_NEXT_COMMAND = "dragonfly-track bench --suite visual-v2 --agents fitted-q --out results"


def _flag(panel: str, metavar: str, description: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel=panel, **settings)


_AGENTS = (
    f"Any of {', '.join(AGENTS)}, or your own as module:Class. "
    f"Default: {', '.join(DEFAULT_AGENTS)}, or a suite's baselines."
)
_STEPS = f"A learner's env steps. Default: {DEFAULT_STEPS:,}, or a suite's budget."
_SUITE = "Train and score on a suite: visual-v2, or your own as module:Class."
_TRAIN_ON = (
    "Any of blank, plain, distractors, shake, wild and real, whose tasks are pooled. "
    "Default: blank."
)
_SPLITS = "Score on these, such as plain-validation for tuning. Default: the test splits."
_QUICK = "A short trial, on ten training flights and five of each validation split."
_AGENT_OPTION = "A keyword for the agents that take it, as in device=cuda. Repeat it for several."
_REPRESENTATIONS = (
    f"Any of {', '.join(REPRESENTATIONS)}, a saved code (.npz), or your own as module:encoder. "
    "Default: five kinds of region for neuro-dp, and the state for a learner, or on a suite the "
    "scene."
)
_PREVIEW = (
    "How many future stages the state and the scene show, and lookahead knows. "
    "Default: 5 with the scene, and otherwise 1."
)
_VIDEO = "A video file, a folder of images, a TIFF stack or a .npy array. Repeat it for several."
_BUILT_IN, _FOOTAGE = "Built-in tasks", "Footage"


@with_task_options
def bench(
    agents: Annotated[str | None, _flag("Agents", "NAMES", _AGENTS)] = None,
    representations: Annotated[str | None, _flag("Agents", "NAMES", _REPRESENTATIONS)] = None,
    seeds: Annotated[int, _flag("Agents", "N", "Run each agent with seeds 0 to N-1.")] = 1,
    steps: Annotated[int | None, _flag("Agents", "N", _STEPS)] = None,
    view: Annotated[
        int, _flag("Agents", "N", "Show N by N regions around the tracker. N is odd.")
    ] = 1,
    preview: Annotated[int | None, _flag("Agents", "N", _PREVIEW)] = None,
    out: Annotated[
        Path | None, _flag("Running", "DIR", "Keep results and a report here, and resume from it.")
    ] = None,
    jobs: Annotated[int, _flag("Running", "N", "The number of processes to run in.")] = 1,
    scheduler: Annotated[
        str | None, _flag("Running", "ADDRESS", "Send the runs to this Dask scheduler.")
    ] = None,
    tasks: Annotated[
        str | None,
        _flag(_BUILT_IN, "LIST", "Task numbers, as 0,1,2 or 0-9. Default: 0, without footage."),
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
        str | None,
        _flag(_FOOTAGE, "FRAMES", "Make a task from each of these first frames: 0,4 or 0-7."),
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
    tracks: Annotated[
        Path | None, _flag(_FOOTAGE, "DIR", "The tracks of --clips, if they are kept apart.")
    ] = None,
    test_tracks: Annotated[
        Path | None, _flag(_FOOTAGE, "DIR", "The same for --test-clips.")
    ] = None,
    scenery: Annotated[
        str | None,
        _flag(_BUILT_IN, "LIST", "Numbers of riverbanks, used in turn. Default: each task's own."),
    ] = None,
    test_scenery: Annotated[
        str | None, _flag(_BUILT_IN, "LIST", "The same for --test-tasks. Default: --scenery.")
    ] = None,
    distractors: Annotated[
        int | None, _flag(_BUILT_IN, "N", "The number of other flying insects and leaves.")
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
        float | None,
        _flag("Env", "G", "The discount factor of costs. An infinite horizon needs one."),
    ] = None,
    suite: Annotated[str | None, _flag("Suite", "NAME", _SUITE)] = None,
    data: Annotated[
        Path | None, _flag("Suite", "DIR", "The folder of the suite's real clips.")
    ] = None,
    train_on: Annotated[str | None, _flag("Suite", "NAMES", _TRAIN_ON)] = None,
    splits: Annotated[str | None, _flag("Suite", "NAMES", _SPLITS)] = None,
    quick: Annotated[bool, typer.Option("--quick", help=_QUICK, rich_help_panel="Suite")] = False,
    animate: Annotated[
        list[str] | None,
        _flag("Running", "TASK", "Animate this task in the report. Repeat it for several."),
    ] = None,
    agent_option: Annotated[list[str] | None, _flag("Agents", "NAME=VALUE", _AGENT_OPTION)] = None,
    task_options: TaskOptions,
) -> None:
    """Compare agents by their exact regret, on built-in tasks or on your own footage.

    Example: dragonfly-track bench --agents greedy,exact-dp,ppo --seeds 3 --out results
    """
    agent_names = _names("--agents", agents) or (None if suite else [*DEFAULT_AGENTS])
    shown = _names("--representations", representations)
    env_options = parse_options("--env-option", env_option or ())
    train = TaskFlags("--", tasks, scenery, _paths(video), _paths(track), clips, tracks)
    test_footage = _paths(test_video), _paths(test_track), test_clips, test_tracks
    test = TaskFlags("--test-", test_tasks, test_scenery, *test_footage)
    options = parse_options("--agent-option", agent_option or ())
    looks: dict[str, Any] = {"difficulty": difficulty and difficulty.lower()}
    looks.update(background=background, distractors=distractors, shake=shake)
    running: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "animate": animate or ()}
    if out is None:
        refuse("can only be given with --out", animate=animate or None)
    else:
        folder = user_path("--out", out)
        protect_inputs(
            [folder / name for name in (*OUTPUTS, "sweep.json", "runs")],
            [
                *(*train.files, *test.files, background, data),
                *files_named_by(shown or ()),
                *(v for v in (*env_options.values(), *options.values()) if isinstance(v, str)),
            ],
        )

    task_flags: dict[str, Any] = {
        **{"tasks": tasks, "scenery": scenery, "video": video or None, "track": track or None},
        **{"test_tasks": test_tasks, "test_scenery": test_scenery, "starts": starts},
        **{"test_video": test_video or None, "test_track": test_track or None},
        **{"clips": clips, "test_clips": test_clips, **looks, **task_options},
    }
    shared: dict[str, Any] = {"agents": agent_names, "representations": shown}
    shared.update(seeds=seeds, view=view, color=color, options=options)
    if suite is not None:
        reason = "can't be given with --suite, which fixes the tasks and the env"
        refuse(reason, **task_flags, preview=preview, discount=discount)
        refuse(reason, env=None if env == DEFAULT_ENV else env, env_option=env_option or None)
        runs = suite_sweep(
            _find_suite(suite, data),
            train_on=_names("--train-on", train_on and train_on.replace("+", ",")),
            splits=_names("--splits", splits),
            steps=steps,
            quick=quick,
            **shared,
        )
        if _run(runs, out, **running).failures:
            raise typer.Exit(1)
        return

    reason = "can only be given with --suite"
    refuse(reason, data=data, train_on=train_on, splits=splits, quick=quick or None)
    chosen: list[NamedTask] = []
    held_out: list[NamedTask] = []
    if _takes_tasks(env, env_options):
        chosen, held_out = choose_tasks(
            train, test, looks=looks, starts=starts, options=task_options
        )
    else:
        refuse(f"can't be given for {env}, which has a task of its own", **task_flags)
    runs = sweep(
        chosen,
        test_tasks=held_out,
        steps=DEFAULT_STEPS if steps is None else steps,
        preview=preview,
        env=env,
        env_options=env_options,
        discount=discount,
        **shared,
    )
    results = _run(runs, out, **running)
    if train.has_clips or test.has_clips:
        _suggest_stride(results, task_options)
    elif agent_names == [*DEFAULT_AGENTS] and shown is None:
        show("Next", "These agents know the flight. To score one on pictures of new flights:")
        typer.echo(f"{'':10}{_NEXT_COMMAND}")
    if results.failures:
        raise typer.Exit(1)


def _find_suite(name: str, data: Path | None) -> Suite:
    if ":" not in name:
        return load_suite(name.lower(), data)
    own = import_object(name)
    if not (isinstance(own, type) and issubclass(own, Suite)):
        raise InputError(f"{name} must be a subclass of dragonfly_env.Suite")
    return own(data)


def _names(flag: str, text: str | None) -> list[str] | None:
    return None if text is None else parse_names(flag, text)


def _paths(given: list[Path] | Path | str | None) -> list[Path]:
    """A program that calls `bench` may give one path in place of a list."""
    return [Path(given)] if isinstance(given, Path | str) else list(given or ())


def _run(
    runs: Sequence[Run],
    out: Path | None,
    *,
    jobs: int,
    scheduler: str | None,
    animate: Sequence[str],
) -> Results:
    """Do the runs, print the table and write the outputs, with the folder locked throughout."""
    check_names(runs, animate)
    with Benchmark(runs, out=out, keep_earlier=True) as benchmark:
        results, done_before, is_stopped = benchmark.results, len(benchmark.results.records), False
        try:
            run_with_progress(benchmark, jobs=jobs, scheduler=scheduler)
        except KeyboardInterrupt:
            is_stopped = True
        print_results(results)
        if is_stopped:
            advice = "The same command resumes." if out else "With --out DIR they would be kept."
            done = f"{len(results.finished)} of {len(results.runs)} runs are done."
            show("Stopped", f"{done} {advice}")
        # If it was stopped with nothing new, the folder keeps its tables and report as they were.
        if out is not None and (not is_stopped or len(results.records) > done_before):
            if shelf := benchmark.write(animate=animate):
                show("Note", f"The tables and report of other settings have moved to {shelf}")
            for name in ("results.csv", "report.html", "failures.txt"):
                if (user_path("--out", out) / name).exists():
                    show("Saved", str(out / name))
    if is_stopped:
        raise typer.Exit(_INTERRUPTED)
    return results


def _suggest_stride(results: Results, options: TaskOptions) -> None:
    rows = list(results.rows())
    if rows and all(row["greedy_cost"] <= 1.02 * row["optimal_cost"] for row in rows):
        fix = (
            "a smaller --region-size"
            if options.get("frame_stride") == "auto"
            else "--frame-stride auto"
        )
        show("Note", f"Greedy is within 2% of the optimum, so there is little to plan. Try {fix}.")
