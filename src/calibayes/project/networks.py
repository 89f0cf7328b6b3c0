"""The networks that `train` wrote."""

from pathlib import Path
from typing import TYPE_CHECKING

from calibayes._devices import resolve
from calibayes.project.summaries import NetworkSummary

if TYPE_CHECKING:
    from calibayes.vision.ensemble import Ensemble


def load_ensemble(folder: Path, device: str) -> "Ensemble":
    from calibayes.vision.ensemble import Ensemble  # score files need no torch

    summary = NetworkSummary.load(folder)
    return Ensemble(summary.files(folder), summary.draws, resolve(device))
