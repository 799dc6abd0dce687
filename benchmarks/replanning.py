"""Rollout on a flight that changed after training: `python -m benchmarks.replanning`."""

import time
from collections import defaultdict
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from agents import Agent, Greedy, Lookahead, NeuroDP, Rollout, evaluate
from dragonfly_env import Task
from dragonfly_env.wrappers import SparseCodeObservation

CHANGES = (0.1, 0.25, 0.5, 1.0, 2.0)
FORESIGHT = 3


def bent(task: Task, change: float, rng: np.random.Generator) -> Task:
    """The flight plus a smooth detour from its start, whose RMS length is `change` regions."""
    stages, height, width = task.footage.shape
    waves = np.sin(np.outer(np.linspace(0, np.pi, stages), [0.5, 1.5, 2.5]))
    detour = waves @ rng.normal(size=(3, 2))
    detour *= change * task.region_size / np.sqrt((detour**2).sum(axis=1).mean())
    return task.with_targets((task.targets + detour).clip(0, (width - 1, height - 1)))


class Timed:
    """An agent that notes how long each decision takes."""

    def __init__(self, agent: Agent, seconds: list[float]) -> None:
        self._agent, self._seconds = agent, seconds

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        start = time.perf_counter()
        action = self._agent.act(observation, info)
        self._seconds.append(time.perf_counter() - start)
        return action


def compare(
    tasks: list[Task], detours: int
) -> tuple[dict[str, dict[float, float]], dict[str, list[float]]]:
    """Each agent's total cost over the optimum's at each change, and its decisions' seconds."""
    costs: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    optima: dict[float, float] = defaultdict(float)
    seconds: dict[str, list[float]] = defaultdict(list)
    for number, task in enumerate(track(tasks, "flights", transient=True)):
        coded = SparseCodeObservation(gym.make("DragonflyTrack-v0", task=task), 2.25)
        base = NeuroDP(coded).learn()
        for change, detour in np.ndindex(len(CHANGES), detours):
            changed = bent(task, CHANGES[change], np.random.default_rng([number, detour]))
            env = gym.make("DragonflyTrack-v0", task=changed)
            agents = {
                "base: neuro-DP on the old flight": Rollout(env, base=base).base_policy,
                "rollout, whole flight known": Rollout(env, base=base),
                f"rollout, {FORESIGHT} ahead known": Rollout(env, base=base, foresight=FORESIGHT),
                f"lookahead, {FORESIGHT} ahead known": Lookahead(env, depth=FORESIGHT),
                "greedy": Greedy(env),
            }
            for name, agent in agents.items():
                result = evaluate(Timed(agent, seconds[name]), env)
                costs[name][CHANGES[change]] += result.cost
            optima[CHANGES[change]] += result.optimal_cost
    ratios = {name: {c: own[c] / optima[c] for c in CHANGES} for name, own in costs.items()}
    return ratios, seconds


def main(
    flights: Annotated[int, typer.Option(min=1, help="Built-in tasks 0 to this − 1.")] = 10,
    detours: Annotated[int, typer.Option(min=1, help="Random detours for each flight.")] = 5,
) -> None:
    """Print each agent's cost over the clairvoyant optimum's, as the flight changes more.

    Example: python -m benchmarks.replanning --flights 3
    """
    ratios, seconds = compare([Task.builtin(index) for index in range(flights)], detours)
    columns = [f"{change:g} regions" for change in CHANGES]
    table = Table("agent", *columns, "decision: median ms", "worst ms", box=box.MARKDOWN)
    for name, own in ratios.items():
        times = [f"{1e3 * pick(seconds[name]):.2f}" for pick in (np.median, np.max)]
        table.add_row(name, *(f"{ratio:.2f}" for ratio in own.values()), *times)
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
