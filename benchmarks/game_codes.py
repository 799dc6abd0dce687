"""Does a sparse code make learning faster on unseen flights? python -m benchmarks.game_codes

Stable-Baselines3's PPO and DQN learn `plain` from each code of the scene's tiles, with one network.
Each pair first gets the same tuning: a whole run at each learning rate, scored on validation tasks.
Every run is kept as it ends, so the same command resumes.

The published times had glibc keep freed memory, which saves PyTorch a tenth of an update's time:
GLIBC_TUNABLES had glibc.malloc.hugetlb=1, mmap_threshold=1000000000 and trim_threshold=2000000000.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from matplotlib.figure import Figure

from agents.bench import Benchmark, Results, Run, suite_sweep
from agents.bench.plots import plot_curves
from agents.bench.tables import cell
from agents.bootstrap import Estimate, summarize
from benchmarks.markdown import markdown
from dragonfly_env import load_suite

CODES = "scene-pixels", "scene-centered", "scene-sparse", "scene-overcomplete", "scene-random"
CONTROL = "scene-centered"
RATES = "lin_1e-3", "lin_3e-3"
SEEDS = {"ppo": 5, "dqn": 3}
TRAINING_TASKS = 200
STEPS = 60_000


def plan(agent: str, code: str, rate: str, **more: Any) -> list[Run]:
    """One learner's runs, without the suite's baselines."""
    runs = suite_sweep(
        load_suite(),
        agents=[agent],
        representations=[code],
        options={"learning_rate": rate},
        train_on=["plain"],
        train_size=[TRAINING_TASKS],
        steps=STEPS,
        **more,
    )
    return [run for run in runs if run.agent == agent]


def finish(runs: list[Run], out: Path, jobs: int) -> Results:
    """Do the runs that `out` lacks, seed by seed."""
    results = Benchmark(sorted(runs, key=lambda run: run.seed), out=out).run(jobs=jobs)
    if results.failed:
        raise RuntimeError(results.failed[0][1].traceback)
    return results


def best_rates(agent: str, out: Path, jobs: int) -> dict[str, str]:
    """For each code, the learning rate with the best score on the validation tasks."""
    # Its seed is none of the scored ones, which the choice would otherwise flatter.
    trial: Any = {"seeds": SEEDS[agent] + 1, "splits": ["plain-validation"], "curves": False}
    runs = {(code, rate): plan(agent, code, rate, **trial)[-1] for code in CODES for rate in RATES}
    means = finish([*runs.values()], out, jobs).table.groupby("run")["score"].mean()
    scores = {pair: means[run.key] for pair, run in runs.items()}
    for (code, rate), score in scores.items():
        print(f"tuning {agent} on {code} at {rate}: {score:.3f}", flush=True)
    return {code: max((scores[code, rate], rate) for rate in RATES)[1] for code in CODES}


def train(agent: str, out: Path, jobs: int) -> Results:
    """Tune a learner on each code, and then score it on `plain-test`."""
    rates, scored = best_rates(agent, out, jobs), {"splits": ["plain-test"], "seeds": SEEDS[agent]}
    runs = [run for code, rate in rates.items() for run in plan(agent, code, rate, **scored)]
    # The first points of a curve matter most here, and `bench` would skip them to save time.
    runs = [replace(run, settings={**run.settings, "checkpoint_share": 100}) for run in runs]
    return finish(runs, out, jobs)


def compare(table: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """Each code's last score and the mean of its curve, with their paired gains over `CONTROL`."""
    episodes = curves.groupby(["representation", "seed", "task"], sort=False)["score"]
    means = episodes.mean()[episodes.size() == episodes.size().max()].reset_index()
    columns: dict[str, Any] = {}
    for name, own in {"last score": table, "mean of the curve": means}.items():
        control = own[own["representation"] == CONTROL].set_index(["seed", "task"])["score"]
        own = own.join(control.rename("control"), on=["seed", "task"])
        for title, minus in (name, None), (f"{name}, minus the control's", "control"):
            found = summarize(own, "score", by=["representation"], minus=minus)
            rows = found.set_index("representation").iterrows()
            columns[title] = {c: cell(Estimate.of(row), signed=bool(minus)) for c, row in rows}
    seconds = table.groupby("representation")["cpu_seconds"].median().map("{:.0f}".format)
    return pd.DataFrame(columns).assign(**{"CPU seconds": seconds}).rename_axis("code")


def main(out: Path = Path("results/game-codes"), jobs: int = 1, agents: str = "ppo,dqn") -> None:
    """Print the scores on `plain-test`, and draw the curves in `out`, as `game-codes.png`."""
    names = agents.split(",")
    figure = Figure(figsize=(9, 3.3 * len(names)), layout="constrained")
    rows = figure.subplots(len(names), 2, sharey=True, squeeze=False)
    for agent, (left, right) in zip(names, rows, strict=True):
        results = train(agent, out, jobs)
        print(markdown(compare(results.table, results.curves)), flush=True)
        plot_curves(left, results, "steps")
        plot_curves(right, results, "cpu_seconds")
        right.legend([], []).remove()
        right.autoscale(axis="x")
        left.legend(left.lines, CODES, loc="lower right", title=agent.upper())
    figure.savefig(out / "game-codes.png", dpi=100)


if __name__ == "__main__":
    typer.run(main)
