"""The `report` stage, which writes a data set's tables, figures and HTML page."""

from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure

from calibayes.execution.progress import log
from calibayes.report import results_table
from calibayes.report.figures import as_png
from calibayes.report.page import Ranking, render_page
from calibayes.report.results_figures import all_figures
from calibayes.report.results_text import explain_selection, warnings_of
from calibayes.report.robustness import robustness_sections
from calibayes.report.robustness_tables import exact_tables
from calibayes.report.study_pages import bar_charts, study_files
from calibayes.storage.atomic import write_bytes, write_text
from calibayes.storage.spreadsheets import frame_as_csv
from calibayes.study.records import Results
from calibayes.study.robustness import RobustnessResults
from calibayes.vision.summaries import NetworkSummary


def report(
    dataset: str,
    *,
    evaluation: Path,
    network: Path,
    into: Path,
    shift: Path,
    headline: Path,
) -> None:
    """Write the results tables, the figures and the HTML report of one data set."""
    results, shifted = Results.load(evaluation), RobustnessResults.load(shift)
    assert results.effect  # the `evaluate` stage has run
    sections = robustness_sections(dataset, results, shifted)
    about = f"{results.test_rows:,} test rows. Selected calibrator: {results.selected.name}."
    notes = [*explain_selection(results), *warnings_of(results)]
    ranking = Ranking(results_table.as_text(results), notes)
    sizes = shifted.by_members
    tables = exact_tables(shifted.subjects, {dataset: sizes} if sizes else {})
    files = {
        "results.csv": results_table.as_csv(results),
        "results.md": results_table.as_markdown(dataset, results),
        "reliability.csv": results_table.reliability_csv(results.selected),
        "report.html": render_page(dataset, about, results.effect, ranking, sections),
        **{f"study/{name}": text for name, text in study_files(dataset, results).items()},
        **{f"shift/{name}.csv": frame_as_csv(table) for name, table in tables.items()},
    }
    for folder in {"study", "shift"} - {name.partition("/")[0] for name in files}:
        files[f"{folder}/.keep"] = ""  # DVC requires both folders, and warns about an empty one.
    for name, text in files.items():
        write_text(into / name, text)
    write_text(headline, results_table.headline_json(results))

    members = NetworkSummary.load(network).members
    of_run = all_figures(dataset, results, members[0].history if members else {})
    parts = (part for each in sections for part in each.parts)
    of_shift = [(str(part.get_label()), part) for part in parts if isinstance(part, Figure)]
    for name, figure in chain(of_run, bar_charts(dataset, results), of_shift):
        write_bytes(into / "figures" / f"{name}.png", as_png(figure))
    log.info(f"Tables and figures are in {into}")
