"""The tables of region codes in docs/results.md.

Run it as `python -m benchmarks.probe_suite [--data DIR]`. Each representation of the region is
measured, and then serves neuro-DP with its default, incremental solver. For the table of image
encoders, see `benchmarks.pretrained_encoders`.
"""

import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from agents import NeuroDP, evaluate
from agents.probe import Sample, measure
from agents.probe.page import table_of_measures
from agents.representations import represent
from dragonfly_env import ConvergenceWarning, Task, load_task
from dragonfly_env.wrappers import SparseCodeObservation

NAMES = "pixels centered whitened pca least-squares sparse overcomplete learned noise"
SHOWN = ["capacity", "corr.", "sparseness", "recon. dB", "value error"]
MAX_SWEEPS = 5000


def report(title: str, task: Task) -> None:
    """Print one task's table in Markdown."""
    sample = Sample([task])
    titles = [title, *SHOWN, "sweeps", "regret"]
    print(f"\n| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")
    for name in NAMES.split():
        found = measure(sample, name)
        if found.code is None:
            env = represent(sample.env, name)
        else:
            env = SparseCodeObservation(sample.env, code=found.code)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The sweeps column says so.
            agent = NeuroDP(env, max_sweeps=MAX_SWEEPS).learn()
        cells = [name, *table_of_measures({name: found}).loc[name, SHOWN]]
        cells.append(f"{np.median([fit.sweeps for fit in agent.fits]):,.0f}")
        cells.append(f"{evaluate(agent, env).regret:,.0f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main(
    data: Annotated[Path | None, typer.Option(help="A folder with clips/drone_045.mp4.")] = None,
) -> None:
    """Compare the representations on built-in task 0, and on a real clip if there is one."""
    if data is not None:
        clip = data / "clips" / "drone_045"
        task = load_task(f"{clip}.mp4", f"{clip}.txt", region_size=40, frame_stride=8)
        report("drone_045", task)
    report("built-in task 0", Task.builtin(0))


if __name__ == "__main__":
    typer.run(main)
