"""`dragonfly-track bench`: planners and learners, compared by exact regret."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.bench import Benchmark, NamedTask, Results, suite_sweep, sweep
from agents.bench.envs import DEFAULT_ENV
from agents.bench.films import check_names
from agents.bench.registry import AGENTS, DEFAULT_AGENTS
from agents.bench.store import CODE_VERSIONS, INDEX, OUTPUTS
from agents.bench.sweeps import DEFAULT_STEPS, takes_tasks
from agents.cli.bench_console import print_results, run_with_progress
from agents.cli.flags import (
    TaskFlags,
    choose_tasks,
    files_named_by,
    parse_names,
    parse_numbers,
    parse_options,
    refuse,
)
from agents.cli.options import TaskOptions, with_task_options
from agents.cli.terminal import show
from agents.outputs import protect_inputs
from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError, Suite, load_suite
from dragonfly_env.utils.files import user_path

_INTERRUPTED = 130
_NEXT_COMMAND = "dragonfly-track bench --suite visual-v2 --agents fitted-q --out results"
_AGENTS = (
    f"Any of {', '.join(AGENTS)}, or your own as module:Class. "
    f"Default: {', '.join(DEFAULT_AGENTS)}, or a suite's baselines."
)
_REPRESENTATIONS = (
    f"Any of {', '.join(REPRESENTATIONS)}, a saved code (.npz), or your own as module:encoder. "
    "Default: five kinds of region for neuro-dp, and the state for a learner, or on a suite the "
    "scene."
)
_PREVIEW = (
    "How many future stages the state and the scene show, and lookahead knows. "
    "Default: 5 with the scene, and otherwise 1."
)
_STEPS = f"A learner's env steps. Default: {DEFAULT_STEPS:,}, or a suite's budget."
_AGENT_OPTION = "A keyword for the agents that take it, as in device=cuda. Repeat it for several."
_ENV_OPTION = "An option of the env, as in slip=0.1. Repeat it for several."
_RESUME = "Reuse the runs of your own code in --out too. Give it only if that code is unchanged."
_SCENERY = "Numbers of riverbanks, used in turn. Default: each task's own."
_VIDEO = "A video file, a folder of images, a TIFF stack or a .npy array. Repeat it for several."
_TRAIN_ON = (
    "Any of blank (the default), plain, distractors, shake, wild and real, which are pooled."
)
_SPLITS = "Score on these, such as plain-validation for tuning. Default: the test splits."
_QUICK = "A short trial, on ten training flights and five of each validation split."

Text = str | None
Number = int | None
File = Path | None
Texts = list[str] | None
Files = list[Path] | None


def _flag(panel: str, metavar: str, description: str) -> Any:
    """A flag in this panel of the help. A switch gives its own name in place of a metavar."""
    if metavar.startswith("--"):
        return typer.Option(metavar, help=description, rich_help_panel=panel)
    return typer.Option(metavar=metavar, help=description, rich_help_panel=panel)


_agent, _running, _drawn, _clip, _env, _suite = (
    partial(_flag, panel)
    for panel in ("Agents", "Running", "Built-in tasks", "Footage", "Env", "Suite")
)


@with_task_options
def bench(
    *,
    agents: Annotated[Text, _agent("NAMES", _AGENTS)] = None,
    representations: Annotated[Text, _agent("NAMES", _REPRESENTATIONS)] = None,
    agent_option: Annotated[Texts, _agent("NAME=VALUE", _AGENT_OPTION)] = None,
    seeds: Annotated[int, _agent("N", "Run each agent with seeds 0 to N-1.")] = 1,
    steps: Annotated[Number, _agent("N", _STEPS)] = None,
    view: Annotated[int, _agent("N", "Show N by N regions around the tracker. N is odd.")] = 1,
    preview: Annotated[Number, _agent("N", _PREVIEW)] = None,
    color: Annotated[bool, _agent("--color", "Show pictures in color.")] = False,
    out: Annotated[File, _running("DIR", "Keep results and a report here, and resume.")] = None,
    resume: Annotated[bool, _running("--resume", _RESUME)] = False,
    tensorboard: Annotated[bool, _running("--tensorboard", "Log the curves in --out.")] = False,
    jobs: Annotated[int, _running("N", "The number of processes to run in.")] = 1,
    scheduler: Annotated[Text, _running("ADDRESS", "Send the runs to this Dask scheduler.")] = None,
    animate: Annotated[Texts, _running("TASK", "Film this task. Repeat it for several.")] = None,
    tasks: Annotated[Text, _drawn("LIST", "As 0,1,2 or 0-9. Default: 0, without footage.")] = None,
    test_tasks: Annotated[Text, _drawn("LIST", "Score on these, and train on the others.")] = None,
    difficulty: Annotated[Text, _drawn("GRADE", "easy, medium or hard. Default: medium.")] = None,
    background: Annotated[File, _drawn("PATH", "A photo, a video or a folder to fly over.")] = None,
    scenery: Annotated[Text, _drawn("LIST", _SCENERY)] = None,
    test_scenery: Annotated[Text, _drawn("LIST", "For --test-tasks. Default: --scenery.")] = None,
    distractors: Annotated[Number, _drawn("N", "The number of other insects and leaves.")] = None,
    shake: Annotated[float | None, _drawn("REGIONS", "How far the camera sways (RMS).")] = None,
    video: Annotated[Files, _clip("PATH", _VIDEO)] = None,
    track: Annotated[Files, _clip("PATH", "The target's positions: one for each --video.")] = None,
    starts: Annotated[
        Text, _clip("FRAMES", "A task from each of these frames: 0,4 or 0-7.")
    ] = None,
    test_video: Annotated[Files, _clip("PATH", "As --video, for a test task.")] = None,
    test_track: Annotated[Files, _clip("PATH", "One for each --test-video.")] = None,
    clips: Annotated[File, _clip("DIR", "A folder of clips with tracks, cut into tasks.")] = None,
    test_clips: Annotated[File, _clip("DIR", "As --clips, for test tasks.")] = None,
    tracks: Annotated[File, _clip("DIR", "The tracks of --clips, if they are kept apart.")] = None,
    test_tracks: Annotated[File, _clip("DIR", "The same for --test-clips.")] = None,
    env: Annotated[str, _env("ID", "Any Dragonfly env, or your own as module:id.")] = DEFAULT_ENV,
    env_option: Annotated[Texts, _env("NAME=VALUE", _ENV_OPTION)] = None,
    discount: Annotated[float | None, _env("G", "The discount factor of costs.")] = None,
    suite: Annotated[Text, _suite("NAME", "visual-v2, live-v1, or your module:Class.")] = None,
    data: Annotated[File, _suite("DIR", "The folder of the suite's real clips.")] = None,
    train_on: Annotated[Text, _suite("NAMES", _TRAIN_ON)] = None,
    train_size: Annotated[Text, _suite("LIST", "Train on the first N tasks, for each N.")] = None,
    splits: Annotated[Text, _suite("NAMES", _SPLITS)] = None,
    quick: Annotated[bool, _suite("--quick", _QUICK)] = False,
    task_options: TaskOptions,
) -> None:
    """Compare agents by their exact regret, on built-in tasks or on your own footage.

    Example: dragonfly-track bench --agents greedy,exact-dp,ppo --seeds 3 --out results
    """
    names = _names("--agents", agents) or (None if suite else [*DEFAULT_AGENTS])
    shown = _names("--representations", representations)
    options = parse_options("--agent-option", agent_option or ())
    env_options = parse_options("--env-option", env_option or ())
    train = TaskFlags("--", tasks, scenery, video or (), track or (), clips, tracks)
    test_footage = test_video or (), test_track or (), test_clips, test_tracks
    test = TaskFlags("--test-", test_tasks, test_scenery, *test_footage)
    footage = train.footage + test.footage
    looks: dict[str, Any] = {"difficulty": difficulty and difficulty.lower()}
    looks.update(background=background, distractors=distractors, shake=shake)
    if out is None:
        refuse("can only be given with --out", animate=animate or None, resume=resume or None)
        refuse("can only be given with --out", tensorboard=tensorboard or None)
    else:
        texts = [v for v in (*env_options.values(), *options.values()) if isinstance(v, str)]
        protect_inputs(
            [user_path("--out", out) / name for name in (*OUTPUTS, INDEX, CODE_VERSIONS, "runs")],
            [*footage, background, data, *files_named_by(shown or ()), *texts],
        )

    task_flags = {**train.by_name, **test.by_name, "starts": starts, **looks, **task_options}
    shared: dict[str, Any] = {"agents": names, "representations": shown, "options": options}
    shared.update(seeds=seeds, view=view, color=color)
    if suite is not None:
        reason = "can't be given with --suite, which fixes the tasks and the env"
        refuse(reason, **task_flags, preview=preview, discount=discount)
        refuse(reason, env=None if env == DEFAULT_ENV else env, env_option=env_option or None)
        shared["train_on"] = _names("--train-on", train_on and train_on.replace("+", ","))
        shared["splits"] = _names("--splits", splits)
        if train_size is not None:
            shared["train_size"] = parse_numbers("--train-size", train_size)
        runs = suite_sweep(_find_suite(suite, data), steps=steps, quick=quick, **shared)
    else:
        reason = "can only be given with --suite"
        refuse(reason, data=data, train_on=train_on, splits=splits, quick=quick or None)
        refuse(reason, train_size=train_size)
        chosen: list[NamedTask] = []
        if takes_tasks(env, env_options):
            chosen, shared["test_tasks"] = choose_tasks(train, test, looks, starts, task_options)
        else:
            refuse(f"can't be given for {env}, which has a task of its own", **task_flags)
        shared.update(preview=preview, env=env, env_options=env_options, discount=discount)
        runs = sweep(chosen, steps=DEFAULT_STEPS if steps is None else steps, **shared)

    check_names(runs, animate or ())
    with Benchmark(runs, out=out, keep_earlier=True, resume=resume) as benchmark:
        logs = user_path("--out", out) / "tensorboard" if out and tensorboard else None
        _carry_out(benchmark, out, animate or (), jobs=jobs, scheduler=scheduler, tensorboard=logs)
    if footage:
        _suggest_stride(benchmark.results, task_options)
    elif not suite and names == [*DEFAULT_AGENTS] and shown is None:
        show("Next", "These agents know the flight. To score one on pictures of new flights:")
        typer.echo(f"{'':10}{_NEXT_COMMAND}")
    if benchmark.results.failures:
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


def _carry_out(benchmark: Benchmark, out: Path | None, animate: Sequence[str], **how: Any) -> None:
    """Do the runs, print the table and write the outputs, even after Ctrl-C."""
    results, done_before, is_stopped = benchmark.results, len(benchmark.results.records), False
    try:
        run_with_progress(benchmark, **how)
    except KeyboardInterrupt:
        is_stopped = True
    print_results(results)
    if is_stopped:
        flag = ", with --resume," * any(run.own_code for run in results.runs if not run.is_stored)
        advice = f"The same command{flag} resumes." if out else "With --out DIR they would be kept."
        show("Stopped", f"{len(results.finished)} of {len(results.runs)} runs are done. {advice}")
    # If it was stopped with nothing new, the folder keeps its tables and report as they were.
    if out is not None and (not is_stopped or len(results.records) > done_before):
        benchmark.write(animate=animate)
        for name in ("results.csv", "report.html", "failures.txt"):
            if (user_path("--out", out) / name).exists():
                show("Saved", str(out / name))
    if is_stopped:
        raise typer.Exit(_INTERRUPTED)


def _suggest_stride(results: Results, options: TaskOptions) -> None:
    scores = [score for _, record in results.finished for score in record.scores]
    if scores and all(score["greedy_cost"] <= 1.02 * score["optimal_cost"] for score in scores):
        is_auto = options.get("frame_stride") == "auto"
        fix = "a smaller --region-size" if is_auto else "--frame-stride auto"
        show("Note", f"Greedy is within 2% of the optimum, so there is little to plan. Try {fix}.")
