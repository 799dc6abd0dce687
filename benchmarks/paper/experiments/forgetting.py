"""Figure 9: forgetting, when four tasks are learned one after another.

The paper iterates each task until it converges. The direct solver gives that limit at once: the
least change of the weights that fits the new task.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.drawing import by_recipe
from benchmarks.paper.results import Number, Results
from benchmarks.paper.short_tasks import optimal_ratio
from benchmarks.paper.study import Study

RATIO = "mean cost over greedy's"
EARLIER = "mean cost over greedy's, first three tasks"
LAST = "share of last tasks solved optimally"
TURNS = (1, 2, 3, 4)


def draws(study: Study, seed: int) -> list[list[int]]:
    """This seed's share of the sequences of tasks. Every arm gets the same."""
    rng, count = np.random.default_rng(seed), study.effort.draws // study.effort.seeds
    return [rng.permutation(len(study.tasks))[: len(TURNS)].tolist() for _ in range(count)]


def measure(study: Study) -> Iterator[Number]:
    for arm in study.arms:
        played = [
            arm.play(arm.agent(solver="direct").learn(order), order)
            for order in draws(study, arm.seed)
        ]
        ratios = np.mean([[result.ratio_to_greedy for result in row] for row in played], axis=0)
        yield from (arm.number(RATIO, ratios[turn - 1], x=turn) for turn in TURNS)
        yield arm.number(EARLIER, ratios[:-1].mean())
        yield arm.number(LAST, np.mean([row[-1].regret == 0 for row in played]))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    orders = [order for seed in range(study.effort.seeds) for order in draws(study, seed)]
    optimal = np.array([optimal_ratio(task) for task in study.tasks])[orders].mean(axis=0)
    figure = by_recipe(
        f"Figure 9: forgetting, over {len(orders)} draws of 4 tasks from {len(study.tasks)}",
        results,
        RATIO,
        ("exact DP", TURNS, optimal),
        xlabel="task, in the order learned",
        xticks=TURNS,
        yscale="log",
    )
    return {"figure-09.png": figure}
