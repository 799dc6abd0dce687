"""The scores of encoders as tables, CSV files and a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agents.bootstrap import Estimate
from agents.probe.encoders.ranking import DRAWS, EncoderScore, Trial
from agents.spreadsheet import write_csv

FILES = ("probe.csv", "curve.csv", "probe.html")
MEANINGS = {
    "score": "The mean of the optimal cost over the planner's cost. 1 is optimal, greedy play on "
    "the true positions scores about 0.6, and standing still 0.03.",
    "found": "The share of frames whose best cell is within one move of the target.",
    "input": "The width and height of the pictures that the encoder saw.",
    "map": "The columns, rows and channels of its feature map.",
    "true cell": "The score of a map of that size which marks the target's cell and nothing else. "
    "It shows what resolution alone explains.",
}
LEGEND = (
    f"Higher is better. Brackets hold 95% intervals over the test tasks and {DRAWS} draws of the "
    "labeled frames. The controls are pixels, and each network with random weights."
)


@dataclass(frozen=True)
class Standings:
    """One split's scores, the best first. `subject` says which tasks they are from."""

    split: str
    subject: str
    trial: Trial
    scores: Sequence[EncoderScore]

    def cells(self) -> list[tuple[str, list[str]]]:
        """Each encoder's name, with a cell for each of `MEANINGS`."""
        return [
            (
                each.name,
                [
                    *map(show_estimate, (each.score, each.found)),
                    *_sizes(each),
                    f"{each.true_cell:.2f}",
                ],
            )
            for each in self.scores
        ]


def write_tables(folder: Path, standings: Sequence[Standings]) -> None:
    """Write `probe.csv`, and `curve.csv`, which has a row for every number of labeled frames."""
    rows = [row for each in standings for row in _rows(each)]
    write_csv(folder / "curve.csv", list(rows[0]), rows)
    most = {(row["encoder"], row["split"]): row for row in rows}
    write_csv(folder / "probe.csv", list(rows[0]), most.values())


def _rows(standings: Standings) -> Iterator[dict[str, Any]]:
    for each in standings.scores:
        for (count, (score, found)), scores in zip(each.curve.items(), each.scores, strict=True):
            yield {
                "encoder": each.name,
                "split": standings.split,
                **_figures("score", score),
                **_figures("found", found),
                "labeled_frames": count,
                **{f"score_draw_{draw}": s for draw, s in enumerate(np.mean(scores, axis=1), 1)},
                **dict(zip(("input", "map"), _sizes(each, "x"), strict=True)),
                "layer": each.layer,
                "true_cell_score": each.true_cell,
            }


def show_estimate(estimate: Estimate) -> str:
    """As `0.55 [0.52, 0.60]`."""
    ends = ", ".join(f"{end:.2f}" for end in estimate.interval or ())
    return f"{estimate.value:.2f}" + f" [{ends}]" * bool(ends)


def _figures(name: str, estimate: Estimate) -> dict[str, float | None]:
    low, high = estimate.interval or (None, None)
    return {name: estimate.value, f"{name}_low": low, f"{name}_high": high}


def _sizes(score: EncoderScore, times: str = "×") -> list[str]:
    rows, columns, channels = score.map_shape
    return [
        times.join(map(str, size)) for size in (score.input_shape[::-1], (columns, rows, channels))
    ]
