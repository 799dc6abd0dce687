"""Section 3.4: which representation best tolerates damaged weights.

A task is learned to convergence, and then a random share of its weights is set to zero. The
error is that of the cost-to-go, over all reachable states, relative to the exact one.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from agents import NeuroDP
from benchmarks.paper.drawing import add_legend, draw_curves, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.study import RECIPES, Study
from dragonfly_env.scenario import Scenario

ERROR = "relative error of the cost-to-go"
COST = "mean cost over the optimum"
SHARES, REPORTED = (0.01, 0.03, 0.1, 0.3, 0.5), 0.1
ERROR_AT_SHARE, COST_AT_SHARE = (f"{name}, {REPORTED:.0%} zeroed" for name in (ERROR, COST))


def value_error(agent: NeuroDP, scenario: Scenario) -> float:
    model, exact, errors = scenario.model, [], []
    for stage in range(len(agent.weights)):
        states = model.reachable(stage)
        exact.append(model.optimal_values(stage)[states])
        errors.append(agent.values(scenario, stage, states) - exact[-1])
    return float(np.linalg.norm(np.concatenate(errors)) / np.linalg.norm(np.concatenate(exact)))


def measure(study: Study) -> Iterator[Number]:
    for arm in study.arms:
        rng = np.random.default_rng(arm.seed)
        scores = np.empty((len(SHARES), 2, len(study.tasks)))
        for index, scenario in enumerate(study.scenarios):
            agent = arm.agent(solver="direct").learn([index])
            intact, lots = agent.weights, rng.random(agent.weights.shape)
            for row, share in zip(scores, SHARES, strict=True):
                agent.weights = np.where(lots < share, 0.0, intact)
                (result,) = arm.play(agent, [index])
                row[:, index] = value_error(agent, scenario), result.cost / result.optimal_cost
        for share, (error, cost) in zip(SHARES, scores.mean(axis=2), strict=True):
            yield arm.number(ERROR, error, x=share)
            yield arm.number(COST, cost, x=share)
            if share == REPORTED:
                yield arm.number(ERROR_AT_SHARE, error)
                yield arm.number(COST_AT_SHARE, cost)


def draw(study: Study, results: Results) -> dict[str, Figure]:
    title = "Section 3.4: damaged weights"
    figure, grid = panels(title, 2, len(RECIPES), 6, sharex=True, sharey="row")
    for row, quantity in zip(grid, (ERROR, COST), strict=True):
        for axes, recipe in zip(row, RECIPES, strict=True):
            draw_curves(axes, results, quantity, recipe.name)
            axes.set(title=f"the {recipe.name}'s recipe", xscale="log", yscale="log")
            axes.set(xlabel="weights set to zero", ylabel=quantity)
            axes.set_xticks(SHARES, [f"{share:.0%}" for share in SHARES])
            axes.label_outer()
    add_legend(figure, grid[0, 0])
    return {"damage.png": figure}
