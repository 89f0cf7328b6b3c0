"""Choose each Bayesian network's K*, and rank all calibrators, on validation rows."""

from pathlib import Path

from calibayes.project.params import Params
from calibayes.project.steps.select_k import select_k


def main(params: Params, dataset: str) -> None:
    outputs = Path("outputs", dataset)
    select_k(
        params.select_k,
        decisions=params.decisions,
        seed=params.seed,
        logits=outputs / "logits",
        fitted=outputs / "fitted",
        into=outputs / "calibrators",
        device=params.device,
        compute=params.compute,
    )
