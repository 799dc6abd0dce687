"""Where each agent lost: its episodes by task and by stage, laid out for the report."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.bench._planning.run import Run
from agents.bench._scoring.standings import out_of_view_share
from agents.bench._scoring.tables import ratio_text
from agents.bench.records import Measures
from agents.bench.results import Group
from agents.bench.tasks import BenchTask

_MOST_DOTS = 300
_MOST_BARS = 60


@dataclass(frozen=True)
class Episode:
    """One run's play of one task. `place` is its group's place in the table."""

    place: int
    run: Run
    task: BenchTask
    score: Measures

    @property
    def ratio(self) -> float:
        return self.score["ratio_to_optimum"]


def episodes_by_split(groups: Sequence[Group]) -> dict[str, dict[int, list[Episode]]]:
    """Each group's episodes, from the best to the worst. Without a suite the one split is `""`."""
    found: dict[str, dict[int, list[Episode]]] = defaultdict(lambda: defaultdict(list))
    for place, group in enumerate(groups):
        for run, record in group.finished:
            for task, score in zip(run.test, record.scores, strict=True):
                found[task.split][place].append(Episode(place, run, task, score))
    suite = groups[0].finished[0][0].protocol
    return {
        split: {place: sorted(own, key=lambda e: e.ratio) for place, own in found[split].items()}
        for split in (suite.splits if suite else found)
        if split in found
    }


def loss_view(episodes: dict[int, list[Episode]]) -> dict[str, Any]:
    """One split's chart: the axis of cost over the optimum, and a row for each group."""
    ratios = [each.ratio for own in episodes.values() for each in own]
    ticks = _ticks(max(filter(math.isfinite, ratios), default=1))

    def position(ratio: float) -> float:
        return round(100 * min(math.log(max(ratio, 1)) / math.log(ticks[-1]), 1), 1)

    rows = []
    for place, own in episodes.items():
        worst, scores = own[-1], [each.score for each in own]
        # Evenly spaced ranks, which keep the best and the worst.
        ranks = np.linspace(0, len(own) - 1, min(len(own), _MOST_DOTS)).round().astype(int)
        share = out_of_view_share(scores)
        rows.append(
            {
                "place": place,
                "dots": [(position(own[rank].ratio), _describe(own[rank])) for rank in ranks],
                "worst": worst.score["regret"] > 0 and (ratio_text(worst.ratio), worst.task.name),
                "regret": f"{worst.score['regret']:,.0f}",
                "out_of_view": "" if share is None else f"{share:.0%}",
                "stages": _stage_chart(scores),
            }
        )
    return {"ticks": [(position(tick), f"{tick:,g}") for tick in ticks], "rows": rows}


def regret_by_stage(scores: Sequence[Measures]) -> np.ndarray:
    """The mean regret of each stage's action, as a share of its episode's optimal cost."""
    known = [score for score in scores if "regret_by_stage" in score and score["optimal_cost"]]
    total = np.zeros(max((len(score["regret_by_stage"]) for score in known), default=0))
    for score in known:
        regrets = np.array(score["regret_by_stage"])
        total[: len(regrets)] += regrets / score["optimal_cost"]
    return total / max(len(known), 1)


def _stage_chart(scores: Sequence[Measures]) -> dict[str, Any] | None:
    regrets = regret_by_stage(scores)
    if not regrets.any():
        return None
    bars = np.array([part.max() for part in np.array_split(regrets, min(len(regrets), _MOST_BARS))])
    peak = regrets.max()
    return {
        "bars": (bars / peak).round(3).tolist(),
        "peak": f"{peak:,.{2 if peak < 0.01 else 1 if peak < 0.1 else 0}%}",
        "peak_stage": int(regrets.argmax()),
    }


def _describe(episode: Episode) -> str:
    figures = f"{ratio_text(episode.ratio)}, regret {episode.score['regret']:,.0f}"
    return f"{episode.task.name}, seed {episode.run.seed}: {figures}"


def _ticks(most: float) -> list[float]:
    """Round ratios for a logarithmic axis from 1. The last is at least `most`."""
    for ticks in ([1, 1.1, 1.2], [1, 1.5, 2], [1, 2, 5], [1, 2, 5, 10], [1, 3, 10, 30]):
        if most <= ticks[-1]:
            return [float(tick) for tick in ticks]
    decades = math.ceil(math.log10(most))
    step = math.ceil(decades / 3)
    return [10.0**power for power in range(0, decades + step, step)]
