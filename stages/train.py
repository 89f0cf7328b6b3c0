"""Train the network, or each member of an ensemble."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.train import train


def main(params: Params, dataset: str) -> None:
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
