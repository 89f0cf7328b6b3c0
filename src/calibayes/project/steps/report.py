from itertools import chain
from pathlib import Path

from calibayes._progress import log
from calibayes.files.atomic import write_text
from calibayes.project import table
from calibayes.project.notes import on_the_choice, warnings_of
from calibayes.project.plots import all_figures
from calibayes.project.shift_report import write_shift
from calibayes.project.study_report import bar_charts, write_tables
from calibayes.project.summaries import NetworkSummary
from calibayes.report.figures import save
from calibayes.report.page import Ranking, write_page
from calibayes.study.records import Results
from calibayes.study.shifted import ShiftResults


def report(
    dataset: str, *, evaluation: Path, network: Path, into: Path, shift: Path | None = None
) -> None:
    """Write the results table, the figures and the HTML page."""
    results = Results.load(evaluation)
    write_text(into / "results.csv", table.as_csv(results))
    write_text(into / "results.md", table.as_markdown(dataset, results))
    write_text(into / "reliability.csv", table.reliability_csv(results.selected))
    write_tables(dataset, results, into / "study")
    members = NetworkSummary.load(network).members
    history = members[0].history if members else {}
    for name, figure in chain(all_figures(dataset, results, history), bar_charts(dataset, results)):
        save(figure, into / "figures" / f"{name}.png")

    assert results.effect  # `evaluate` has run
    about = (
        f"{results.test_rows:,} test rows. Selected on validation rows: {results.selected.name}."
    )
    ranking = Ranking(table.as_text(results), [*on_the_choice(results), *warnings_of(results)])
    sections = write_shift(dataset, results, ShiftResults.load(shift), into)
    write_page(into / "report.html", dataset, about, results.effect, ranking, sections)
    log.info(f"Tables and figures are in {into}")
