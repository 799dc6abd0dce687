"""Does a sparse code make learning faster on unseen flights? python -m benchmarks.game_codes

Stable-Baselines3's PPO and DQN learn `plain` from each code of the scene's tiles, with one network.
Each pair first gets the same tuning: a whole run at each learning rate, scored on validation tasks.
Every run is kept as it ends, so the same command resumes.
"""

from pathlib import Path
from typing import Any

import typer
from matplotlib.figure import Figure

from agents.bench import Benchmark, Results, Run, suite_sweep
from agents.bench.plots import plot_curves
from agents.bootstrap import summarize
from dragonfly_env import load_suite

CODES = "scene-pixels", "scene-centered", "scene-sparse", "scene-overcomplete", "scene-random"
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


def main(out: Path = Path("results/game-codes"), jobs: int = 1, agents: str = "ppo,dqn") -> None:
    """Print the scores on `plain-test`, and draw each learner's curves in `out`."""
    for agent in agents.split(","):
        scored: Any = {"splits": ["plain-test"], "seeds": SEEDS[agent]}
        rates = best_rates(agent, out, jobs).items()
        results = finish([r for pair in rates for r in plan(agent, *pair, **scored)], out, jobs)
        table = results.table
        centered = table[table["representation"] == "scene-centered"].set_index(["seed", "task"])
        table = table.join(centered["score"].rename("centered"), on=["seed", "task"])
        print(summarize(table, "score", by=["label"]).to_string())
        print(summarize(table, "score", by=["label"], minus="centered").to_string())
        print(table.groupby("representation")["cpu_seconds"].median().to_string(), flush=True)

        figure = Figure(figsize=(10, 3.8), layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        plot_curves(left, results, "steps")
        plot_curves(right, results, "cpu_seconds")
        right.legend([], []).remove()
        left.legend(left.lines, table["representation"].unique(), loc="lower right")
        figure.savefig(out / f"{agent}.png", dpi=110)


if __name__ == "__main__":
    typer.run(main)
