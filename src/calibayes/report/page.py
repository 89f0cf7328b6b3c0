"""HTML reports. Each page is a single file that needs no script and no network."""

from collections.abc import Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from calibayes.errors import printable
from calibayes.metrics.effect import Effect
from calibayes.report import answers, evaluation_figures, forecasts
from calibayes.report import evaluation_tables as tables
from calibayes.report.decisions import decisions_table
from calibayes.report.figures import as_data_url
from calibayes.report.tables import TextTable
from calibayes.report.verdict import verdict

_TEMPLATES = Environment(
    loader=PackageLoader("calibayes.report", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["data_url"] = as_data_url


class Ranking(NamedTuple):
    """A table that ranks calibration methods, with the sentences that explain it."""

    table: TextTable
    sentences: Sequence[str]


class Section(NamedTuple):
    """A section of a page: its heading, an introduction, and tables, figures or paragraphs."""

    title: str
    text: str
    parts: Sequence[TextTable | Figure | str]


def render_page(
    title: str,
    about: str,
    effect: Effect,
    ranking: Ranking | None = None,
    sections: Sequence[Section] = (),
    is_whole: bool = True,
    failures: Sequence[str] = (),
) -> str:
    """Return the HTML report of an evaluation, followed by any further `sections`.

    `about` is the subtitle. Unless `is_whole` is true, the result is a fragment for a notebook.
    `failures` are the reasons why any `--fail-if` conditions hold.
    """
    page = {"title": title, "about": about, "sections": sections, "is_whole": is_whole}
    content = {"effect": effect, "verdict": verdict(effect, failures), "ranking": ranking}
    page["is_failing"] = bool(failures) or effect.has_faults
    helpers = {"tables": tables, "figures": evaluation_figures, "decisions_table": decisions_table}
    template = "forecasts.html" if effect.final.forecast else "calibration.html"
    return _render(template, answers=answers, forecasts=forecasts, **page, **content, **helpers)


def render_sections(
    title: str,
    about: str,
    sections: Sequence[Section],
    verdict: Sequence[str] = (),
    is_whole: bool = True,
) -> str:
    """Return an HTML page that consists of a title, an optional verdict and `sections`."""
    values = {"sections": sections, "verdict": verdict, "is_whole": is_whole}
    return _render("page.html", title=title, about=about, **values)


def _render(template: str, **values: object) -> str:
    return printable(_TEMPLATES.get_template(template).render(values))
