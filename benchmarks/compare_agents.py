"""Planners and learners on the state and on regions. The same command resumes.

    python -m benchmarks.compare_agents --data FOLDER --out compared --jobs 2

Each part gets a results folder. `tables.md` and `regret.png`, beside them, are what the docs show.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

from agents.bench import (
    Benchmark,
    NamedTask,
    Results,
    Run,
    builtin_tasks,
    clip_tasks,
    sweep,
    tables,
)
from agents.bench.plots import plot_curves
from agents.cli.bench import print_results, run_with_progress
from benchmarks.markdown import markdown

SEEDS = 3
PLANNERS = ["greedy", "exact-dp", "rollout"]
LEARNERS = ["ppo", "maskable-ppo", "dqn", "a2c"]

CLIPS = {"drone_045": (8, [0, 4]), "bird_025": (16, [0])}
"""Each clip's stride, and its first frames. Regions are of 40."""


def planners_and_learners(tasks: list[NamedTask]) -> list[Run]:
    """Each agent on each task by itself: neuro-DP on images, and the learners on the state."""
    codes = ["centered", "overcomplete"]
    return [
        *sweep(tasks, agents=PLANNERS, seeds=SEEDS),
        *sweep(tasks, agents=["neuro-dp"], representations=codes, seeds=SEEDS),
        *sweep(tasks, agents=[*LEARNERS, "random"], seeds=SEEDS),
    ]


def generalization() -> list[Run]:
    """Learners train on 200 flights and are scored on 20 others, seeing three targets ahead."""
    return sweep(
        builtin_tasks(range(100, 300)),
        test_tasks=builtin_tasks(range(20, 40)),
        agents=[*PLANNERS, "lookahead", *LEARNERS],
        preview=3,
        steps=200_000,
        seeds=SEEDS,
    )


def representations(tasks: list[NamedTask]) -> list[Run]:
    """Whether the sparse code helps a learner. Centered pixels and noise are its controls."""
    for_ppo = ["state", "pixels", "centered", "sparse", "overcomplete", "noise"]
    for_dqn = ["centered", "overcomplete"]
    return [
        *sweep(tasks, agents=["greedy", "ppo"], representations=for_ppo, seeds=SEEDS),
        *sweep(tasks, agents=["dqn"], representations=for_dqn, seeds=SEEDS),
    ]


def parts(data: Path | None) -> Iterator[tuple[str, list[Run]]]:
    """The comparison's parts by name. Those on real clips need `data`."""
    yield "generalization", generalization()
    yield "builtin", planners_and_learners(builtin_tasks(range(3)))
    if data is None:
        return
    clips = [
        clip_tasks(
            data / "clips" / f"{name}.mp4",
            data / "clips" / f"{name}.txt",
            region_size=40,
            frame_stride=stride,
            starts=starts,
        )
        for name, (stride, starts) in CLIPS.items()
    ]
    yield "clips", planners_and_learners([task for clip in clips for task in clip])
    yield "representations", representations([clip[0] for clip in clips])


def section(results: Results) -> str:
    """The part's table, with CPU seconds, which other work on the machine disturbs least."""
    measures = ["ratio_to_optimum", "ratio_to_greedy", "regret", "steps", "cpu_seconds"]
    table = markdown(tables.measures(results.groups(), measures))
    notes = [f"{name}: {note}" for name, own in results.notes().items() for note in own]
    return "\n\n".join([tables.caption(results), table, *notes])


def plot(done: dict[str, Results], file: Path) -> None:
    """Regret against time for all agents, and against steps for each representation."""
    panels = [("clips" if "clips" in done else "builtin", "cpu_seconds", "Planners and learners")]
    if "representations" in done:
        panels.append(("representations", "steps", "What the learner sees"))
    figure = Figure(figsize=(9, 3.8 * len(panels)), layout="constrained")
    for place, (part, against, title) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, place)
        plot_curves(axes, done[part], against)
        axes.set_title(title, loc="left")
    figure.savefig(file, dpi=100, pil_kwargs={"optimize": True})


def main(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("compared"),
    data: Annotated[
        Path | None,
        typer.Option(help="The folder that holds clips/. Without it, they're left out."),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="The processes to run in.")] = 1,
) -> None:
    """Compare the planners with Stable-Baselines3, by exact regret."""
    done = {}
    for name, runs in list(parts(data)):
        benchmark = Benchmark(runs, out=out / name)
        run_with_progress(benchmark, jobs=jobs, scheduler=None)
        benchmark.write()
        print_results(benchmark.results)
        done[name] = benchmark.results
    sections = [f"### {name}\n\n{section(results)}\n" for name, results in done.items()]
    (out / "tables.md").write_text("\n".join(sections), encoding="utf-8")
    plot(done, out / "regret.png")
    if any(results.failures for results in done.values()):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
