"""The `report` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.report import report


def main(params: Params, dataset: str) -> None:
    """Write a data set's tables, figures and HTML report."""
    outputs = Path("outputs", dataset)
    report(
        dataset,
        evaluation=outputs / "evaluation",
        shift=outputs / "shift",
        network=outputs / "network",
        into=outputs / "report",
        headline=Path("outputs/_metrics", f"{dataset}.json"),
    )
