"""Agents compared by exact regret, over tasks and seeds: what `dragonfly-track bench` runs."""

from agents.bench.benchmark import Benchmark
from agents.bench.results import Results
from agents.bench.runs import Run, sweep
from agents.bench.tasks import NamedTask, builtin_tasks, clip_tasks

__all__ = ["Benchmark", "NamedTask", "Results", "Run", "builtin_tasks", "clip_tasks", "sweep"]
