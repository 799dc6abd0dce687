"""Section 3.3: whether a partition generalizes over states that it wasn't trained on.

Each task is fitted to convergence in one of 8 partitions, without a fifth of each stage's states.
Noise says nothing about a state, so features generalize only if they do better than it.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from agents import holdout
from benchmarks.paper.drawing import add_legend, draw_curves, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.study import RECIPES, Study

ERROR = "relative error on held-out states"
COST = "mean cost over the optimum"
PARTITIONS, SHARES, REPORTED = 8, (0.1, 0.2, 0.5), 0.2
ERROR_AT_SHARE, COST_AT_SHARE = (f"{name}, {REPORTED:.0%} held out" for name in (ERROR, COST))


def measure(study: Study) -> Iterator[Number]:
    optimal = [s.model.optimal_values(0)[s.model.start] for s in study.scenarios]
    for arm in study.arms:
        options = arm.options(solver="direct", partitions=min(PARTITIONS, arm.n_features))
        for share in SHARES:
            reports = [
                holdout(arm.env, held_out=share, task_index=index, **options)
                for index in range(len(study.tasks))
            ]
            errors = [report.held_out.value_error for report in reports if report.held_out.states]
            error = np.mean(errors or np.nan)
            cost = 1 + np.mean(np.divide([report.regret for report in reports], optimal))
            yield arm.number(ERROR, error, x=share)
            yield arm.number(COST, cost, x=share)
            if share == REPORTED:
                yield arm.number(ERROR_AT_SHARE, error)
                yield arm.number(COST_AT_SHARE, cost)


def draw(study: Study, results: Results) -> dict[str, Figure]:
    title = "Section 3.3: states that a partition wasn't trained on"
    figure, grid = panels(title, 2, len(RECIPES), 6, sharex=True, sharey="row")
    for row, quantity in zip(grid, (ERROR, COST), strict=True):
        for axes, recipe in zip(row, RECIPES, strict=True):
            draw_curves(axes, results, quantity, recipe.name)
            axes.set(title=f"the {recipe.name}'s recipe", xlabel="states held out", ylabel=quantity)
            axes.set_xticks(SHARES, [f"{share:.0%}" for share in SHARES])
            axes.label_outer()
    add_legend(figure, grid[0, 0])
    return {"generalization.png": figure}
