"""Neuro-DP on `DragonflyChase-v0`, up to 21,675 states: `python -m benchmarks.scale --size 43`."""

import time
import warnings
from typing import Annotated

import gymnasium as gym
import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from agents import NeuroDP
from agents.neuro_dp.iteration import check_memory
from benchmarks.measuring import measure
from dragonfly_env import ConvergenceWarning, InputError
from dragonfly_env.codes import GaborCode
from dragonfly_env.envs import core_of
from dragonfly_env.envs.chase import REGION_SIZE
from dragonfly_env.models import Model
from dragonfly_env.wrappers import SparseCodeObservation, WhitenedObservation

P = 0.4


def overcompleteness_for(states: int) -> int:
    """The least of 1, 4, 16, … that gives as many features as states."""
    return next(4**power for power in range(99) if 4**power * REGION_SIZE**2 >= states)


def value_table(agent: NeuroDP) -> np.ndarray:
    """Every state's estimate at every stage. The chase's features need only be encoded once."""
    scenario = core_of(agent.env).scenario
    states = np.arange(scenario.model.n_states)
    batches = (agent.source.batch(scenario, 0, some) for some in np.array_split(states, 16))
    outputs = np.hstack([agent.weights @ features.T for features in batches]) + agent.offsets
    return scenario.model.cost(0, states) + outputs.clip(0)


def worst_excess(model: Model, values: np.ndarray, tie_tolerance: float) -> float:
    """The most that acting on `values` costs above the optimum, in expectation, from any start."""
    states = np.arange(model.n_states)
    costs = model.cost(len(values) - 1, states)
    for stage in reversed(range(len(values) - 1)):
        believed = model.expect(states, values[stage + 1][model.successors])
        actions = model.best_actions(believed, tie_tolerance * model.cost_unit)
        true = model.expect(states, costs[model.successors])
        costs = model.cost(stage, states) + true[states, actions]
    return float((costs - model.optimal_values(0)).max())


def run(size: int, stages: int, overcompleteness: int | None) -> tuple[int, float, float, float]:
    """The features, seconds to learn, worst residual and worst excess. None is whitened pixels."""
    env = gym.make("DragonflyChase-v0", size=size, p=P, horizon=stages)
    if overcompleteness is None:
        env = WhitenedObservation(env)
    else:
        # The agent holds every state's features already, so a cache would only double them.
        code = GaborCode(overcompleteness, method="threshold")
        env = SparseCodeObservation(env, code=code, cache_bytes=0)
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The table shows the residual.
        agent = NeuroDP(env, solver="direct", tolerance=1e-7).learn()
    seconds = time.perf_counter() - start
    excess = worst_excess(core_of(env).model, value_table(agent), agent.tie_tolerance)
    return agent.weights.shape[1], seconds, max(fit.residual for fit in agent.fits), excess


def main(
    size: Annotated[
        list[int] | None, typer.Option(min=2, help="L; may be repeated. Default: 5, 11, 21, 43.")
    ] = None,
    stages: Annotated[int, typer.Option(min=2)] = 200,
) -> None:
    """Fit every state's value on a thresholded Gabor code, and on whitened pixels.

    Example: python -m benchmarks.scale --size 21
    """
    columns = ["L", "states", "code", "features", "learning, s", "all, s", "peak GB", "residual"]
    table = Table(*columns, "worst excess", box=box.MARKDOWN)
    console = Console(markup=False)
    sizes = {each: 3 * (2 * each - 1) ** 2 for each in size or [5, 11, 21, 43]}
    try:
        for states in sizes.values():
            check_memory(states, overcompleteness_for(states) * REGION_SIZE**2, "direct")
        for each, states in sizes.items():
            for factor in (overcompleteness_for(states), None):
                name = "whitened" if factor is None else f"×{factor}"
                with console.status(f"L = {each}, {name}"):
                    measured = measure(run, each, stages, factor)
                features, seconds, residual, excess = measured.result
                table.add_row(
                    *(str(each), f"{states:,}", name, f"{features:,}", f"{seconds:.1f}"),
                    *(f"{measured.seconds:.1f}", f"{measured.peak_bytes / 1e9:.2f}"),
                    *(f"{residual:.0e}", f"{excess:.3g}" if excess < 1000 else f"{excess:,.0f}"),
                )
    except InputError as error:
        Console(stderr=True, markup=False).print(f"error: {error}")
        raise typer.Exit(2) from error
    finally:
        if table.rows:
            console.print(table)


if __name__ == "__main__":
    typer.run(main)
