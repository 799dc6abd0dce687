"""The plots of a benchmark: learning curves, and scores against the number of training tasks."""

import base64
import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.bench.results import Results
from agents.bench.tables import heading
from agents.bootstrap import summarize
from dragonfly_env.suite import interquartile_mean
from dragonfly_env.utils.files import write_bytes

# These show on a light and on a dark page.
_COLORS = (
    *("#e0443e", "#2f86d0", "#2ca02c", "#f08019", "#9c6fd0", "#17aebf", "#e377c2", "#a8705f"),
    *("#a9aa1e", "#8a8f94", "#6b6ecf", "#d1a233", "#12957f", "#d0338f", "#7fa63a", "#6aa3c9"),
)
_INK = "#808890"


def color_of(place: int) -> str:
    """The color of the row at this place in a table."""
    return _COLORS[place % len(_COLORS)]


def data_url(media_type: str, content: bytes) -> str:
    """A file's content as a URL, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_plots(results: Results, colors: dict[str, str], folder: Path) -> dict[str, str]:
    """Write the PDF files, and return the page's plots. A PDF has TrueType, as publishers ask."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    plots = {}
    for against in ("steps", "seconds", "train-size"):
        figure = Figure(figsize=(9, max(4.2, 0.3 * len(colors) + 0.5)), layout="constrained")
        axes = figure.add_subplot()
        if against == "train-size":
            plot_train_sizes(axes, results, colors)
        else:
            plot_curves(axes, results, against, colors)
        if not axes.lines:
            continue
        with mpl.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(pdf := io.BytesIO(), format="pdf")
        write_bytes(folder / f"{axes.get_ylabel()}-by-{against}.pdf", pdf.getvalue())
        if against != "steps" or any(own.scores[0]["steps"] for _, own in results.finished):
            # The page has a legend of its own, which wraps, and it may be light or dark.
            axes.legend([], []).remove()
            axes.tick_params(which="both", colors=_INK)
            for part in (*axes.spines.values(), axes.xaxis.label, axes.yaxis.label):
                part.set(color=_INK)
            figure.set_size_inches(5.2, 3.8)
            figure.savefig(svg := io.BytesIO(), format="svg", transparent=True)
            plots[against] = data_url("image/svg+xml", svg.getvalue())
    return plots


def plot_curves(axes: Any, results: Results, against: str, colors: Any = None) -> None:
    """Each learner's score on a suite, or else its regret. A planner is a point, or a level.

    If the learning curves cover only some tasks, every row is drawn on those.

    Args:
        against: `"steps"`, `"seconds"` or `"cpu_seconds"`.
        colors: each row's, by its label.
    """
    curves, suite = results.curves.fillna({"steps": 0}), results.protocol
    points = curves.groupby(["label", "run", "task_key"])["cost"].transform("size")
    is_left_out = points < points.groupby(curves["run"]).transform("max")
    curves = curves[~is_left_out.groupby([curves["label"], curves["task_key"]]).transform("any")]
    if common := set.intersection(*curves.groupby("label")["task_key"].agg(set)):
        curves = curves[curves["task_key"].isin(common)]
    measure = "score" if suite else "regret"
    statistic = suite.score.statistic if suite else interquartile_mean
    for place, (name, own) in enumerate(curves.groupby("label", sort=False)):
        own, color = _aligned(own, [measure, against]), (colors or {}).get(name) or color_of(place)
        y = summarize(own, measure, by=["point"], statistic=statistic, resample_tasks=False)
        x = own.groupby("point")[against].agg(interquartile_mean).to_numpy()
        if against == "steps" and not x[-1]:
            # The dashes are staggered, so that planners at one level all show.
            axes.axhline(y["value"].iloc[-1], color=color, ls=(4 * (place % 3), (5, 7)))
            continue
        axes.plot(x := x.clip(1e-5), y["value"], "o-", color=color, markevery=[-1])
        axes.fill_between(x, y["low"], y["high"], color=color, alpha=0.2)
        axes.vlines(x[-1], y["low"].iloc[-1], y["high"].iloc[-1], color=color, linewidth=1)
    if not suite:
        # Logarithmic, but for a linear stretch at the foot that holds a regret of 0.
        foot = 10 ** np.floor(np.log10(max(curves["regret"].max() / 1000, 1)))
        axes.set_yscale("symlog", linthresh=foot)
        axes.set_ylim(-foot / 4, 2 * max(curves["regret"].max(), foot))
    if against == "steps":
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=4)
    else:
        # Whole decades, since a shorter axis would have labels at its crowded minor ticks.
        axes.set_xscale("log")
        low, high = np.log10(axes.get_xlim())
        axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    _label(axes, heading(against), measure, curves["label"].unique())


