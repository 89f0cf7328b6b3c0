"""The stored results of calibrators and ensembles on shifted data and on unfamiliar images."""

import pandas as pd
from pydantic import BaseModel, Field

from calibayes.storage.json_file import JsonFile
from calibayes.study.records import Curves, Measures

SINGLE = "single member"  # the name of an ensemble's first member, uncalibrated
AWARE = "selected, shift-aware"  # the name of `ShiftAware`, which no grid's name can equal
ESTIMATE = ("estimate", "estimate_low", "estimate_high")  # `ShiftAware`'s estimate of the accuracy
MEASURES = ("accuracy", "ece", "nll", "brier")


class Unfamiliar(BaseModel, defer_build=True):
    """A model's uncertainty on images of no known class, compared with the clean test images."""

    auroc: float  # how well the entropy separates unfamiliar from known images
    known_entropy: float  # the mean entropy on known images, in nats
    unknown_entropy: float
    histogram: Curves  # each entropy bin's upper edge, and its share of known and unknown images
    #: The accuracy by confidence threshold on an equal mix of known and unfamiliar images, in which
    #: every unfamiliar image counts as an error.
    mixed: Curves


class Robustness(BaseModel, defer_build=True):
    """One model's metrics on every test set with a distribution shift."""

    networks: int  # the number of forward passes for each image
    corrupted: dict[str, dict[int, Measures]]  # the measures by corruption and severity
    unfamiliar: Unfamiliar | None = None

    def by_severity(self) -> Curves:
        """Return each metric's mean over image corruptions, for each severity from 0 (clean)."""
        means = self.frame().groupby("severity")[list(MEASURES)].mean().reset_index()
        return {name: means[name].tolist() for name in means}

    def frame(self) -> pd.DataFrame:
        """Return a model's metrics as a data frame with one row per corruption and severity."""
        return pd.DataFrame(
            {"corruption": name, "severity": severity, **measures}
            for name, levels in self.corrupted.items()
            for severity, measures in levels.items()
        )


class RobustnessResults(JsonFile):
    """The pipeline's results under distribution shift. Fields that do not apply are empty."""

    rows: int = 0
    unfamiliar_rows: int = 0
    are_files: bool = False  # whether the shifts are the user's files, each at severity 1
    subjects: dict[str, Robustness] = Field(default_factory=dict)
    #: The error, NLL, Brier score and any top-5 error for each number of ensemble members.
    by_members: Curves = Field(default_factory=dict)
