"""The `train` stage."""

from pathlib import Path

from calibayes.io.source import ScoreSource
from calibayes.project.params import Params
from calibayes.project.steps.train import train
from calibayes.vision.summaries import NetworkSummary


def main(params: Params, dataset: str) -> None:
    """Train a data set's network, or each member of its ensemble."""
    outputs, source = Path("outputs", dataset), params.datasets[dataset]
    if isinstance(source, ScoreSource):
        NetworkSummary().save(outputs / "network")  # The later stages read that there is none.
        return
    train(
        dataset,
        source,
        params.train,
        seed=params.seed,
        data=outputs / "data",
        into=outputs / "network",
        device=params.device,
    )
