"""How calibrators and ensembles fare on corrupted and on unfamiliar inputs."""

from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import BaseModel, Field

from calibayes.storage.json_file import JsonFile
from calibayes.study.records import Curves, Measures

SINGLE = "single member"  # an ensemble's first, uncalibrated
AWARE = "selected, shift-aware"  # no grid has such a name
ESTIMATE = ("estimate", "estimate_low", "estimate_high")  # of the accuracy, among its measures
MEASURES = ("accuracy", "ece", "nll", "brier")


class Unfamiliar(BaseModel):
    """Inputs of no known class, against the clean test rows."""

    auroc: float  # of the entropy, as a score for "unknown"
    known_entropy: float  # the mean, in nats
    unknown_entropy: float
    histogram: Curves  # entropy (each bin's upper edge), and the shares known and unknown
    mixed: Curves  # threshold, coverage and accuracy on an even mix, where unknown rows are errors


class Robustness(BaseModel):
    """One calibrator's figures."""

    networks: int  # forward passes for each image
    corrupted: dict[str, dict[int, Measures]]  # by corruption and severity
    unfamiliar: Unfamiliar | None = None

    def by_severity(self) -> Curves:
        """Each measure's mean over the corruptions, from severity 0."""
        means = self.frame().groupby("severity")[list(MEASURES)].mean().reset_index()
        return {name: means[name].tolist() for name in means}

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"corruption": name, "severity": severity, **measures}
            for name, levels in self.corrupted.items()
            for severity, measures in levels.items()
        )


class RobustnessResults(JsonFile):
    """Whatever does not apply to a data set is empty."""

    rows: int = 0
    unfamiliar_rows: int = 0
    are_files: bool = False  # the shifts are a user's files, each at severity 1
    subjects: dict[str, Robustness] = Field(default_factory=dict)
    #: Members, error, nll, brier and, of many classes, top5_error.
    by_members: Curves = Field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path | None) -> Self:
        """A project whose dvc.yaml lacks the stage `shift` has no such folder."""
        return super().load(folder) if folder and folder.is_dir() else cls()
