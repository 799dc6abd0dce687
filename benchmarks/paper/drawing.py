"""The figures' common look: a panel for each recipe, a color for each representation."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogLocator, NullLocator

from benchmarks.paper.results import Results
from benchmarks.paper.study import RECIPES

# The paper's three have its markers. The controls are dashed.
STYLES: dict[str, dict[str, Any]] = {
    "pixels": {"color": "#0072b2", "marker": "^", "label": "pixels"},
    "whitened": {"color": "#cc79a7", "marker": "d", "label": "whitened"},
    "complete": {"color": "#d55e00", "marker": "o", "label": "complete code"},
    "overcomplete": {"color": "#009e73", "marker": "s", "label": "×2.25 code"},
    "code": {"color": "#d55e00", "marker": "o", "label": "Gabor code"},
    "centered": {"color": "#e69f00", "linestyle": "--", "label": "centered pixels"},
    "noise": {"color": "#777777", "linestyle": "--", "label": "noise"},
}


def panels(
    title: str, rows: int, columns: int, height: float, **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its axes as a `(rows, columns)` array."""
    figure = Figure(figsize=(10, height), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def draw_curves(axes: Axes, results: Results, quantity: str, recipe: str, **style: Any) -> None:
    """Each representation's median over the seeds, in a band from the least to the most."""
    for name in results.representations:
        curve = results.curve(quantity, recipe, name)
        x, median, least, most = np.where(np.isfinite(curve), curve, np.nan)
        if len(x):
            axes.plot(x, median, markersize=4, **STYLES[name] | style)
            axes.fill_between(x, least, most, color=STYLES[name]["color"], alpha=0.15, linewidth=0)


def by_recipe(
    title: str,
    results: Results,
    quantity: str,
    reference: tuple[str, Any, Any] | None = None,
    **settings: Any,
) -> Figure:
    """`quantity` under each recipe. `reference` is one more line's label, x and y."""
    figure, (row,) = panels(title, 1, len(RECIPES), 3.8, sharex=True, sharey=True)
    for axes, recipe in zip(row, RECIPES, strict=True):
        draw_curves(axes, results, quantity, recipe.name)
        if reference:
            axes.plot(*reference[1:], ":", color="black", label=reference[0])
        axes.set(title=f"the {recipe.name}'s recipe", **settings)
    row[0].set_ylabel(quantity)
    add_legend(figure, row[0])
    return figure


def add_legend(figure: Figure, axes: Axes) -> None:
    """That of `axes`, below the whole figure."""
    handles, labels = axes.get_legend_handles_labels()
    style: dict[str, Any] = {"frameon": False, "fontsize": 9, "columnspacing": 1.2}
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), **style)


def save(figure: Figure, path: Path) -> None:
    """Write the figure, with plain numbers along its logarithmic axes."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() != "log":
            continue
        axis.set_minor_locator(NullLocator())
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter("{x:g}")
        least, most = axis.get_view_interval()
        if isinstance(axis.get_major_locator(), LogLocator) and most < 200 * least:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    figure.savefig(path, dpi=100)
