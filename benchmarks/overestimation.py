"""Does Double DQN remove DQN's overestimation on the game, and does that help the score?

It trains `examples/dqn.py` both ways with each seed, and plots the exact bias through training. A
finished run is kept in `--out`, and isn't repeated.
"""

import json
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import typer
from matplotlib.figure import Figure

from agents import play
from dragonfly_env.suite.suite import share_of_optimum
from examples import dqn

LEARNERS = {"DQN": False, "Double DQN": True}
FINAL = "bias", "rms_error", "bias_to_optimum", "rms_error_to_optimum", "optimal_actions"


def run(double: bool, seed: int, steps: int) -> dict[str, Any]:
    """One training run's curve on `blank-validation`, and its score on `blank-test`."""
    began = time.process_time()
    network, curve = dqn.main(double=double, steps=steps, seed=seed)
    test = gym.make(dqn.GAME, split="blank-test")
    with torch.no_grad():
        episodes = play(lambda scene: network(scene[np.newaxis]).argmax(), test).to_dict("records")
    score = np.mean([share_of_optimum(each["cost"], each["optimal_cost"]) for each in episodes])
    return {"curve": curve, "score": score, "seconds": time.process_time() - began}


def plot(runs: dict[str, list[Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    biases, values = figure.subplots(1, 2)
    for (name, group), color in zip(runs.items(), ("tab:orange", "tab:blue"), strict=True):
        steps = curves(group, "steps")[0]
        for axes, measure in ((biases, "bias"), (values, "policy_value")):
            axes.plot(steps, curves(group, measure).T, color=color, linewidth=0.7, alpha=0.5)
            axes.plot(steps, curves(group, measure).mean(axis=0), color=color, lw=2, label=name)
    biases.axhline(0, color="black", linewidth=0.7)
    optimum = curves(runs["DQN"], "optimal_value")[0, 0]
    values.axhline(optimum, color="black", linestyle="--", linewidth=1, label="optimum")
    biases.set(xlabel="env steps", ylabel="exact bias: estimate − true value")
    values.set(xlabel="env steps", ylabel="true value of the greedy policy")
    values.legend()
    figure.savefig(path, dpi=100)


def curves(group: list[Any], measure: str) -> np.ndarray:
    """One figure of the diagnosis, `(seeds, points)`."""
    return np.array([[point[measure] for point in each["curve"]] for each in group])


def main(seeds: int = 3, steps: int = 60_000, out: Path = Path("results/overestimation")) -> None:
    out.mkdir(parents=True, exist_ok=True)
    runs: dict[str, list[Any]] = {name: [] for name in LEARNERS}
    for seed in range(seeds):
        for name, double in LEARNERS.items():
            path = out / f"{name.lower().replace(' ', '-')}-{steps}-{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(run(double, seed, steps)))
            runs[name].append(json.loads(path.read_text()))

    plot(runs, out / "dqn.png")
    for name, group in runs.items():
        print(f"{name}, by seed")
        columns = {"peak bias": curves(group, "bias").max(axis=1)}
        columns |= {f"final {each}": curves(group, each)[:, -1] for each in FINAL}
        columns |= {each: np.array([run[each] for run in group]) for each in ("score", "seconds")}
        for title, column in columns.items():
            print(f"  {title:28}" + "".join(f"{figure:9.3f}" for figure in column))


if __name__ == "__main__":
    typer.run(main)
