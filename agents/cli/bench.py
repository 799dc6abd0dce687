"""`dragonfly-track bench`: planners and learners, compared by exact regret."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

from agents.bench import Benchmark, Results, suite_sweep, sweep, tables
from agents.bench.registry import AGENTS, DEFAULT_AGENTS
from agents.bench.report import check_names
from agents.bench.results import counted, standings
from agents.bench.run import News, Outcome, Record, Run
from agents.bench.store import CODE_VERSIONS, INDEX, OUTPUTS
from agents.bench.sweeps import DEFAULT_STEPS, takes_tasks
from agents.bench.tables import number
from agents.bench.tasks import DEFAULT_ENV
from agents.cli.flags import (
    LOOKS,
    choose_tasks,
    dashed,
    files_named_by,
    parse_names,
    parse_numbers,
    parse_options,
    refuse,
)
from agents.cli.options import TaskOptions, with_task_options
from agents.outputs import printable, protect_inputs, show
from agents.policy import call_with
from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError, Suite, load_suite
from dragonfly_env.suite import interquartile_mean
from dragonfly_env.utils.files import user_path

_INTERRUPTED = 130
_QUIET_SECONDS = 10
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
_TRAIN_ON = "Any of blank (the default), plain, distractors, shake, wild and real, pooled."
_SPLITS = "Score on these, such as plain-validation for tuning. Default: the test splits."
_QUICK = "A short trial, on ten training flights and five of each validation split."

_SIDE = "tasks", "scenery", "video", "track", "clips", "tracks"
_TASK_FLAGS = *_SIDE, *(f"test_{name}" for name in _SIDE), "starts", *LOOKS
_NUMBERS = "tasks", "scenery", "test_tasks", "test_scenery", "starts", "train_size"
_FOOTAGE = "video", "clips", "test_video", "test_clips"
# The flags that are of use only with one of some others.
_NEEDS = {
    ("animate", "resume", "tensorboard"): ("out",),
    ("data", "train_on", "train_size", "splits", "quick"): ("suite",),
    (*LOOKS, "scenery"): ("tasks", "test_tasks"),
    ("test_scenery",): ("test_tasks",),
    ("tracks",): ("clips",),
    ("test_tracks",): ("test_clips",),
    ("starts",): ("video", "test_video"),
}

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
    starts: Annotated[Text, _clip("LIST", "A task from each of these first frames.")] = None,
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
    flags = _parse({**locals(), **task_options})
    task_flags = {name: flags.get(name) for name in (*_TASK_FLAGS, *task_options)}
    if suite is not None:
        fixed = {name: flags.get(name) for name in ("preview", "env", "env_option", "discount")}
        refuse("can't be given with --suite, which fixes the tasks and env", **task_flags, **fixed)
    elif not takes_tasks(env, flags["env_options"]):
        refuse(f"can't be given for {env}, which has a task of its own", **task_flags)
    elif not flags.keys() & {"tasks", "video", "track", "clips"}:
        flags["tasks"] = [0]
    for names, needed in {**_NEEDS, tuple(task_options): _FOOTAGE}.items():
        if not flags.keys() & needed:
            reason = f"can only be given with {' or '.join(map(dashed, needed))}"
            refuse(reason, **{name: flags.get(name) for name in names})
    if starts is not None and "first_frame" in flags:
        raise InputError("give either --first-frame, or --starts for several first frames")
    if out is not None:
        values = [*flags["options"].values(), *flags["env_options"].values()]
        inputs: list[Any] = [clips, tracks, test_clips, test_tracks, background, data]
        inputs += [path for paths in (video, track, test_video, test_track) for path in paths or ()]
        inputs += files_named_by(flags.get("representations", ()))
        inputs += [value for value in values if isinstance(value, str)]
        protect_inputs([out / name for name in (*OUTPUTS, INDEX, CODE_VERSIONS, "runs")], inputs)

    if suite is not None:
        runs = call_with(suite_sweep, flags, suite=_find_suite(suite, data))
    else:
        train, test = (choose_tasks(flags, side, task_options) for side in ("", "test_"))
        runs = call_with(sweep, flags, tasks=train, test_tasks=test)
    check_names(runs, animate or ())
    benchmark = Benchmark(runs, out=out, keep_earlier=True, resume=resume)
    logs = user_path("--out", out) / "tensorboard" if out and tensorboard else None
    _carry_out(benchmark, out, animate or (), jobs=jobs, scheduler=scheduler, tensorboard=logs)
    if not flags.keys() & {"suite", "agents", "representations", "video", "clips"}:
        show("Next", "These agents know the flight. To score one on pictures of new flights:")
        typer.echo(f"{'':10}{_NEXT_COMMAND}")
    if benchmark.results.failures:
        raise typer.Exit(1)


def _parse(arguments: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the sweeps take them."""
    flags = {name: own for name, own in arguments.items() if own is not None and own is not False}
    if flags["env"] == DEFAULT_ENV:
        del flags["env"]
    if "train_on" in flags:
        flags["train_on"] = flags["train_on"].replace("+", ",")
    for name in flags.keys() & {"agents", "representations", "train_on", "splits"}:
        flags[name] = parse_names(dashed(name), flags[name])
    for name in flags.keys() & _NUMBERS:
        flags[name] = parse_numbers(dashed(name), flags[name])
    flags["options"] = parse_options("--agent-option", flags.get("agent_option", ()))
    flags["env_options"] = parse_options("--env-option", flags.get("env_option", ()))
    return flags


