"""One HTML file with the table and every picture inside it."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from agents.probe._ranking import Ranking
from agents.probe._readout_figures import readout_guesses, sample_inputs
from agents.probe.figures import portrait, spectra
from agents.probe.measuring import Measurement, columns_for
from agents.probe.sample import Sample
from dragonfly_env._files import write_bytes


def write_page(
    path: Path,
    subject: str,
    sample: Sample | None,
    measurements: Sequence[Measurement],
    ranking: Ranking | None = None,
) -> None:
    """Write the ranking, if there is one, and then the measurements of the sample, if there is one.

    `subject` says in words what was sampled.
    """
    parts: dict[str, Any] = {}
    if ranking is not None:
        parts |= {
            "ranking": ranking,
            "inputs": _data_url(sample_inputs(ranking.scores[0][1])),
            "readouts": [_data_url(readout_guesses(found)) for _, found in ranking.scores],
        }
    if sample is not None:
        parts |= {
            "columns": columns_for(sample),
            "measurements": measurements,
            "spectra": _data_url(spectra(sample.pictures, measurements)),
            "portraits": [_data_url(portrait(measurement)) for measurement in measurements],
        }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agents.probe", "."), autoescape=True
    )
    page = templates.get_template("page.html").render(subject=subject, **parts)
    write_bytes(path, page.encode(errors="backslashreplace"))


def _data_url(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
