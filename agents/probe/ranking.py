"""The table of scores, as the terminal, the page and the CSV file show it."""

from collections.abc import Iterable
from typing import Any

from agents.probe.scoring import Score, show_estimate

CSV_COLUMNS = tuple(
    f"{key}{end}" for key in ("ratio_to_optimum", "offset_error") for end in ("", "_low", "_high")
)


class Ranking:
    """Named scores, with the lowest cost first. `subject` says which tasks they are from."""

    legend = (
        "Lower is better. Brackets hold 95% intervals over the test tasks, for one fit. The "
        "features of noise are random, so it shows the score of seeing nothing. These scores don't "
        "rank image models: ImageEncoder only tracks where a model's features change, which works "
        "as well on plain pixels (no-model). To rank them, use probe --encoders."
    )

    def __init__(self, subject: str, scores: Iterable[tuple[str, Score]]) -> None:
        self.subject = subject
        self.scores = sorted(scores, key=lambda named: named[1].cost.value)
        self.meanings = {
            "cost / optimum": "The interquartile mean of FittedQ's cost over the optimal cost. "
            "FittedQ is a linear agent that sees only these features. 1 is optimal.",
            "offset error": "The mean distance from a linear readout's guess to the target, in "
            "regions, with the tracker within two regions of it. A region is one move long.",
            "features": "The number of features in one observation.",
        }

    def rows(self) -> list[tuple[str, list[str]]]:
        """Each name, with a cell for each of `meanings`."""
        return [
            (name, [show_estimate(s.cost), show_estimate(s.offset_error), f"{s.features:,}"])
            for name, s in self.scores
        ]

    def csv_rows(self) -> dict[str, dict[str, Any]]:
        """Each name's figures, by `CSV_COLUMNS` and `features`."""
        rows = {}
        for name, found in self.scores:
            figures = [
                figure
                for estimate in (found.cost, found.offset_error)
                for figure in (estimate.value, *(estimate.interval or (None, None)))
            ]
            rows[name] = dict(zip(CSV_COLUMNS, figures, strict=True), features=found.features)
        return rows
