"""The `fit` stage."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.fit import fit


def main(params: Params, dataset: str) -> None:
    """Fit every calibrator that the `fit` block of params.yaml lists."""
    outputs = Path("outputs", dataset)
    fit(
        params.fit,
        seed=params.seed,
        logits=outputs / "logits",
        into=outputs / "fitted",
        device=params.device,
        compute=params.compute,
    )
