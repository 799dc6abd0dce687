"""Figures 10 and 11: how many partitions each representation can afford.

Four tasks are learned one after another, each in its own partition. A limit is the largest count
up to which every count succeeds, and 0 if 4 doesn't. A tracker can be optimal with wrong values,
so the second limit asks whether the direct solver can store them all.
"""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.drawing import add_legend, by_recipe, draw_curves, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.short_tasks import optimal_ratio
from benchmarks.paper.study import RECIPES, Arm, Study

RATIO = "mean cost over greedy's"
OPTIMAL = "most partitions with all tasks optimal"
STORED = "most partitions with all values stored"
SHOWN = (4, 32, 256, 512)
TURNS = (1, 2, 3, 4)


def ratio_at(count: int) -> str:
    return f"cost over greedy's, {count} partitions"


def stores_all(arm: Arm, tasks: list[int], count: int) -> bool:
    fits = arm.agent(partitions=count, solver="direct").learn(tasks).fits
    return max(fit.residual for fit in fits) < 1e-6


def measure(study: Study) -> Iterator[Number]:
    tasks = study.some_tasks(len(TURNS))
    for arm in study.arms:
        counts = [count for count in study.effort.partitions if count <= arm.n_features]
        is_optimal = {}
        for count in counts:
            played = arm.play(arm.agent(partitions=count).learn(tasks), tasks)
            is_optimal[count] = all(result.regret == 0 for result in played)
            ratios = [result.ratio_to_greedy for result in played]
            yield arm.number(RATIO, np.mean(ratios), x=count)
            yield from (arm.number(ratio_at(count), ratios[turn - 1], x=turn) for turn in TURNS)
        yield arm.number(OPTIMAL, max(takewhile(is_optimal.get, counts), default=0))
        stored = takewhile(partial(stores_all, arm, tasks), counts)
        yield arm.number(STORED, max(stored, default=0))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    optimal = [optimal_ratio(study.tasks[index]) for index in study.some_tasks(len(TURNS))]
    title = "Figure 10: each task's cost over greedy's"
    by_task, grid = panels(title, len(RECIPES), len(SHOWN), 5, sharex=True, sharey=True)
    for row, recipe in zip(grid, RECIPES, strict=True):
        for axes, count in zip(row, SHOWN, strict=True):
            draw_curves(axes, results, ratio_at(count), recipe.name)
            axes.plot(TURNS, optimal, ":", color="black", label="exact DP")
            axes.set(title=f"{count} partitions", xlabel="task, in the order learned", xticks=TURNS)
            axes.set(ylabel=f"the {recipe.name}'s recipe", yscale="log")
            axes.label_outer()
    add_legend(by_task, grid[0, 0])

    counts = study.effort.partitions
    averaged = by_recipe(
        "Figure 11: four tasks, against the number of partitions",
        results,
        RATIO,
        ("exact DP", counts, [np.mean(optimal)] * len(counts)),
        xlabel="partitions",
        xscale="log",
        yscale="log",
        xticks=counts,
    )
    return {"figure-10.png": by_task, "figure-11.png": averaged}
