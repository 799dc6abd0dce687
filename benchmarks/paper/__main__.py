"""`python -m benchmarks.paper`: draw each of the paper's figures, and write its numbers."""

import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from agents.cli.options import (
    OptionalTrack,
    OptionalVideo,
    TaskOptions,
    with_task_options,
)
from agents.outputs import (
    escape_unencodable_output,
    lock_folder,
    printable,
    protect_inputs,
    replace_together,
    show,
)
from benchmarks.paper.drawing import save
from benchmarks.paper.experiments import EXPERIMENTS
from benchmarks.paper.results import Results
from benchmarks.paper.short_tasks import builtin_tasks, footage_tasks, optimal_ratio
from benchmarks.paper.study import FULL, QUICK, Study
from dragonfly_env import ConvergenceWarning, InputError, load_task
from dragonfly_env.utils.errors import one_of
from dragonfly_env.utils.files import user_path, write_bytes, writing

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
@with_task_options
def paper(
    video: OptionalVideo = None,
    track: OptionalTrack = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path(
        "results/paper"
    ),
    only: Annotated[
        str, typer.Option(metavar="NAMES", help=f"Some of: {', '.join(EXPERIMENTS)}.")
    ] = "",
    quick: Annotated[bool, typer.Option("--quick", help="Four tasks and one seed.")] = False,
    *,
    task_options: TaskOptions,
) -> None:
    """Measure the paper's claims, on the built-in footage or on your own footage."""
    chosen = only.lower().replace(",", " ").split() or list(EXPERIMENTS)
    names = [one_of("--only", name, EXPERIMENTS) for name in dict.fromkeys(chosen)]
    effort = QUICK if quick else FULL
    out = user_path("--out", out)
    tables = [out / f"{name}.csv" for name in names]
    figures = [out / "figure-01.jpg", *out.glob("figure-*")]
    protect_inputs([*tables, *figures, out / "summary.md"], [video, track])
    if video and track:
        task = load_task(video, track, **task_options)
        for note in task.notes:
            show("Note", note)
        tasks = footage_tasks(task, effort.tasks)
    elif video or track or task_options:
        raise InputError("your own footage needs both --video and --track")
    else:
        tasks = builtin_tasks(effort.tasks)
    with lock_folder(out):
        run(Study(tasks, effort), names, out)


def run(study: Study, names: Sequence[str], out: Path) -> dict[str, Results]:
    """Write each experiment's figures and CSV as it ends, and their tables to summary.md."""
    summary = [describe(study)]
    typer.echo(summary[0])
    measured = {}
    for name in names:
        experiment, start = EXPERIMENTS[name], time.process_time()
        with replace_together(out) as staged, warnings.catch_warnings():
            # How far a fit falls short is what is being measured.
            warnings.simplefilter("ignore", ConvergenceWarning)
            measured[name] = results = Results(experiment.measure(study))
            results.write(staged / f"{name}.csv")
            for file_name, figure in experiment.draw(study, results).items():
                with writing(staged / file_name):
                    save(figure, staged / file_name)
            seconds = time.process_time() - start
            heading = str(experiment.__doc__).splitlines()[0].rstrip(".")
            summary.append(f"## {heading}\n\n{results.table()}\n\n{seconds:.0f} s of CPU time.\n")
            write_bytes(staged / "summary.md", "\n".join(summary).encode())
        typer.echo(summary[-1])
    show("Wrote", str(out))
    return measured


def describe(study: Study) -> str:
    """The tasks, as a Markdown table."""
    lines = [
        f"# The paper's results, on regions of {study.tasks[0].region_size}\n",
        f"Cells give the median and the range over {study.effort.seeds} seed(s).\n",
        "| task | frames | states at the last stage | optimal cost over greedy's |",
        "| --- | --- | --- | --- |",
    ]
    ratios = [optimal_ratio(task) for task in study.tasks]
    for scenario, task, ratio in zip(study.scenarios, study.tasks, ratios, strict=True):
        frames = ", ".join(map(str, task.frame_numbers))
        states = len(scenario.model.reachable(len(task.targets) - 1))
        lines.append(f"| {scenario.index} | {frames} | {states} | {ratio:.2f} |")
    if min(ratios) > 0.95:
        lines.append("\nGreedy is within 5% of optimal in every task. Try a larger --frame-stride.")
    return "\n".join(lines) + "\n"


def main(arguments: Sequence[str] | None = None) -> None:
    """Bad input gets its message, no traceback, and exit status 2."""
    escape_unencodable_output()
    try:
        app(args=arguments, prog_name="python -m benchmarks.paper")
    except InputError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
