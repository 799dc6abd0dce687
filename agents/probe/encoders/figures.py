"""The pictures of the encoders' page."""

from collections.abc import Collection, Mapping

import numpy as np
from matplotlib.figure import Figure

from agents.probe.encoders.encoder import TWIN
from agents.probe.encoders.frames import frames_of, target_places
from agents.probe.encoders.ranking import EncoderScore
from agents.probe.encoders.report import Standings

_EXAMPLES = 4
_MARKERS = "osD^v"


def curves(splits: Mapping[str, Collection[EncoderScore]]) -> Figure:
    """Each split's scores against the number of labeled frames. A twin's line is dashed."""
    figure = Figure((4.5 * len(splits) + 4.5, 4.6), layout="constrained")
    names = list(dict.fromkeys(e.name.removesuffix(TWIN) for s in splits.values() for e in s))
    lines = {}
    for axes, split in zip(figure.subplots(1, len(splits), squeeze=False)[0], splits, strict=True):
        for each in splits[split]:
            index, is_twin = names.index(each.name.removesuffix(TWIN)), each.name.endswith(TWIN)
            counts, color = each.labeled_frames, f"C{index}"
            scores = [score for score, _ in each.curve.values()]
            style = "--" if is_twin else f"{_MARKERS[index // 10 % len(_MARKERS)]}-"
            [line] = axes.plot(counts, [score.value for score in scores], style, color=color)
            ends = np.transpose([score.interval or (score.value,) * 2 for score in scores])
            axes.fill_between(counts, *ends, color=color, alpha=0.08, linewidth=0)
            lines[TWIN.strip(" ()") if is_twin else each.name[-40:]] = line
        axes.set(title=split, xlabel="labeled frames", ylabel="score", xscale="log", ylim=(0, 1))
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
    legend = figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    for text, handle in zip(legend.get_texts(), legend.get_lines(), strict=True):
        text.set_parse_math(False)
        if handle.get_linestyle() == "--":
            handle.set_color("gray")
    return figure


def examples(standings: Standings, score: EncoderScore) -> Figure:
    """A few test frames, which are dim where the readout doesn't expect the target."""
    tasks, (rows, columns) = standings.trial.test[:_EXAMPLES], standings.trial.shape
    figure = Figure((9, 9 / _EXAMPLES * rows / columns + 0.1), layout="constrained")
    panels = figure.subplots(1, _EXAMPLES)
    for axes, task, log_odds in zip(panels, tasks, score.example, strict=False):
        placing = {"extent": (0, 1, 1, 0), "aspect": rows / columns}
        axes.imshow(np.moveaxis(frames_of(task, (rows, columns))[0], 0, -1), **placing)
        shade = np.zeros((*log_odds.shape, 4))
        shade[..., 3] = 0.65 * (1 - np.exp((log_odds - log_odds.max()) / 2))
        axes.imshow(shade, interpolation="nearest", **placing)
        axes.plot(*target_places(task)[0], "o", color="#00e5ff", fillstyle="none", markersize=20)
    for axes in panels:
        axes.set_axis_off()
    return figure
