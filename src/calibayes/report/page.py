"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibayes.errors import printable
from calibayes.metrics.effect import Effect
from calibayes.report import diagrams, risk_diagram
from calibayes.report import evaluation_tables as tables
from calibayes.report.decisions import decisions_table
from calibayes.report.figures import tidy
from calibayes.report.tables import TextTable
from calibayes.report.verdict import verdict
from calibayes.storage.atomic import write_text


class Ranking(NamedTuple):
    table: TextTable
    sentences: Sequence[str]


class Section(NamedTuple):
    title: str
    text: str
    parts: Sequence[TextTable | Figure | str]


def render_page(
    title: str,
    about: str,
    effect: Effect,
    ranking: Ranking | None = None,
    sections: Sequence[Section] = (),
    is_whole: bool = True,  # if not, it is a part of another page, such as a notebook
) -> str:
    names = ["Before", "After"] if effect.after else [""]
    colours = [diagrams.BEFORE, diagrams.AFTER][-len(names) :]
    risks = [each.risk for each in effect.diagrams if each.risk]
    curves = []
    pictures: dict[str, Figure] = {}
    if risks:
        limits = risk_diagram.limits_of(risks)
        for name, curve, colour in zip(names, risks, colours, strict=True):
            curves.append((name, risk_diagram.risk_figure(curve, limits, colour)))
        sides = zip(names, effect.diagrams, colours, strict=True)
        if benefits := [(name, x.benefit, colour) for name, x, colour in sides if x.benefit]:
            risk_diagram.draw_benefit(_new_axis(pictures, "benefit"), benefits)
    else:
        assessments = [effect.before, effect.final]
        for name, each, colour, measures in zip(
            names, effect.diagrams, colours, assessments, strict=False
        ):
            caption = f"{name}: ECE {measures.metrics['ece'].value:.2%}".removeprefix(": ")
            curves.append((caption, diagrams.reliability_figure(each.bins, effect.bins, colour)))
        diagrams.draw_classes(_new_axis(pictures, "classes"), effect.diagrams[-1].worst_classes)
    axis = _new_axis(pictures, "thresholds")
    for name, each, colour in zip(names, effect.diagrams, colours, strict=True):
        diagrams.draw_thresholds(axis, each.thresholds, colour, name)

    return _render(
        "calibration.html",
        title=title,
        about=about,
        is_whole=is_whole,
        sections=sections,
        verdict=verdict(effect),
        risk=tables.risk_table(effect),
        measures=tables.measures_table(effect),
        brier_note=tables.BRIER_NOTE,
        segments=effect.segments and tables.segments_table(effect.segments),
        decisions=effect.decisions and decisions_table(effect.decisions),
        ranking=ranking,
        curves=curves,
        pictures=pictures,
        classes_table=tables.classes_table(effect.diagrams[-1].worst_classes, effect.rows),
        effect=effect,
    )


def render_sections(
    title: str,
    about: str,
    sections: Sequence[Section],
    verdict: Sequence[str] = (),
    is_whole: bool = True,
) -> str:
    values = {"sections": sections, "verdict": verdict, "is_whole": is_whole}
    return _render("page.html", title=title, about=about, **values)


def write_sections(path: Path, title: str, about: str, sections: Sequence[Section]) -> None:
    write_text(path, render_sections(title, about, sections))


def _new_axis(pictures: dict[str, Figure], name: str) -> Axes:
    pictures[name] = Figure(figsize=(4.2, 3.8), layout="constrained")
    return pictures[name].add_subplot()


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("calibayes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["address"] = _as_data_url
    return printable(environment.get_template(template).render(values))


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
