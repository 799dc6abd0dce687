"""One HTML file with the table and every picture inside it."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from agents.probe.encoders.figures import curves, examples
from agents.probe.encoders.report import LEGEND, MEANINGS, Standings
from agents.probe.figures import portrait, spectra
from agents.probe.measuring import Measurement, columns_for
from agents.probe.sample import Sample
from dragonfly_env.utils.files import write_bytes


def write_page(
    path: Path,
    subject: str,
    sample: Sample | None,
    measurements: Sequence[Measurement],
) -> None:
    """Write the measurements. `subject` says what was sampled."""
    parts: dict[str, Any] = {}
    if sample is not None:
        columns = columns_for(sample)
        parts |= {
            "meanings": {column.title: column.meaning for column in columns},
            "rows": [(m.name, [c.show(m.values[c.key]) for c in columns]) for m in measurements],
            "measurements": measurements,
            "spectra": _data_url(spectra(sample.pictures, measurements)),
            "portraits": [_data_url(portrait(measurement)) for measurement in measurements],
        }
    _render(path, "page.html", subject=subject, **parts)


def _write_encoders_page(path: Path, standings: Sequence[Standings]) -> None:
    _render(
        path,
        "encoders/page.html",
        standings=standings,
        meanings=MEANINGS,
        legend=LEGEND,
        curves=_data_url(curves({each.split: each.scores for each in standings})),
        examples=lambda split, score: _data_url(examples(split, score), "jpeg"),
    )


def _render(path: Path, template: str, **parts: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agents.probe", "."), autoescape=True
    )
    page = templates.get_template(template).render(**parts)
    write_bytes(path, page.encode(errors="backslashreplace"))


def _data_url(figure: Figure, kind: str = "png") -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=130)
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"
