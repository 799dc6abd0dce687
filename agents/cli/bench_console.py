"""A benchmark in the terminal: its progress, and its table."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from rich.console import Console

from agents.bench import Benchmark, Results, tables
from agents.bench.results import counted, standings
from agents.bench.run import News, Outcome, Record, Run
from agents.bench.tables import number
from agents.cli.terminal import printable, show
from dragonfly_env import InputError
from dragonfly_env.suite import interquartile_mean

_QUIET_SECONDS = 10


def run_with_progress(
    benchmark: Benchmark,
    *,
    jobs: int,
    scheduler: str | None,
    then: Callable[[Run, Outcome], None] | None = None,
    tensorboard: Path | None = None,
) -> None:
    """Run it, with a line on stderr as each run ends, and now and then during a long one.

    Args:
        tensorboard: the folder for the points of the learning curves.
    """
    pending, total = {run.key: run for run in benchmark.pending}, len(benchmark.results.runs)
    done, told, writers = total - len(pending), dict.fromkeys(pending, 0.0), {}
    if tensorboard:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError("--tensorboard needs: pip install tensorboard torch") from error
    for note in benchmark.notes:
        show("Note", note)
    if done:
        _say(f"{done} of {total} runs were finished before, and aren't repeated.")
    if scheduler and pending:
        _say(f"Waiting for the workers of {scheduler}.")

    def on_progress(news: News) -> None:
        run = pending[news.key]
        measure, value = _figure(run, news.costs) if news.costs else ("", 0)
        if news.seconds >= told[run.key] + _QUIET_SECONDS:
            told[run.key] = news.seconds
            so_far = f"{news.steps:,} of {run.settings['steps']:,} steps in {news.seconds:.0f} s"
            _say(f"{run}: {so_far}" + f", {measure} {number(value, measure)}" * bool(news.costs))
        if tensorboard and news.costs:
            name = re.sub(r"[^\w,=+-]+", " ", str(run), flags=re.ASCII)[-150:]
            if run.key not in writers:
                writers[run.key] = SummaryWriter(tensorboard / f"{name} {run.key}", purge_step=0)
            writers[run.key].add_scalar(measure, value, news.steps)
            writers[run.key].flush()

    def on_outcome(run: Run, outcome: Outcome) -> None:
        nonlocal done
        done += 1
        _say(f"{done:{len(str(total))}}/{total}  {run}: {_ending(run, outcome)}")
        if run.key in writers:
            writers.pop(run.key).close()
        if then:
            then(run, outcome)

    benchmark.run(jobs=jobs, scheduler=scheduler, on_outcome=on_outcome, on_progress=on_progress)


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _figure(run: Run, costs: list[tuple[float, float]]) -> tuple[str, float]:
    """What a curve shows of episodes with these costs and optimal costs."""
    if run.protocol is None:
        return "regret", interquartile_mean([cost - optimum for cost, optimum in costs])
    score = run.protocol.score
    return "score", score.statistic(np.array([score.of_episode(*pair) for pair in costs]), axis=-1)


def _ending(run: Run, outcome: Outcome) -> str:
    if not isinstance(outcome, Record):
        return f"failed: {outcome.message}"
    measure, value = _figure(run, [(own["cost"], own["optimal_cost"]) for own in outcome.scores])
    return f"{measure} {number(value, measure)} in {outcome.scores[0]['seconds']:.1f} s"


def print_results(results: Results) -> None:
    """The tables, what each agent was given, the notes and the failures."""
    suite, shown = results.protocol, []
    if suite is not None and len(rows := counted(results, suite)):
        ranked = standings(rows, suite, results.training)
        own = ranked[ranked["label"].isin(rows.dropna(subset="run")["label"])]
        shown = [tables.scores(ranked, suite), tables.details(own), tables.pairs(own)]
    elif len(rows := results.table):
        measures = "cost", "ratio_to_greedy", "regret", "steps", "seconds"
        shown = [tables.measures(results.groups(), measures)]
    # A file or a pipe gets rows that aren't folded.
    width = Console().width if sys.stdout.isatty() else 200
    for table in shown:
        print(printable(tables.render(table.rename(index=printable), width)), end="")
    if shown:
        show("Table", tables.caption(results, on_suite=len(shown) > 1))
    # An agent is named with its representation only where what it is given depends on that.
    varies = rows.groupby("agent")["given"].transform("nunique") > 1
    names = rows["label"].where(varies, rows["agent"]).groupby(rows["given"], sort=False)
    for place, (given, agents) in enumerate(names):
        show("" if place else "Given", f"{', '.join(agents.unique())}: {given}")
    for name, notes in results.notes().items():
        for note in notes:
            show("Note", f"{name}: {note}")
    for run, failure in results.failed:
        show("Failed", f"{run}: {failure.message}")
