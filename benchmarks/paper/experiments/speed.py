"""Figure 7: how fast the incremental method converges.

Each of six tasks gives one regression: the costs of its last and widest stage. The time constant
δ is that of a straight line through the log of their mean relative error, against sweeps.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from agents.neuro_dp.iteration import Regression
from benchmarks.paper.drawing import add_legend, draw_curves, panels
from benchmarks.paper.results import Number, Results
from benchmarks.paper.study import RECIPES, Study
from dragonfly_env.codes import statistics

STEPS = ("fixed", "normalized")
TIME_CONSTANT = {step: f"time constant in sweeps, {step} step" for step in STEPS}
ERROR = {step: f"mean relative error, {step} step" for step in STEPS}
CONDITION = "condition number of the Hessian (median task)"
TASKS, SWEEPS, CONVERGED = 6, 50_000, 1e-6
SHOWN = np.unique(np.geomspace(1, SWEEPS, 60).round().astype(int)).tolist()


def time_constant(errors: np.ndarray) -> float:
    """The δ of `errors[t] ∝ exp(−t/δ)`, fitted up to the first that counts as converged."""
    kept = errors[: np.count_nonzero(np.minimum.accumulate(errors) > CONVERGED) + 1]
    slope = np.polyfit(np.arange(len(kept)), np.log(kept.clip(1e-16)), 1)[0]
    return -1 / slope if slope < -1e-12 else np.inf


def padded(history: np.ndarray) -> np.ndarray:
    """The error after 0 to `SWEEPS` sweeps. A fit that has stopped keeps its last."""
    return np.pad(np.append(1.0, history), (0, SWEEPS - len(history)), mode="edge")


def measure(study: Study) -> Iterator[Number]:
    for arm in study.arms:
        problems = []
        for index in study.some_tasks(TASKS):
            scenario, stage = study.scenarios[index], len(study.tasks[index].targets) - 1
            states = scenario.model.reachable(stage)
            features = arm.env.source.batch(scenario, stage, states)
            problems.append((features, scenario.model.cost(stage, states)))

        for step in STEPS:
            settings = arm.agent(step_size=step, max_sweeps=SWEEPS).settings
            histories = []
            for features, costs in problems:
                regression = Regression(features, settings, np.random.default_rng(arm.seed))
                *_, fit = regression.fit(0, costs, np.zeros(arm.n_features))
                histories.append(padded(fit.history))
            errors = np.mean(histories, axis=0)
            yield arm.number(TIME_CONSTANT[step], time_constant(errors))
            yield from (arm.number(ERROR[step], errors[sweep], x=sweep) for sweep in SHOWN)
        conditions = [statistics.condition_number(features) for features, _ in problems]
        yield arm.number(CONDITION, np.median(conditions))


def draw(study: Study, results: Results) -> dict[str, Figure]:
    title = "Figure 7: convergence of the incremental gradient method"
    figure, grid = panels(title, len(STEPS), len(RECIPES), 6, sharex=True, sharey=True)
    for row, step in zip(grid, STEPS, strict=True):
        for axes, recipe in zip(row, RECIPES, strict=True):
            draw_curves(axes, results, ERROR[step], recipe.name, markevery=5)
            axes.set(title=f"the {recipe.name}'s recipe, {step} step", xscale="log", yscale="log")
            axes.set(xlabel="sweeps", ylabel="mean relative error", ylim=(CONVERGED, 3))
            axes.label_outer()
    add_legend(figure, grid[0, 0])
    return {"figure-07.png": figure}
