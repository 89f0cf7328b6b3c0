from pathlib import Path

from calibayes._progress import log
from calibayes.files.atomic import write_text
from calibayes.project import table
from calibayes.project.plots import all_figures
from calibayes.project.summaries import NetworkSummary
from calibayes.report.figures import save
from calibayes.study.records import Results


def report(dataset: str, *, evaluation: Path, network: Path, into: Path) -> None:
    """Write the results table and the figures."""
    results = Results.load(evaluation)
    write_text(into / "results.csv", table.as_csv(results))
    write_text(into / "results.md", table.as_markdown(dataset, results))
    write_text(into / "reliability.csv", table.reliability_csv(results.selected))
    for name, figure in all_figures(dataset, results, NetworkSummary.load(network).history):
        save(figure, into / "figures" / f"{name}.png")
    log.info(f"Tables and figures are in {into}")
