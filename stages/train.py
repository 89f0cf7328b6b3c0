"""The `train` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.train import train


def main(params: Params, dataset: str) -> None:
    """Train a data set's network, or each member of its ensemble."""
    outputs = Path("outputs", dataset)
    train(
        dataset,
        params.datasets[dataset],
        params.train,
        seed=params.seed,
        data=outputs / "data",
        into=outputs / "network",
        device=params.device,
    )
