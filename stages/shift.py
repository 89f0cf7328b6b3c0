"""Fit ShiftAware, measure every calibrator under shift, and an ensemble against its size."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.shift import shift


def main(params: Params, dataset: str) -> None:
    outputs = Path("outputs", dataset)
    shift(
        logits=outputs / "logits",
        corrupted=outputs / "corrupted",
        calibrators=outputs / "calibrators",
        into=outputs / "shift",
        device=params.device,
    )
