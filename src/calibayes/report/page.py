"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from calibayes.metrics.assessment import Effect
from calibayes.report import diagrams
from calibayes.report.figures import tidy
from calibayes.report.tables import TextTable, classes_table, measures_table
from calibayes.report.verdict import verdict
from calibayes.storage.atomic import write_text


class Ranking(NamedTuple):
    table: TextTable
    sentences: Sequence[str]


class Section(NamedTuple):
    title: str
    text: str
    parts: Sequence[TextTable | Figure | str]


def write_page(
    path: Path,
    title: str,
    about: str,
    effect: Effect,
    ranking: Ranking | None = None,
    sections: Sequence[Section] = (),
) -> None:
    before, after = (effect.before, diagrams.BEFORE), (effect.final, diagrams.AFTER)
    sides = {"Before": before, "After": after} if effect.after else {"": after}

    thresholds, classes = (Figure(figsize=(4.2, 3.8), layout="constrained") for _ in range(2))
    axis, reliability = thresholds.add_subplot(), []
    for name, (measures, colour) in sides.items():
        diagrams.draw_thresholds(axis, measures.thresholds, colour, name)
        figure = diagrams.reliability_figure(measures, effect.bins, colour)
        reliability.append((name, measures.metrics["ece"].value, _as_data_url(figure)))
    diagrams.draw_classes(classes.add_subplot(), effect.final.worst_classes)

    _write(
        path,
        "calibration.html",
        title=title,
        about=about,
        sections=sections,
        verdict=verdict(effect),
        measures=measures_table(effect),
        ranking=ranking,
        reliability=reliability,
        thresholds=_as_data_url(thresholds),
        classes=_as_data_url(classes),
        classes_table=classes_table(effect.final.worst_classes, effect.rows),
        effect=effect,
    )


def write_sections(path: Path, title: str, about: str, sections: Sequence[Section]) -> None:
    _write(path, "page.html", title=title, about=about, sections=sections)


def _write(path: Path, template: str, **values: object) -> None:
    environment = Environment(
        loader=PackageLoader("calibayes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["address"] = _as_data_url
    write_text(path, environment.get_template(template).render(values))


def _as_data_url(figure: Figure) -> str:
    """An SVG whose text stays text, so that the browser's fonts draw any script."""
    for axis in figure.axes:
        tidy(axis)
    svg = io.BytesIO()
    same_bytes_each_time = {"svg.fonttype": "none", "svg.hashsalt": "calibayes"}
    with matplotlib.rc_context(same_bytes_each_time), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
