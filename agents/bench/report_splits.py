"""Each split's part of the report: the performance profile, and where each agent lost."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agents.bench.report_rows import Episode, Row
from agents.bench.standings import out_of_view_share
from agents.bench.tables import cell, share

Picks = dict[tuple[int, str], dict[str, Episode]]
"""For a row's place and a split, its `typical` episode, and its `worst` unless all are optimal."""

_MOST_CORNERS = 100
_MOST_BARS = 60


def pick_episodes(rows: Sequence[Row]) -> Picks:
    """A typical episode is from the middle fifth, on a task that has a film already if possible."""
    played = {(row.place, split): own for row in rows for split, own in row.episodes.items()}
    worst = {
        key: own[-1]
        for key, own in played.items()
        if own[-1].measures["cost"] > own[-1].measures["optimal_cost"]
    }
    filmed = {each.film for each in worst.values() if rows[each.place].interest > 1} - {None}
    picks: Picks = {}
    for key, own in sorted(played.items(), key=lambda item: -rows[item[0][0]].interest):
        ranks = sorted(range(len(own)), key=lambda rank: abs(rank - len(own) // 2))
        middle = [own[rank] for rank in ranks[: math.ceil(len(own) / 5)]]
        typical = next((each for each in middle if each.film in filmed), middle[0])
        filmed |= {typical.film} - {None}
        picks[key] = {"typical": typical} | ({"worst": worst[key]} if key in worst else {})
    return picks


def split_view(rows: Sequence[Row], split: str, picks: Picks) -> dict[str, Any]:
    """The profile's ticks, and a line of the table for each row that has played the split."""
    rows = [row for row in rows if split in row.episodes]
    ticks, position = _axis([each.score for row in rows for each in row.episodes[split]])
    lines = []
    for row in rows:
        episodes, scored = row.episodes[split], row.splits.get(split)
        measures = [each.measures for each in episodes]
        # From the best episode to the worst, the share that score at least as well rises to 1.
        ranks = np.linspace(0, len(episodes) - 1, min(len(episodes), _MOST_CORNERS)).round()
        corners = [(position(episodes[int(r)].score), (r + 1) / len(episodes)) for r in ranks]
        start, end = (100, 0) if row.score.higher_is_better else (0, 100)
        steps = "".join(f"H{x:g}V{100 * (1 - part):.3g}" for x, part in corners)
        lines.append(
            {
                "place": row.place,
                "profile": f"M{start} 100{steps}H{end}",
                "over_greedy": cell(scored.over_greedy if scored else None, signed=True),
                "picks": picks[row.place, split],
                "out_of_view": share(out_of_view_share(measures) or None).value,
                "stages": _stage_chart(measures),
            }
        )
    return {"ticks": [(position(tick), f"{tick:,.10g}") for tick in ticks], "lines": lines}


def _stage_chart(episodes: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """The mean regret of each stage's action, as a share of its episode's optimal cost."""
    known = [each for each in episodes if "regret_by_stage" in each and each["optimal_cost"]]
    regrets = np.zeros(max((len(each["regret_by_stage"]) for each in known), default=0))
    for each in known:
        own = np.array(each["regret_by_stage"])
        regrets[: len(own)] += own / each["optimal_cost"] / len(known)
    if not regrets.any():
        return None
    bars = np.array([part.max() for part in np.array_split(regrets, min(len(regrets), _MOST_BARS))])
    peak = regrets.max()
    return {
        "bars": (100 * bars / peak).round().astype(int).tolist(),
        "peak": f"{peak:,.{2 if peak < 0.01 else 1 if peak < 0.1 else 0}%}",
        "peak_stage": int(regrets.argmax()),
    }


def _axis(scores: Sequence[float]) -> tuple[list[float], Callable[[float], float]]:
    """Round ticks, and a score's position from 0 to 100. Wide ratios are on a logarithmic axis."""
    from matplotlib.ticker import MaxNLocator

    finite = [*filter(math.isfinite, scores), 1.0]
    low, high = min(finite), max(finite)
    if is_logarithmic := low >= 1 and high > 5:
        rounds = (1, 2, 5) if high <= 100 else (1,)
        ticks = [
            step * 10.0**power for power in range(2 + int(math.log10(high))) for step in rounds
        ]
        ticks = ticks[: 1 + int(np.searchsorted(ticks, high))]
    else:
        ends = (0, 1) if low >= 0 and high == 1 else (low, high)
        ticks = list(MaxNLocator(5, steps=[1, 2, 5]).tick_values(*ends))
    scale: Any = np.log if is_logarithmic else np.array
    span = scale([ticks[0], ticks[-1]])
    return ticks, lambda score: round(float(np.interp(scale(score), span, (0, 100))), 1)
