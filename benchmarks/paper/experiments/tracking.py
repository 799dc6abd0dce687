"""Figures 1 to 4: greedy falls behind, and neuro-DP doesn't.

The figures show the two tasks in which greedy falls furthest behind. The deciding stage is the
first at which its path and the optimal one differ.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from agents import ExactDP, Greedy, evaluate
from benchmarks.paper.drawing import add_legend, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.short_tasks import optimal_ratio
from benchmarks.paper.study import RECIPES, Study

OPTIMAL = "share of tasks solved optimally"
COST = "mean cost over the optimum"
BLUE, RED = "#1f8fff", "#ff3b30"


def measure(study: Study) -> Iterator[Number]:
    for arm in study.arms:
        played = [arm.play(arm.agent().learn([i]), [i])[0] for i in range(len(study.tasks))]
        yield arm.number(OPTIMAL, np.mean([result.regret == 0 for result in played]))
        yield arm.number(COST, np.mean([result.cost / result.optimal_cost for result in played]))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    figures = {}
    hardest = np.argsort([optimal_ratio(task) for task in study.tasks], kind="stable")
    for number, index in zip((1, 3), hardest.tolist(), strict=False):
        optimal, greedy = (
            evaluate(planner(study.env), study.env, task_index=index)
            for planner in (ExactDP, Greedy)
        )
        paths = optimal.positions, greedy.positions
        title = (
            f"Figure {number}: in task {index}, DP (blue) costs {optimal.cost:,.0f} px² "
            f"and greedy (red) {greedy.cost:,.0f}"
        )
        figures[f"figure-{number:02}.jpg"] = draw_frames(study, index, *paths, title)
        figures[f"figure-{number + 1:02}.png"] = draw_values(study, index, *paths, number + 1)
    return figures


def draw_frames(
    study: Study, index: int, optimal: np.ndarray, greedy: np.ndarray, title: str
) -> Figure:
    task, scenario = study.tasks[index], study.scenarios[index]
    stages, height, width = task.footage.shape
    rows, side = -(-stages // 3), float(task.region_size)
    figure, grid = panels(title, rows, 3, 0.4 + rows * (0.3 + 3.25 * height / width))
    for axes in grid.flat:
        axes.set_axis_off()
    for stage, (axes, frame) in enumerate(zip(grid.flat, task.frames, strict=False)):
        axes.imshow(frame, cmap="gray", vmin=0, vmax=255)
        reachable = scenario.centers[scenario.model.reachable(stage)]
        squares = [(center, side, "black", 0.6) for center in reachable]
        squares += [(optimal[stage], side, BLUE, 2), (greedy[stage], 0.8 * side, RED, 2)]
        for center, size, color, line in squares:
            corner = tuple(center - size / 2)
            axes.add_patch(Rectangle(corner, size, size, fill=False, color=color, linewidth=line))
        axes.plot(
            *task.targets[stage], "o", color="gold", fillstyle="none", scalex=False, scaley=False
        )
        axes.set_title(f"stage {stage}", fontsize=10)
    return figure


def draw_values(
    study: Study, index: int, optimal: np.ndarray, greedy: np.ndarray, number: int
) -> Figure:
    task, scenario = study.tasks[index], study.scenarios[index]
    differs = (optimal != greedy).any(axis=1)
    stage = int(differs.argmax()) if differs.any() else 1
    states = scenario.model.reachable(stage)
    bars = [("exact DP", "#333333", scenario.model.optimal_values(stage)[states])]
    for recipe, color in zip(RECIPES, ("#e69f00", "#009e73"), strict=True):
        agent = study.arm(recipe, "complete").agent().learn([index])
        label = f"neuro-DP, complete code, the {recipe.name}'s recipe"
        bars.append((label, color, agent.values(scenario, stage, states)))

    title = f"Figure {number}: the cost-to-go at stage {stage} of task {index}"
    figure, ((axes,),) = panels(title, 1, 1, 3.2)
    places = np.arange(len(states))
    for shift, (label, color, values) in enumerate(bars, -1):
        axes.bar(places + 0.27 * shift, values, 0.27, color=color, label=label)
    axes.set(xticks=places, xticklabels=places + 1, xlabel="state", ylabel="cost-to-go (px²)")
    for name, color, path, lift in ("DP", BLUE, optimal, 3), ("greedy", RED, greedy, 15):
        place = np.searchsorted(states, task.lattice.state_at(path[stage]))
        top = place, bars[0][2][place]
        axes.annotate(name, top, (0, lift), textcoords="offset points", ha="center", color=color)
    axes.margins(y=0.25)
    add_legend(figure, axes)
    return figure
