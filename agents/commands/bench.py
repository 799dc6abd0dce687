"""`dragonfly-track bench`: planners and learners, compared by exact regret."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.bench import Benchmark, NamedTask, Results, builtin_tasks, clip_tasks, sweep
from agents.bench.registry import AGENTS, DEFAULT_AGENTS
from agents.bench.runs import DEFAULT_STEPS
from agents.commands.bench_console import print_results, run_with_progress
from agents.commands.options import OptionalTrack, OptionalVideo, TaskOptions, with_task_options
from agents.commands.terminal import show
from agents.representations import REPRESENTATIONS
from dragonfly_env import InputError

MAX_TASKS = 10_000
_INTERRUPTED = 130


def _flag(panel: str, metavar: str, description: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel=panel, **settings)


_AGENTS = f"Of {', '.join(AGENTS)}, or your own as module:Class."
_REPRESENTATIONS = (
    f"Of {', '.join(REPRESENTATIONS)}, a saved code (.npz), or your own as module:encoder. "
    "Default: five image ones for neuro-dp, and the state for a learner."
)
_BUILT_IN = "Built-in tasks"


@with_task_options
def bench(
    agents: Annotated[str, _flag("Agents", "NAMES", _AGENTS)] = ",".join(DEFAULT_AGENTS),
    representations: Annotated[str | None, _flag("Agents", "NAMES", _REPRESENTATIONS)] = None,
    seeds: Annotated[int, _flag("Agents", "N", "Run seeds 0 to N−1.")] = 1,
    steps: Annotated[int, _flag("Agents", "N", "A learner's env steps.")] = DEFAULT_STEPS,
    view: Annotated[int, _flag("Agents", "N", "Images show N×N regions. Odd.")] = 1,
    preview: Annotated[
        int, _flag("Agents", "N", "The targets ahead that the state shows and lookahead knows.")
    ] = 1,
    out: Annotated[
        Path | None, _flag("Running", "DIR", "Keep results and a report here, and resume from it.")
    ] = None,
    jobs: Annotated[int, _flag("Running", "N", "The processes to run in.")] = 1,
    scheduler: Annotated[
        str | None, _flag("Running", "ADDRESS", "Send the runs to this Dask scheduler.")
    ] = None,
    tasks: Annotated[str | None, _flag(_BUILT_IN, "LIST", "As 0,1,2 or 0-9. Default: 0.")] = None,
    test_tasks: Annotated[
        str | None, _flag(_BUILT_IN, "LIST", "Score on these, after training on all of --tasks.")
    ] = None,
    difficulty: Annotated[
        str | None, _flag(_BUILT_IN, "GRADE", "easy, medium or hard. Default: medium.")
    ] = None,
    background: Annotated[
        Path | None, _flag(_BUILT_IN, "PATH", "A photograph or a video to fly over.")
    ] = None,
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    starts: Annotated[
        str | None,
        _flag("Footage", "FRAMES", "A task from each of these first frames: 0,4 or 0-7."),
    ] = None,
    *,
    task_options: TaskOptions,
) -> None:
    """Compare agents by their exact regret, on built-in tasks or on your own footage.

    Example: dragonfly-track bench --agents greedy,exact-dp,ppo --seeds 3 --out results
    """
    held_out: list[NamedTask] = []
    if video is None and track is None:
        _refuse("can only be given with --video and --track", starts=starts, **task_options)
        scene: dict[str, Any] = {"difficulty": (difficulty or "medium").lower()}
        scene["background"] = background
        chosen = builtin_tasks(_numbers("--tasks", "0" if tasks is None else tasks), **scene)
        if test_tasks is not None:
            held_out = builtin_tasks(_numbers("--test-tasks", test_tasks), **scene)
    else:
        _refuse(
            "can only be given for built-in tasks. A clip gives several tasks by --starts.",
            tasks=tasks,
            test_tasks=test_tasks,
            difficulty=difficulty,
            background=background,
        )
        chosen = _from_clip(video, track, starts, task_options)

    runs = sweep(
        chosen,
        agents=_names("--agents", agents),
        representations=None
        if representations is None
        else _names("--representations", representations),
        test_tasks=held_out,
        seeds=seeds,
        steps=steps,
        view=view,
        preview=preview,
    )
    benchmark = Benchmark(runs, out=out)
    try:
        run_with_progress(benchmark, jobs=jobs, scheduler=scheduler)
    except KeyboardInterrupt:
        _conclude(benchmark, out, is_whole=False)
        raise typer.Exit(_INTERRUPTED) from None
    _conclude(benchmark, out, is_whole=True)
    if video is not None:
        _suggest_stride(benchmark.results, task_options)
    if benchmark.results.failures:
        raise typer.Exit(1)


def _from_clip(
    video: Path | None, track: Path | None, starts: str | None, options: TaskOptions
) -> list[NamedTask]:
    if video is None or track is None:
        raise InputError("--video and --track go together: give both")
    if starts is not None and "first_frame" in options:
        raise InputError("give either --first-frame, or --starts for several first frames")
    frames = None if starts is None else _numbers("--starts", starts)
    tasks = clip_tasks(video, track, starts=frames, **options)
    for note in dict.fromkeys(note for named in tasks for note in named.task.notes):
        show("Note", note)
    return tasks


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


def _refuse(reason: str, **flags: Any) -> None:
    given = [f"--{name.replace('_', '-')}" for name, value in flags.items() if value is not None]
    if given:
        raise InputError(f"{', '.join(given)} {reason}")


def _names(flag: str, text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise InputError(f"{flag} needs at least one name, and commas between several")
    return names


def _numbers(flag: str, text: str) -> list[int]:
    """The numbers of a list such as `0,3,10-19`, each once. A range includes its end."""
    numbers: dict[int, None] = {}
    for part in re.findall(r"[^,\s]+", re.sub(r"(?<=\d)\s*[-–]\s*", "-", text)) or [""]:
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"{flag} takes whole numbers from 0, as 0,1,2 or 0-9, not {text!r}")
        if len(numbers) + len(span) > MAX_TASKS:
            raise InputError(f"{flag} takes at most {MAX_TASKS:,} tasks")
        numbers.update(dict.fromkeys(span))
    return list(numbers)