def _find_suite(name: str, data: Path | None) -> Suite:
    if ":" not in name:
        return load_suite(name.lower(), data)
    own = import_object(name)
    if not (isinstance(own, type) and issubclass(own, Suite)):
        raise InputError(f"{name} must be a subclass of dragonfly_env.Suite")
    return own(data)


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


def run_with_progress(
    benchmark: Benchmark,
    *,
    jobs: int,
    scheduler: str | None,
    then: Callable[[Run, Outcome], None] | None = None,
    tensorboard: Path | None = None,
) -> None:
    """Run it, with a line on stderr as each run ends, and now and then during a long one.

    Args:
        tensorboard: the folder for the points of the learning curves.
    """
    pending, total = {run.key: run for run in benchmark.pending}, len(benchmark.results.runs)
    done, told, writers = total - len(pending), dict.fromkeys(pending, 0.0), {}
    if tensorboard:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError("--tensorboard needs: pip install tensorboard torch") from error
    for note in benchmark.notes:
        show("Note", note)
    if done:
        _say(f"{done} of {total} runs were finished before, and aren't repeated.")
    if scheduler and pending:
        _say(f"Waiting for the workers of {scheduler}.")

    def on_progress(news: News) -> None:
        run = pending[news.key]
        measure, value = _figure(run, news.costs) if news.costs else ("", 0)
        if news.seconds >= told[run.key] + _QUIET_SECONDS:
            told[run.key] = news.seconds
            so_far = f"{news.steps:,} of {run.settings['steps']:,} steps in {news.seconds:.0f} s"
            _say(f"{run}: {so_far}" + f", {measure} {number(value, measure)}" * bool(news.costs))
        if tensorboard and news.costs:
            name = re.sub(r"[^\w,=+-]+", " ", str(run), flags=re.ASCII)[-150:]
            if run.key not in writers:
                writers[run.key] = SummaryWriter(tensorboard / f"{name} {run.key}", purge_step=0)
            writers[run.key].add_scalar(measure, value, news.steps)
            writers[run.key].flush()

    def on_outcome(run: Run, outcome: Outcome) -> None:
        nonlocal done
        done += 1
        _say(f"{done:{len(str(total))}}/{total}  {run}: {_ending(run, outcome)}")
        if run.key in writers:
            writers.pop(run.key).close()
        if then:
            then(run, outcome)

    benchmark.run(jobs=jobs, scheduler=scheduler, on_outcome=on_outcome, on_progress=on_progress)


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _figure(run: Run, costs: list[tuple[float, float]]) -> tuple[str, float]:
    """What a curve shows of episodes with these costs and optimal costs."""
    if run.protocol is None:
        return "regret", interquartile_mean([cost - optimum for cost, optimum in costs])
    score = run.protocol.score
    return "score", score.statistic(np.array([score.of_episode(*pair) for pair in costs]), axis=-1)


def _ending(run: Run, outcome: Outcome) -> str:
    if not isinstance(outcome, Record):
        return f"failed: {outcome.message}"
    measure, value = _figure(run, [(own["cost"], own["optimal_cost"]) for own in outcome.scores])
    return f"{measure} {number(value, measure)} in {outcome.scores[0]['seconds']:.1f} s"


def print_results(results: Results) -> None:
    """The tables, what each agent was given, the notes and the failures."""
    suite, shown = results.protocol, []
    if suite is not None and len(rows := counted(results, suite)):
        ranked = standings(rows, suite, results.training)
        own = ranked[ranked["label"].isin(rows.dropna(subset="run")["label"])]
        shown = [tables.scores(ranked, suite), tables.details(own), tables.pairs(own)]
    elif len(rows := results.table):
        measures = "cost", "ratio_to_greedy", "regret", "steps", "seconds"
        shown = [tables.measures(results.groups(), measures)]
    # A file or a pipe gets rows that aren't folded.
    width = Console().width if sys.stdout.isatty() else 200
    for table in shown:
        print(printable(tables.render(table.rename(index=printable), width)), end="")
    if shown:
        show("Table", tables.caption(results, on_suite=len(shown) > 1))
    # An agent is named with its representation only where what it is given depends on that.
    varies = rows.groupby("agent")["given"].transform("nunique") > 1
    names = rows["label"].where(varies, rows["agent"]).groupby(rows["given"], sort=False)
    for place, (given, agents) in enumerate(names):
        show("" if place else "Given", f"{', '.join(agents.unique())}: {given}")
    for name, notes in results.notes().items():
        for note in notes:
            show("Note", f"{name}: {note}")
    for run, failure in results.failed:
        show("Failed", f"{run}: {failure.message}")
