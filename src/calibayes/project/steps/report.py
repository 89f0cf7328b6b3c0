from itertools import chain
from pathlib import Path

from calibayes.execution.progress import log
from calibayes.report import results_table
from calibayes.report.figures import save
from calibayes.report.page import Ranking, render_page
from calibayes.report.results_figures import all_figures
from calibayes.report.results_text import explain_selection, warnings_of
from calibayes.report.robustness import write_robustness
from calibayes.report.study_pages import bar_charts, write_tables
from calibayes.storage.atomic import write_text
from calibayes.study.records import Results
from calibayes.study.robustness import RobustnessResults
from calibayes.vision.summaries import NetworkSummary


def report(
    dataset: str,
    *,
    evaluation: Path,
    network: Path,
    into: Path,
    shift: Path | None = None,
    headline: Path | None = None,
) -> None:
    """Write the results table, the figures and the HTML page."""
    results = Results.load(evaluation)
    write_text(into / "results.csv", results_table.as_csv(results))
    write_text(into / "results.md", results_table.as_markdown(dataset, results))
    write_text(into / "reliability.csv", results_table.reliability_csv(results.selected))
    if headline:
        write_text(headline, results_table.headline_json(results))
    write_tables(dataset, results, into / "study")
    members = NetworkSummary.load(network).members
    history = members[0].history if members else {}
    for name, figure in chain(all_figures(dataset, results, history), bar_charts(dataset, results)):
        save(figure, into / "figures" / f"{name}.png")

    assert results.effect  # `evaluate` has run
    selected = results.selected.name
    about = f"{results.test_rows:,} test rows. Selected on validation rows: {selected}."
    sentences = [*explain_selection(results), *warnings_of(results)]
    ranking = Ranking(results_table.as_text(results), sentences)
    sections = write_robustness(dataset, results, RobustnessResults.load(shift), into)
    write_text(into / "report.html", render_page(dataset, about, results.effect, ranking, sections))
    log.info(f"Tables and figures are in {into}")
