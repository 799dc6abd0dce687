"""The Python interface of `dragonfly-track bench`, which compares agents by their exact regret.

`sweep` or `suite_sweep` lists the runs, and `Benchmark` does them and writes the results.
`score_policy` gives the suite's score of a policy that was trained elsewhere.
"""

from agents.bench.benchmark import Benchmark
from agents.bench.registry import Entry
from agents.bench.results import Results
from agents.bench.run import Run
from agents.bench.scores import SuiteScore, score_policy
from agents.bench.sweeps import suite_sweep, sweep
from agents.bench.tasks import EnvDescription, EnvTask, NamedTask, builtin_tasks, clip_tasks
from agents.representations import Representation

__all__ = [
    "Benchmark",
    "Entry",
    "EnvDescription",
    "EnvTask",
    "NamedTask",
    "Representation",
    "Results",
    "Run",
    "SuiteScore",
    "builtin_tasks",
    "clip_tasks",
    "score_policy",
    "suite_sweep",
    "sweep",
]