def plot_train_sizes(axes: Any, results: Results, colors: Any = None) -> None:
    """The training and the test score of each learner that has runs on several numbers of tasks.

    The test score is on the looks that it trained on or, if none was scored, on all the splits.
    """
    if (suite := results.protocol) is None:
        return
    episodes, names = pd.concat([results.table, results.training]), []
    learners = episodes["label"].str.replace(r", \d+ of the tasks", "", regex=True).to_numpy()
    for place, (name, own) in enumerate(episodes.groupby(learners, sort=False)):
        if own["train_size"].nunique() < 2 or not (looks := own["trained_on"].iloc[0]):
            continue
        own = own.sort_values("train_size", kind="stable")
        color = (colors or {}).get(own["label"].iloc[-1]) or color_of(place)
        scored = [split for split in own["split"].unique() if split]
        scored = [split for split in scored if suite.splits[split].role != "train"]
        tested = [s for s in scored if suite.splits[s].look in looks.split("+")] or scored
        training = own[~own["split"].isin(scored)]
        lines = ("training", training, "o--"), ("test", own[own["split"].isin(tested)], "o-")
        for kind, part, style in lines:
            y = summarize(part, "score", by=["train_size"], statistic=suite.score.statistic)
            axes.plot(y["train_size"], y["value"], style, color=color)
            axes.fill_between(y["train_size"], y["low"], y["high"], color=color, alpha=0.2)
            names.append(f"{name}: {kind}")
    if names:
        axes.set_xscale("log")
        axes.set_xticks(np.unique(np.concatenate([line.get_xdata() for line in axes.lines])))
        _label(axes, "training tasks", "score", names)


def _aligned(curves: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A row's curves at the same shares of their steps, since each run skips other checkpoints.

    Those are the points of its longest curve, from where all have begun. Others are interpolated.
    """
    episodes = curves.groupby(["run", "task_key"], sort=False)
    curves = curves.assign(point=(curves["steps"] / episodes["steps"].transform("last")).fillna(1))
    if episodes.ngroups == len(curves):
        return curves
    each = [own for _, own in curves.groupby(["run", "task_key"], sort=False)]
    points = max(each, key=len)["point"].to_numpy()
    points = np.unique(points[points >= max(own["point"].iloc[0] for own in each)])
    lines = (
        {**own.iloc[0][["run", "task_key"]], "point": points}
        | {name: np.interp(points, own["point"], own[name]) for name in columns}
        for own in each
    )
    return pd.concat(map(pd.DataFrame, lines), ignore_index=True)


def _label(axes: Any, x: str, y: str, names: Any) -> None:
    """Name the axes and the lines."""
    axes.set(xlabel=x, ylabel=y)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.10g}")
    axes.grid(alpha=0.25)
    legend = axes.legend(axes.lines, "-" * len(axes.lines), loc="upper left", bbox_to_anchor=(1, 1))
    # Given to `legend`, a leading underscore would hide a name, and dollar signs would be math.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=textwrap.fill(name, 56, max_lines=3), parse_math=False, fontsize=9)
