"""Regret against what was spent to reach it."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from agents.bench.results import Group

_AXIS_LABELS = {
    "steps": "env steps",
    "seconds": "seconds, encoding included",
    "cpu_seconds": "CPU seconds, encoding included",
}
_COLORS = (
    *("#d62728", "#1f77b4", "#2ca02c", "#ff7f0e", "#9467bd", "#17becf", "#e377c2", "#8c564b"),
    *("#bcbd22", "#7f7f7f", "#393b79", "#e7ba52", "#006d5b", "#ad494a", "#6b6ecf", "#000000"),
    *("#c51b8a", "#66c2a5", "#a6611a", "#74a9cf", "#637939", "#fb8072", "#54278f", "#7fbc41"),
)
_MARKERS = "osD^v<>PX*h"


def color_of(place: int) -> str:
    """The color of the table's row, in the plots and the animation."""
    return _COLORS[place % len(_COLORS)]


def regret_figure(groups: Sequence[Group], against: str) -> Figure:
    """`plot_regret` as a figure of its own, with the legend beside it."""
    figure = Figure(figsize=(9, max(4.2, 0.2 * len(groups) + 0.5)), layout="constrained")
    plot_regret(figure.add_subplot(), groups, against)
    return figure


def plot_regret(axes: Axes, groups: Sequence[Group], against: str) -> None:
    """A curve and its interval for each learner. A planner is a point, or a level.

    Args:
        against: `"steps"`, `"seconds"` or `"cpu_seconds"`.
    """
    handles, least, most = [], np.inf, 1.0
    for place, group in enumerate(groups):
        regret = group.curve("regret")
        x, y = [point.value for point in group.curve(against)], [point.value for point in regret]
        least, most = min([least, *filter(None, y)]), max(most, *y)
        style: dict[str, Any] = {
            "color": color_of(place),
            "marker": _MARKERS[place % len(_MARKERS)],
        }
        if against == "steps" and not x[-1]:
            # The dashes are staggered, so that planners at one level all show.
            dashes = 4 * (place % 3), (5, 7)
            handles.append(axes.axhline(y[-1], color=style["color"], linestyle=dashes))
            continue
        x = x if against == "steps" else np.maximum(x, 1e-5).tolist()
        handles += axes.plot(x, y, "-" if len(x) > 1 else "", markevery=[-1], **style)
        if regret[-1].interval:
            low, high = np.transpose([point.interval or () for point in regret])
            axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
            axes.vlines(x[-1], low[-1], high[-1], color=style["color"], linewidth=1)
            most = max(most, high.max())

    # Logarithmic, but for a linear stretch at the foot that holds a regret of 0.
    foot = 10 ** np.floor(np.log10(np.clip(least / 3, most / 1e4, most)))
    axes.set_yscale("symlog", linthresh=foot, linscale=0.9)
    decades = int(np.log10(2 * most / foot))
    axes.set_yticks([0, *(foot * 10.0 ** np.arange(decades + 1))])
    axes.set_ylim(-foot / 4, 2 * most)
    if against != "steps":
        # Whole decades, since a shorter axis would have labels at its crowded minor ticks.
        axes.set_xscale("log")
        low, high = np.log10(axes.get_xlim())
        axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
        axes.locator_params(axis="x", numticks=6)
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    elif any(group.estimates["steps"].value for group in groups):
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=5)
    else:
        axes.set_xticks([])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.set(xlabel=_AXIS_LABELS[against], ylabel="regret")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    labels = [group.label for group in groups]
    legend = axes.legend(
        handles, ["-"] * len(labels), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    # Given to `legend`, a leading underscore would hide a name, and dollar signs would be math.
    for text, name in zip(legend.get_texts(), labels, strict=True):
        text.set(text=name if len(name) <= 48 else f"…{name[-47:]}", parse_math=False, fontsize=9)


def render(figure: Figure, file_format: str) -> bytes:
    """The figure's file. A PDF embeds TrueType fonts, as publishers ask."""
    file = io.BytesIO()
    with mpl.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=file_format)
    return file.getvalue()
