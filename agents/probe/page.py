"""The results as tables of text, and as one HTML file that holds its pictures."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from agents.bench.plots import data_url
from agents.probe.encoders import TWIN
from agents.probe.measuring import Measurement
from agents.probe.ranking import DRAWS, EncoderScore
from dragonfly_env.utils.files import write_bytes

LEGEND = (
    f"Higher is better. Brackets hold 95% intervals over the test tasks and {DRAWS} draws of the "
    "labeled frames. The controls are pixels, and each network with random weights."
)
_MEASURES = {
    "features": ("features", ",.0f"),
    "capacity": ("capacity", ".0f"),
    "condition": ("condition", ".0e"),
    "correlation": ("corr.", ".2f"),
    "sparseness": ("sparseness", ".2f"),
    "kurtosis": ("kurtosis", ".0f"),
    "reconstruction": ("recon. dB", ".1f"),
    "regions_per_second": ("regions/s", ",.0f"),
    "value_error": ("value error", ".2f"),
}
_MARKERS = "osD^v"


def table_of_measures(measurements: Mapping[str, Measurement]) -> pd.DataFrame:
    """A row of text for each representation."""
    values = pd.DataFrame([each.values for each in measurements.values()], list(measurements))
    text = {_MEASURES[k][0]: values[k].map(f"{{:{_MEASURES[k][1]}}}".format) for k in values}
    return pd.DataFrame(text).replace({"nan": "–", "inf": "exact"}).rename_axis("representation")


def table_of_scores(scores: Mapping[str, EncoderScore]) -> pd.DataFrame:
    """A row of text for each encoder. `score@N` is the score from N labeled frames."""
    rows = []
    for each in scores.values():
        last, fewer = each.curve.iloc[-1], each.curve["score"].iloc[:-1]
        row = {
            key: f"{last[key]:.2f} [{last[key + '_low']:.2f}, {last[key + '_high']:.2f}]"
            for key in ("score", "found")
        }
        row |= sizes_of(each, "×") | {"true cell": f"{each.true_cell:.2f}"}
        rows.append(row | {f"score@{count}": f"{score:.2f}" for count, score in fewer.items()})
    return pd.DataFrame(rows, list(scores)).rename_axis("encoder")


def sizes_of(score: EncoderScore, times: str) -> dict[str, str]:
    """The width and height of the encoder's `input`, and of its `map` with the channels."""
    sizes = {"input": score.input_shape[::-1], "map": (*score.map_shape[1::-1], score.map_shape[2])}
    return {name: times.join(map(str, size)) for name, size in sizes.items()}


def write_page(path: Path, template: str, **parts: Any) -> None:
    """Fill `encoders.html` or `representations.html`, which call this module's functions."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader("agents.probe", "."), autoescape=True)
    tools = table_of_measures, table_of_scores, curves, source_of
    pages.globals |= {tool.__name__: tool for tool in tools}
    write_bytes(path, pages.get_template(template).render(legend=LEGEND, **parts).encode())


def source_of(figure: Figure) -> str:
    """The figure as the `src` of an image."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return data_url("image/png", picture.getvalue())


def curves(splits: Mapping[str, Mapping[str, EncoderScore]]) -> Figure:
    """Each split's scores against the number of labeled frames. A twin's line is dashed."""
    figure = Figure((4.5 * len(splits) + 4.5, 4.6), layout="constrained")
    names = list(dict.fromkeys(name.removesuffix(TWIN) for s in splits.values() for name in s))
    lines = {}
    for axes, split in zip(figure.subplots(1, len(splits), squeeze=False)[0], splits, strict=True):
        for name, each in splits[split].items():
            index, curve = names.index(name.removesuffix(TWIN)), each.curve
            style = "--" if name.endswith(TWIN) else f"{_MARKERS[index // 10 % len(_MARKERS)]}-"
            [line] = axes.plot(curve["score"], style, color=f"C{index}")
            band = curve.index, curve["score_low"], curve["score_high"]
            axes.fill_between(*band, color=f"C{index}", alpha=0.08, linewidth=0)
            if not name.endswith(TWIN):
                lines[name] = line
        axes.set(title=split, xlabel="labeled frames", ylabel="score", xscale="log", ylim=(0, 1))
        axes.set_xticks(curve.index, map(str, curve.index))
        axes.minorticks_off()
    labels, title = [name[-40:] for name in lines], "dashed: random weights"
    legend = figure.legend(lines.values(), labels, loc="outside right center", title=title)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
