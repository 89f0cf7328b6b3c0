"""Fit every calibrator of the grid."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.fit import fit


def main(params: Params, dataset: str) -> None:
    outputs = Path("outputs", dataset)
    fit(
        params.fit,
        seed=params.seed,
        logits=outputs / "logits",
        into=outputs / "fitted",
        device=params.device,
        compute=params.compute,
    )
